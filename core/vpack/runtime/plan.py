"""A function laid out for running: numbered slots for its values, and the steps that fill them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from vpack.errors import PackageError
from vpack.runtime.binding import Default, Given, bind, find_kernel, label
from vpack.runtime.mil import Block, Operation, opset_target
from vpack.runtime.ops import Kernel
from vpack.runtime.values import Constant, ValueType
from vpack.runtime.weights import Weights

# Before iOS 17, gather and scatter gave negative indices another meaning, and reshape did so for zeros.
OPERATION_SETS = ("CoreML7", "CoreML8", "CoreML9")


class Step(NamedTuple):
    """One operation. `fetch` takes its arguments from the slots; `dead` are the slots that it is last to use.

    `declared` is the type of its first result. `joinable` says that only its first argument differs from call to
    call, and its kernel can use that.
    """

    operation: Operation
    kernel: Kernel
    fetch: Callable[[list[Any]], Sequence[Any]]
    results: tuple[int, ...]
    dtype: np.dtype[Any]
    declared: ValueType
    dead: tuple[int, ...]
    joinable: bool


@dataclass(frozen=True)
class Plan:
    """`slots` holds the constants, and None wherever a call will put an input or a result."""

    slots: tuple[Any, ...]
    inputs: Mapping[str, int]
    steps: tuple[Step, ...]
    outputs: Mapping[str, int]


def make_plan(body: Block, weights: Weights) -> Plan:
    """Resolve each operation and decode each weight. Whatever cannot run fails here, not in a call."""
    if body.opset not in OPERATION_SETS:
        raise PackageError(
            f"it was converted for {opset_target(body.opset)}, and the portable runtime runs programs for iOS 17 to "
            "26; convert it again with minimum_deployment_target=ct.target.iOS18"
        )
    for operation in body.operations:
        if operation.type != "const":
            find_kernel(operation)
    weights.check_total()
    slots = _Slots(weights)
    inputs = {name: slots.define(name) for name in body.inputs}
    calls: dict[Hashable, tuple[Operation, tuple[int, ...], tuple[int, ...]]] = {}
    for operation in body.operations:
        if operation.is_constant:
            continue
        arguments = tuple([slots.find(item, operation) for item in bind(operation)])
        key = (operation.type, arguments, *operation.outputs.values())
        if key in calls:
            # Tracing repeats the same shape arithmetic in every layer.
            slots.variables.update(zip(operation.outputs, calls[key][2], strict=True))
        else:
            calls[key] = operation, arguments, tuple([slots.define(name) for name in operation.outputs])
    outputs = {name: slots.of_array(name) for name in body.outputs}

    steps, live = [], set(outputs.values()) | slots.constant
    for operation, arguments, results in reversed(calls.values()):
        dead = {*arguments, *results} - live
        live.update(arguments)
        kernel = find_kernel(operation)
        joinable = kernel.together is not None and slots.constant.issuperset(arguments[1:])
        dtype, declared = _dtype(operation), next(iter(operation.outputs.values()))
        steps.append(Step(operation, kernel, _fetcher(arguments), results, dtype, declared, tuple(dead), joinable))
    return Plan(tuple(slots.values), inputs, tuple(reversed(steps)), outputs)


def _fetcher(slots: tuple[int, ...]) -> Callable[[list[Any]], Sequence[Any]]:
    # Given one index, itemgetter would return the bare item.
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1))


def _dtype(operation: Operation) -> np.dtype[Any]:
    names = {declared.element.dtype for declared in operation.outputs.values()}
    if len(names) != 1 or (name := names.pop()) is None:
        raise PackageError(f"the results of {label(operation)} are not tensors of one type")
    return np.dtype(name)


class _Slots:
    """Gives each variable a slot, and each constant one however often it is written."""

    def __init__(self, weights: Weights) -> None:
        self.values: list[Any] = []
        self.variables: dict[str, int] = {}
        self.constant: set[int] = set()
        self._weights = weights
        self._known: dict[Hashable, int] = {}

    def define(self, name: str) -> int:
        self.variables[name] = len(self.values)
        self.values.append(None)
        return self.variables[name]

    def of_array(self, name: str) -> int:
        return self.variables[name] if name in self.variables else self._given(Given("", name, None))

    def find(self, item: Given | Default, operation: Operation) -> int:
        if isinstance(item, Default):
            return self._hold(id(item.value), lambda: item.value)
        if isinstance(item.argument, str) and item.argument in self.variables:
            if item.convert:
                raise PackageError(f"the {item.parameter} of {label(operation)} must be constant")
            return self.variables[item.argument]
        try:
            return self._given(item)
        except ValueError as error:
            raise PackageError(f"the {item.parameter} of {label(operation)}: {error}") from None

    def _given(self, item: Given) -> int:
        if item.argument not in self._weights:
            raise PackageError(f"{item.argument!r} is not a value that the portable runtime can decode")
        source = self._weights.source(item.argument)
        key = source if isinstance(source, Constant) else source.name
        convert = item.convert or np.asarray
        return self._hold((key, item.convert), lambda: convert(self._weights.value(item.argument)))

    def _hold(self, key: Hashable, make: Callable[[], Any]) -> int:
        if key not in self._known:
            self.values.append(make())
            self._known[key] = len(self.values) - 1
            self.constant.add(self._known[key])
        return self._known[key]
