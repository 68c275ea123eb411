"""A saved .aimodel: its functions, their signatures, and the tensors that it stores."""

import errno
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import (
    HASH,
    METADATA,
    PROGRAM,
    AIModelAsset,
    Node,
    editing,
    module_of,
    without_native_log,
)
from vpack.backends.coreai.ranges import METADATA_KEY, InputRange
from vpack.errors import PackageError, first_line
from vpack.io.hashes import hash_file
from vpack.types import Axis, Signature, TensorSpec

CODES, SCALES, PALETTE = ".codes", ".scales", ".palette"
"""The suffixes that name the blobs of a compressed weight."""

_ANY_SIZE = Axis("", 0, None)
_RANGES = TypeAdapter(dict[str, dict[str, InputRange]])


@dataclass(frozen=True)
class AITensor:
    """A blob, or a weight that is decoded from several. `value` is the whole tensor in the first function to use it."""

    name: str
    value: Node
    blobs: Mapping[str, Node]
    """By name. The codes come first."""
    decodings: tuple[str, ...]
    functions: list[str] = field(default_factory=list)
    users: set[str] = field(default_factory=set)

    @property
    def stored_bytes(self) -> int:
        return sum(map(mlir.byte_count, self.blobs.values()))


class AIPackage:
    """Opening it checks the program against its hash, as Apple's reader trusts the file."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self.lock = threading.RLock()
        """For making IR in the module's context."""
        try:
            self._read()
        except PackageError as error:
            raise PackageError(f"{path}: {error}; copy or build the package again") from None
        except OSError as error:
            raise PackageError(f"{path}: cannot read {error.filename}: {error.strerror}") from error

    def _read(self) -> None:
        if not self.path.exists():
            raise FileNotFoundError(errno.ENOENT, "no such folder", self.path.name)
        if missing := [name for name in (PROGRAM, HASH, METADATA) if not (self.path / name).is_file()]:
            raise PackageError(f"it has no {missing[0]}")
        if (self.path / HASH).read_bytes().hex() != hash_file(self.path / PROGRAM).sha256:
            raise PackageError(f"{PROGRAM} does not have the hash in {HASH}")
        try:
            self.asset = AIModelAsset.load(self.path)
            with without_native_log():  # the summary first: reading a program with no function would abort the process
                if not self.asset.summary(include_statistics=False).function_names:
                    raise ValueError("it finds no function; a newer coreai-core may have written it")
            with editing():
                self.module = module_of(self.asset.program)
        except Exception as error:  # the native reader raises several kinds
            raise PackageError(f"Core AI cannot read it ({first_line(error)})") from error
        graphs = mlir.graphs(self.module)
        self.helpers = {name: graph for name, graph in graphs.items() if mlir.is_helper(graph)}
        self.functions = {name: graph for name, graph in graphs.items() if name not in self.helpers}
        if not self.functions:
            raise PackageError("it has no function")
        self.default_function = next(iter(self.functions))
        self.metadata = {key: str(value) for key, value in sorted(self.asset.metadata.creator_defined_metadata.items())}
        try:
            self.ranges = _RANGES.validate_json(self.metadata.get(METADATA_KEY, "{}"))
        except ValidationError:
            raise PackageError(f"{METADATA_KEY} in {METADATA} is not a table of input shapes") from None
        self.signatures = {name: _signature(graph, self.ranges.get(name, {})) for name, graph in self.functions.items()}

    def operations(self, function: str) -> list[Node]:
        """List a function's operations, and then those of the helpers that it calls."""
        found, seen = list(mlir.operations(self.functions[function])), set()
        for operation in found:
            if (name := mlir.callee(operation)) in self.helpers and name not in seen:
                seen.add(name)
                found += mlir.operations(self.helpers[name])
        return found

    @cached_property
    def tensors(self) -> dict[str, AITensor]:
        found: dict[str, AITensor] = {}
        for function in self.functions:
            for value in _whole_tensors(self.operations(function)):
                steps = list(decoding_steps(value))
                if blobs := {name: step.result for step in steps if (name := mlir.resource_name(step))}:
                    name = next(iter(blobs)).removesuffix(CODES)
                    decodings = tuple(mlir.kind(step) for step in reversed(steps) if mlir.kind(step) in mlir.DECODINGS)
                    tensor = found.setdefault(name, AITensor(name, value, blobs, decodings))
                    tensor.functions.extend({function} - set(tensor.functions))
                    tensor.users.update(mlir.kind(use.owner) for use in value.uses)
        return found


def _whole_tensors(operations: list[Node]) -> Iterator[Node]:
    stored = (operation.results[0] for operation in operations if _gives_stored(operation))
    return (value for value in stored if not all(_gives_stored(use.owner) for use in value.uses))


def _gives_stored(operation: Node) -> bool:
    return mlir.kind(operation) in (mlir.CONSTANT, *mlir.DECODINGS)


def decoding_steps(value: Node) -> Iterator[Node]:
    """Yield the constants and decodings that give a stored tensor, each after those that it reads."""
    if (operation := mlir.producer(value)) is not None and _gives_stored(operation):
        for operand in operation.operands:
            yield from decoding_steps(operand)
        yield operation


def _signature(graph: Node, ranges: Mapping[str, InputRange]) -> Signature:
    inputs = zip(mlir.input_names(graph), mlir.body(graph).arguments, strict=False)
    outputs = zip(mlir.output_names(graph), mlir.outputs(graph), strict=False)
    return Signature(
        tuple(_tensor(name, value, ranges.get(name)) for name, value in inputs),
        tuple(_tensor(name, value, None) for name, value in outputs),
    )


def _tensor(name: str, value: Node, sizes: InputRange | None) -> TensorSpec:
    if not mlir.is_tensor(value):
        return TensorSpec(name, str(value.type), ())
    shape = mlir.shape(value)
    if sizes is None:
        return TensorSpec(name, mlir.dtype(value), tuple(_ANY_SIZE if size is None else size for size in shape))
    same_rank = len(shape) == len(sizes.low) == len(sizes.high) == len(sizes.typical)
    if not same_rank or any(size not in (None, given) for size, given in zip(shape, sizes.shape, strict=True)):
        raise PackageError(f"the input {name!r} is {value.type} in the program, which {METADATA} contradicts")
    return TensorSpec(name, mlir.dtype(value), sizes.shape)
