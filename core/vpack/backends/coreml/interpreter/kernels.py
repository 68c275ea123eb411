"""The table of operations, and how an operation's arguments reach its function.

A function has the name, the parameters and the defaults of coremltools' definition for iOS 18. A parameter
annotated `int`, `bool`, `str` or `Ints` must be constant, and arrives as a Python value; the others arrive
as arrays. `*values` takes a tuple of inputs. A function never writes to an argument, and raises ValueError or
IndexError for what the definition does not allow.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from vpack.backends.coreml.mil import Argument, Operation
from vpack.errors import PackageError
from vpack.types import Array

MAX_RESULT_ELEMENTS = 2**28

Ints: TypeAlias = tuple[int, ...]

_F = TypeVar("_F", bound=Callable[..., Any])
# What NumPy raises for arguments that an operation's definition does not allow.
FAULTS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError)


def _ints(value: Array) -> Ints:
    if value.dtype.kind not in "iub" or value.ndim > 1:
        raise ValueError(f"expected a list of integers, not {value.dtype} {list(value.shape)}")
    return tuple(value.reshape(-1).tolist())


def _scalar(kind: type) -> Callable[[Array], object]:
    def convert(value: Array) -> object:
        if value.size != 1 or type(value.item()) is not kind:
            raise ValueError(f"expected one {kind.__name__}, not {value.dtype} {list(value.shape)}")
        return value.item()

    return convert


CONVERSIONS: Mapping[object, Callable[[Array], object]] = {
    int: _scalar(int),
    int | None: _scalar(int),
    bool: _scalar(bool),
    str: _scalar(str),
    Ints: _ints,
    Ints | None: _ints,
}


@dataclass(frozen=True)
class Kernel:
    """One operation's function.

    `together` runs it for several calls at once, given a list of first arguments and the rest in common.
    `multiply_adds` gives the work of a call from its result and its arguments.
    """

    run: Callable[..., Any]
    together: Callable[..., list[Array]] | None = None
    multiply_adds: Callable[..., int] | None = None

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.run).parameters


KERNELS: dict[str, Kernel] = {}


class Given(NamedTuple):
    """An argument from the program. With `convert`, the function takes it as a Python value."""

    parameter: str
    argument: Argument
    convert: Callable[[Array], object] | None


class Default(NamedTuple):
    """An argument that the program leaves out."""

    value: Any


def operation(
    together: Callable[..., list[Array]] | None = None, multiply_adds: Callable[..., int] | None = None
) -> Callable[[_F], _F]:
    """Register the decorated function in `KERNELS`, under its own name."""

    def register(function: _F) -> _F:
        KERNELS[function.__name__] = Kernel(function, together, multiply_adds)
        return function

    return register


def check_size(shape: Iterable[int]) -> None:
    """Refuse a huge result, so that a tiny malformed program cannot exhaust memory."""
    sizes = list(shape)
    if math.prod(sizes) > MAX_RESULT_ELEMENTS:
        raise ValueError(f"a result of shape {sizes} is over the limit of {MAX_RESULT_ELEMENTS:,} elements")


def find_kernel(operation: Operation) -> Kernel:
    if operation.type not in KERNELS or operation.blocks:
        raise PackageError(f"the portable runtime has no operation {operation.type!r}")
    return KERNELS[operation.type]


def bind(operation: Operation) -> Iterator[Given | Default]:
    """Yield an operation's arguments, in the order in which its kernel takes them."""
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
    return f"{operation.type} {operation.name!r}"
