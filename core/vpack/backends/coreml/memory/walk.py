"""Follow one call through a function by shapes alone, and find the most bytes that are live at once.

Only small values that follow from the constants and the shapes are computed, as later shapes depend on them.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from vpack.backends.coreml.description import Interface
from vpack.backends.coreml.interpreter.kernels import FAULTS, KERNELS, Default, Ints, bind, label
from vpack.backends.coreml.memory.shapes import ALIASES, RULES, SIZE_PARAMETERS, placeholder
from vpack.backends.coreml.mil import Argument, Block, Operation
from vpack.backends.coreml.values import Constant, ValueType
from vpack.backends.liveness import Access, NoEstimateError, is_cache, lifetimes, most_at_once
from vpack.backends.protocol import CallEstimate
from vpack.errors import PackageError
from vpack.types import Array

_MAX_KNOWN = 32  # elements: enough for a shape, or for a pair of paddings on each axis


class _Traced(NamedTuple):
    """A variable. Unless it `is_known`, its array is a placeholder."""

    array: Array
    is_known: bool = False


def byte_count(declared: ValueType, elements: int) -> int:
    return (elements * declared.element.bits + 7) // 8


def estimate_call(body: Block, interface: Interface, shapes: Mapping[str, Ints]) -> CallEstimate:
    """Estimate a call whose inputs and states have these shapes, or raise `NoEstimateError`."""
    with np.errstate(all="ignore"):
        trace = _ShapeTrace(body, shapes)
    arrays = {name: value.array for name, value in trace.variables.items()}
    sizes = {name: byte_count(body.types[name], array.size) for name, array in arrays.items()}
    sizes |= {state.name: arrays[state.name].size * np.dtype(state.dtype).itemsize for state in interface.states}
    inputs, outputs = (sum(sizes[name] for name in names) for names in (body.inputs, body.outputs))
    ends = body.inputs + body.outputs
    caches = {name for name in ends if is_cache(name, body.types[name].element.name, arrays[name].ndim)}
    lives = lifetimes([_access(operation) for operation in body.operations if not operation.is_constant], body.outputs)
    flexible = [name for name in body.inputs if name in interface.ranged or name in interface.enumerated]
    return CallEstimate(
        shapes={name: shapes[name] for name in flexible},
        peak=inputs + max(outputs, most_at_once(lives, sizes)),
        inputs=inputs,
        outputs=outputs,
        caches=sum(sizes[name] for name in caches | {state.name for state in interface.states}),
        largest_tensor=arrays[max(lives, key=sizes.__getitem__)].shape if lives else (),
        multiply_adds=trace.multiply_adds,
    )


def _access(operation: Operation) -> Access[Any]:
    reads = [argument for arguments in operation.inputs.values() for argument in arguments]
    return Access(reads, operation.outputs, operation.inputs["x"][0] if operation.type in ALIASES else None)


class _ShapeTrace:
    """The shape of every variable in one call, and the call's multiply-adds."""

    def __init__(self, body: Block, shapes: Mapping[str, Ints]) -> None:
        self.variables: dict[str, _Traced] = {}
        self.multiply_adds: int | None = 0
        self._constants: dict[Constant, _Traced] = {}
        try:
            for name, shape in shapes.items():
                place = f"the input {name!r}"
                self.variables[name] = _Traced(placeholder(shape))
            for operation in body.operations:
                place = label(operation)
                self.variables.update(zip(operation.outputs, self._results(operation), strict=True))
        except (*FAULTS, PackageError) as error:
            raise NoEstimateError(f"{place}: {str(error).rstrip('. ')}") from None

    def _value(self, argument: Argument) -> _Traced:
        if isinstance(argument, str):
            return self.variables[argument]
        if argument not in self._constants:
            declared = argument.type
            is_known = declared.element.dtype is not None and (declared.size or 0) <= _MAX_KNOWN
            array = argument.array() if is_known else placeholder(_fixed_shape(declared) or ())
            self._constants[argument] = _Traced(array, is_known)
        return self._constants[argument]

    def _results(self, operation: Operation) -> list[_Traced]:
        if operation.type == "const":
            return [self._value(operation.inputs["val"][0])]
        if operation.blocks:
            raise ValueError("what a branch or a loop keeps depends on the data")
        declared = list(operation.outputs.values())
        shapes = [shape for shape in map(_fixed_shape, declared) if shape is not None]
        is_fixed = len(shapes) == len(declared)
        if operation.is_constant or operation.type not in RULES:
            if not is_fixed:
                raise ValueError("its shape is flexible, and vpack has no rule for this operation")
            if not operation.is_constant:
                self.multiply_adds = None
            return [_Traced(placeholder(shape)) for shape in shapes]

        kernel, (arguments, unknown) = KERNELS[operation.type], self._arguments(operation)
        if not is_fixed:
            if from_data := sorted(unknown & SIZE_PARAMETERS):
                raise ValueError(f"its {from_data[0]} depends on the data")
            shapes = found if isinstance(found := RULES[operation.type](*arguments), list) else [found]
            for shape, each in zip(shapes, declared, strict=True):
                if not each.allows(shape):
                    raise ValueError(f"the result is of shape {list(shape)}, but the program declares {each}")
        results = [_Traced(placeholder(shape)) for shape in shapes]
        if kernel.multiply_adds and self.multiply_adds is not None:
            self.multiply_adds += kernel.multiply_adds(results[0].array, *arguments)
        if (operation.type == "shape" or not unknown) and all(math.prod(shape) <= _MAX_KNOWN for shape in shapes):
            with suppress(*FAULTS):  # then it stays unknown, which matters only if a size depends on it
                values = value if isinstance(value := kernel.run(*arguments), list) else [value]
                if [part.shape for part in values] == shapes:
                    return [_Traced(np.asarray(part), True) for part in values]
        return results

    def _arguments(self, operation: Operation) -> tuple[list[Any], set[str]]:
        """Give the arguments of an operation's kernel, and the parameters whose values are unknown."""
        arguments, unknown = [], set()
        for item in bind(operation):
            if isinstance(item, Default):
                arguments.append(item.value)
                continue
            array, is_known = self._value(item.argument)
            if not is_known:
                if item.convert:
                    raise ValueError(f"its {item.parameter} depends on the data")
                unknown.add(item.parameter)
            arguments.append(item.convert(array) if item.convert else array)
        return arguments, unknown


def _fixed_shape(declared: ValueType) -> Ints | None:
    if declared.shape is None or None in declared.shape:
        return None
    return tuple(size or 0 for size in declared.shape)
