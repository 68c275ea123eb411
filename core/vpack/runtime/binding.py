"""Matching an operation in a program to its function in the table."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from vpack.contracts.arrays import Array
from vpack.errors import PackageError
from vpack.runtime.mil import Argument, Operation
from vpack.runtime.ops import CONVERSIONS, KERNELS, Kernel

# What NumPy raises for arguments that an operation's definition does not allow.
FAULTS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError)


class Given(NamedTuple):
    """An argument from the program. With `convert`, the function takes it as a Python value."""

    parameter: str
    argument: Argument
    convert: Callable[[Array], object] | None


class Default(NamedTuple):
    """An argument that the program leaves out."""

    value: Any


def find_kernel(operation: Operation) -> Kernel:
    """The function for an operation."""
    if operation.type not in KERNELS or operation.blocks:
        raise PackageError(f"the portable runtime has no operation {operation.type!r}")
    return KERNELS[operation.type]


def bind(operation: Operation) -> Iterator[Given | Default]:
    """An operation's arguments, in the order in which its function takes them."""
    parameters = find_kernel(operation).parameters
    for name in operation.inputs:
        if name not in parameters:
            raise PackageError(f"{label(operation)} has the unknown parameter {name!r}")
    for name, parameter in parameters.items():
        arguments = operation.inputs.get(name, ())
        if len(arguments) > 1 and parameter.kind is not parameter.VAR_POSITIONAL:
            raise PackageError(f"{label(operation)} has {len(arguments)} values for {name!r}, not one")
        if not arguments:
            if parameter.default is parameter.empty:
                raise PackageError(f"{label(operation)} lacks its parameter {name!r}")
            yield Default(parameter.default)
        for argument in arguments:
            yield Given(name, argument, CONVERSIONS.get(parameter.annotation))


def label(operation: Operation) -> str:
    """How a message names an operation."""
    return f"{operation.type} {operation.name!r}"
