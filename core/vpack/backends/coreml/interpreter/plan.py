"""A function's execution plan: its constants, each decoded once, a slot for each value, and the instructions."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from vpack.backends.coreml.interpreter.kernels import FAULTS, Default, Given, Kernel, bind, find_kernel, label
from vpack.backends.coreml.mil import Argument, Block, Operation, opset_target
from vpack.backends.coreml.package import Package
from vpack.backends.coreml.values import BlobAddress, Constant, ValueType
from vpack.backends.protocol import WeightPool
from vpack.errors import PackageError
from vpack.types import Array

MAX_CHAIN = 4  # coremltools writes chains of two
MAX_ELEMENTS_PER_BYTE = 64  # a 1-bit palette has 8
# Before iOS 17, gather and scatter gave negative indices another meaning, and reshape did so for zeros.
OPERATION_SETS = ("CoreML7", "CoreML8", "CoreML9")


class Instruction(NamedTuple):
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
    """`slots` has the constants, and None wherever a call will put an input or a result."""

    slots: tuple[Any, ...]
    inputs: Mapping[str, int]
    steps: tuple[Instruction, ...]
    outputs: Mapping[str, int]


class FunctionWeights:
    """The constants of one function. With `by_content`, they go in the pool under their data's hashes."""

    def __init__(self, package: Package, body: Block, pool: WeightPool, by_content: bool) -> None:
        self._pool, self._by_content = pool, by_content
        self._sources: dict[str, Constant | Operation] = {}
        for operation in body.operations:
            if operation.type == "const" and isinstance(value := operation.inputs["val"][0], Constant):
                self._sources[operation.name] = value
            elif operation.is_constant:
                self._sources[operation.name] = operation
        self._package_bytes = package.model_bytes + sum(file.size for file in package.weight_files.values())

    def check_total(self) -> None:
        """Refuse weights that decode to far more than the package stores, as they could exhaust memory."""
        types = {}
        for name, source in self._sources.items():
            if isinstance(source, Constant):
                types[source.key] = source.type
            elif name not in source.outputs or source.outputs[name].size is None:
                raise PackageError(f"{label(source)} does not declare its size")
            else:
                types[name] = source.outputs[name]
        total = sum(declared.size or 0 for declared in types.values())
        if total > MAX_ELEMENTS_PER_BYTE * self._package_bytes:
            raise PackageError(f"{total:,} weights are too many for a package of {self._package_bytes:,} bytes")

    def __contains__(self, argument: Argument) -> bool:
        return isinstance(argument, Constant) or argument in self._sources

    def source(self, argument: Argument) -> Constant | Operation:
        """Return an argument's constant, or the operation that decodes it."""
        return argument if isinstance(argument, Constant) else self._sources[argument]

    def value(self, argument: Argument) -> Array:
        """Return a constant, decoded and read-only. Intermediate results of decoding are not kept."""
        source = self.source(argument)
        if isinstance(source, Operation):
            return self._pool.get(self._key(source, MAX_CHAIN), lambda: self._decode(source))
        if self._by_content and isinstance(source.source, BlobAddress):  # equal blobs share one file's pages
            return self._pool.get(self._key(source, MAX_CHAIN), source.array)
        return source.array()

    def _key(self, source: Constant | Operation, links: int) -> Hashable:
        if isinstance(source, Constant):
            if self._by_content and isinstance(source.source, BlobAddress):
                return source.digest, source.type
            return source.key
        if not links:
            raise PackageError(f"{label(source)} is in a chain of more than {MAX_CHAIN} decodings")
        parts: list[Hashable] = [source.type, *source.outputs.values()]
        for item in bind(source):
            if not isinstance(item, Default):
                if item.argument not in self:
                    raise PackageError(f"the {item.parameter} of {label(source)} is not constant")
                parts += item.parameter, self._key(self.source(item.argument), links - 1)
        return tuple(parts)

    def _decode(self, operation: Operation) -> Array:
        result, declared = decode(operation, self.source), operation.outputs.get(operation.name)
        if declared is None or result.dtype != declared.element.dtype or not declared.allows(result.shape):
            raise PackageError(f"{label(operation)} gives {result.dtype} {list(result.shape)}, not {declared}")
        result.flags.writeable = False
        return result


def decode(source: Constant | Operation, find: Callable[[Argument], Constant | Operation]) -> Array:
    """Evaluate a constant, or a chain of `constexpr_` operations whose arguments `find` looks up."""
    if isinstance(source, Constant):
        return source.array()
    try:
        arguments = []
        for item in bind(source):
            if isinstance(item, Default):
                arguments.append(item.value)
            else:
                value = decode(find(item.argument), find)
                arguments.append(item.convert(value) if item.convert else value)
        with np.errstate(all="ignore"):
            return np.asarray(find_kernel(source).run(*arguments))
    except FAULTS as error:
        raise PackageError(f"{label(source)}: {error}") from error


def make_plan(body: Block, weights: FunctionWeights) -> Plan:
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
        dead = tuple({*arguments, *results} - live)
        live.update(arguments)
        kernel = find_kernel(operation)
        joinable = kernel.together is not None and slots.constant.issuperset(arguments[1:])
        dtype, declared = _dtype(operation), next(iter(operation.outputs.values()))
        steps.append(Instruction(operation, kernel, _fetcher(arguments), results, dtype, declared, dead, joinable))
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
    """Gives each variable a slot. Repeated uses of a constant share one."""

    def __init__(self, weights: FunctionWeights) -> None:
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
            return self._constant_slot(id(item.value), lambda: item.value)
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
        return self._constant_slot((key, item.convert), lambda: convert(self._weights.value(item.argument)))

    def _constant_slot(self, key: Hashable, make: Callable[[], Any]) -> int:
        if key not in self._known:
            self.values.append(make())
            self._known[key] = len(self.values) - 1
            self.constant.add(self._known[key])
        return self._known[key]
