"""Which tensors a package stores, how each is encoded, and which operations use it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from vpack.backends.coreml.interpreter.plan import MAX_CHAIN, decode
from vpack.backends.coreml.mil import Argument, Block, Operation
from vpack.backends.coreml.package import Package
from vpack.backends.coreml.values import Constant, ValueType
from vpack.errors import PackageError
from vpack.types import Array

_MAX_PARTS = 32  # real weights have at most six
_SAMPLE_ROWS = 16
_MAX_SAMPLE = 1 << 20


class FunctionGraph:
    """The operations of one function, nested ones included, by the variables that they define."""

    def __init__(self, name: str, body: Block) -> None:
        self.name = name
        self.operations = tuple(body.walk())
        self.producers = {output: operation for operation in self.operations for output in operation.outputs}
        self.types = {**body.types, **{output: op.outputs[output] for output, op in self.producers.items()}}

    def source(self, argument: Argument) -> Constant | Operation | None:
        """Return an argument's constant, or the operation that computes it. None for a function input."""
        if isinstance(argument, Constant):
            return argument
        producer = self.producers.get(argument)
        if producer is not None and producer.type == "const":
            return self.source(producer.inputs["val"][0])
        return producer

    def given(self, operation: Operation, parameter: str) -> Constant | Operation | None:
        """Return the `source` of a parameter's first argument, or None if it has none."""
        arguments = operation.inputs.get(parameter)
        return self.source(arguments[0]) if arguments else None

    def users(self, value: Constant | str) -> list[tuple[Operation, str]]:
        """List the operations that take a constant or a computed variable, each with the parameter that does."""
        return self._users.get(value, [])

    @cached_property
    def _users(self) -> dict[Argument, list[tuple[Operation, str]]]:
        users: dict[Argument, list[tuple[Operation, str]]] = defaultdict(list)
        for operation in self.operations:
            for parameter, arguments in operation.inputs.items() if operation.type != "const" else ():
                for argument in arguments:
                    source = self.source(argument)
                    users[source if isinstance(source, Constant) else argument].append((operation, parameter))
        return users

    def chain(self, source: Constant | Operation | None, links: int = MAX_CHAIN) -> Iterator[Constant | Operation]:
        """Yield the constants and `constexpr_` operations behind a value, each before its user."""
        if isinstance(source, Constant):
            yield source
        elif source is not None and source.is_constant and links:
            for arguments in islice(source.inputs.values(), 8):
                yield from self.chain(self.source(arguments[0]) if arguments else None, links - 1)
            yield source


@dataclass
class StoredTensor:
    """A value as the computing operations see it.

    `parts` are the constants that store it, `decodings` the operations that expand them (none for a plain
    constant), and `users` the (operation type, parameter) pairs that take it.
    """

    name: str
    type: ValueType
    parts: tuple[Constant, ...]
    decodings: tuple[Operation, ...]
    graph: FunctionGraph
    functions: dict[str, None] = field(default_factory=dict)
    users: set[tuple[str, str]] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.type.size or 0

    @property
    def stored_bytes(self) -> int:
        return sum(part.stored.nbytes for part in self.parts)

    @property
    def encoding(self) -> str:
        """Such as `float32`, or `uint4, lut_to_dense, blockwise_shift_scale`."""
        steps = [operation.type.removeprefix("constexpr_") for operation in self.decodings]
        # The codes, not the palette or the scales, even in a tensor so small that those outweigh them.
        first = self.decodings[0] if self.decodings else None
        codes = first and (self.graph.given(first, "indices") or self.graph.given(first, "data"))
        if not isinstance(codes, Constant):
            codes = max(self.parts, key=lambda part: part.type.size or 0, default=None)
        return ", ".join([(codes or self).type.element.name, *steps])

    @property
    def is_table(self) -> bool:
        return ("gather", "x") in self.users

    @property
    def is_matrix(self) -> bool:
        return not self.users.isdisjoint([("linear", "weight"), ("matmul", "x"), ("matmul", "y")])

    def first_rows(self) -> Array | None:
        """Decode only the first few rows, to FP32. None if vpack cannot decode them."""
        leading = [shape[0] or 0 for part in self.parts if (shape := part.type.shape) and shape[0] != 1]
        whole = math.gcd(*leading) or 1
        kept = min(whole, _SAMPLE_ROWS, _MAX_SAMPLE * whole // max(self.size, 1))
        if len(self.type.shape or ()) < 2 or not 0 < self.size * kept // whole <= _MAX_SAMPLE:
            return None
        samples = {part: _leading_rows(part, kept, whole) for part in self.parts}
        if sum(sample.type.size or 0 for sample in samples.values()) > 4 * _MAX_SAMPLE:
            return None
        # Each decoding may use only those before it, so no name that a nested block reuses can form a loop.
        values: dict[int, Constant] = {id(part): sample for part, sample in samples.items()}
        try:
            value = samples[self.parts[0]].array()
            for operation in self.decodings:
                value = decode(operation, lambda argument: values[id(self.graph.source(argument))])
                if value.size > 4 * _MAX_SAMPLE or not operation.outputs:
                    return None
                declared = replace(operation.outputs[operation.name], shape=value.shape)
                if declared.element.bits < 8:
                    return None
                values[id(operation)] = Constant(declared, value.reshape(-1), b"")
        except (LookupError, PackageError):
            return None
        if value.dtype.kind != "f" or value.ndim < 2 or not value.size:
            return None
        return value[:_SAMPLE_ROWS].astype(np.float32)


@dataclass(frozen=True)
class PackageIndex:
    """A package's functions, and each stored tensor once, however many functions share it."""

    package: Package
    graphs: Mapping[str, FunctionGraph]
    tensors: tuple[StoredTensor, ...]


def index_package(package: Package) -> PackageIndex:
    """Index a package in one pass over its operations, without reading any weight."""
    graphs = {name: FunctionGraph(name, body) for name, body in package.functions.items()}
    tensors: dict[Hashable, StoredTensor] = {}
    for graph in graphs.values():
        uses: dict[Argument, set[tuple[str, str]]] = defaultdict(set)
        for operation in graph.operations:
            if not operation.is_constant:
                for parameter, arguments in operation.inputs.items():
                    for argument in arguments:
                        uses[argument].add((operation.type, parameter))
        for output in package.functions[graph.name].outputs:
            uses[output].add(("output", output))
        for argument, users in uses.items():
            if chain := list(islice(graph.chain(graph.source(argument)), _MAX_PARTS)):
                parts = tuple(dict.fromkeys(item for item in chain if isinstance(item, Constant)))
                decodings = tuple(item for item in chain if isinstance(item, Operation))
                key = parts, *[operation.type for operation in decodings]
                if key not in tensors:
                    name = "" if isinstance(argument, Constant) else argument
                    declared = argument.type if isinstance(argument, Constant) else graph.types[argument]
                    tensors[key] = StoredTensor(name, declared, parts, decodings, graph)
                tensors[key].functions[graph.name] = None
                tensors[key].users |= users
    return PackageIndex(package, graphs, tuple(tensors.values()))


def _leading_rows(constant: Constant, kept: int, whole: int) -> Constant:
    """Slice the first `kept / whole` of a constant's rows. One that is broadcast over the rows stays whole."""
    shape = constant.type.shape
    if not shape or shape[0] == 1:
        return constant
    declared = replace(constant.type, shape=((shape[0] or 0) * kept // whole, *shape[1:]))
    length = -(-len(constant.stored) * kept // whole)
    return Constant(declared, constant.stored[:length], constant.source)
