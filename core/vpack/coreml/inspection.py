"""What is in an ML Program package, whoever made it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vpack.contracts.graph import TensorSpec
from vpack.coreml.lint import Finding, lint_survey
from vpack.coreml.survey import Flow, StoredTensor, survey
from vpack.errors import PackageError
from vpack.files.hashes import list_files
from vpack.runtime.description import Interface
from vpack.runtime.package import Package
from vpack.runtime.values import BlobAddress

_LISTED_INLINE_BYTES = 256  # smaller inline constants are axes, shapes and the like


@dataclass(frozen=True)
class FunctionInfo:
    """One function. `operations` counts each type, the commonest first, nested blocks included."""

    name: str
    opset: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    states: tuple[TensorSpec, ...]
    enumerated_shapes: dict[str, tuple[tuple[int, ...], ...]]
    operations: dict[str, int]


@dataclass(frozen=True)
class TensorInfo:
    """One stored tensor. `dtype` and `shape` are those after decoding; `bytes` includes scales and palettes."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    encoding: str
    bytes: int
    bits_per_weight: float
    functions: tuple[str, ...]
    used_by: tuple[str, ...]


@dataclass(frozen=True)
class PackageInfo:
    """A whole package. `bytes` is the size of all its files; `tensors` has the largest first."""

    path: str
    bytes: int
    specification_version: int
    default_function: str
    functions: tuple[FunctionInfo, ...]
    tensors: tuple[TensorInfo, ...]
    metadata: dict[str, str]
    findings: tuple[Finding, ...]


def inspect_package(path: Path) -> PackageInfo:
    """Read and lint a .mlpackage. It need not be one that the portable runtime can run."""
    package = Package(path)
    surveyed = survey(package)
    try:
        size = sum((package.path / name).lstat().st_size for name in list_files(package.path))
        findings = lint_survey(surveyed)
    except OSError as error:
        raise PackageError(f"{path}: cannot read {error.filename}: {error.strerror}") from error
    tensors = [_tensor(tensor) for tensor in surveyed.tensors if _is_listed(tensor)]
    return PackageInfo(
        path=str(path),
        bytes=size,
        specification_version=package.spec.specificationVersion,
        default_function=package.default_function,
        functions=tuple(
            _function(surveyed.flows[name], package.functions[name].opset, interface)
            for name, interface in package.interfaces.items()
        ),
        tensors=tuple(sorted(tensors, key=lambda tensor: -tensor.bytes)),
        metadata=dict(package.metadata),
        findings=findings,
    )


def _function(flow: Flow, opset: str, interface: Interface) -> FunctionInfo:
    counts = Counter(operation.type for operation in flow.operations)
    return FunctionInfo(
        name=flow.name,
        opset=opset,
        inputs=interface.signature.inputs,
        outputs=interface.signature.outputs,
        states=interface.states,
        enumerated_shapes=dict(interface.enumerated),
        operations=dict(counts.most_common()),
    )


def _is_listed(tensor: StoredTensor) -> bool:
    in_blob = any(isinstance(part.source, BlobAddress) for part in tensor.parts)
    return bool(tensor.size and (in_blob or tensor.decodings or tensor.stored_bytes >= _LISTED_INLINE_BYTES))


def _tensor(tensor: StoredTensor) -> TensorInfo:
    return TensorInfo(
        name=tensor.name,
        dtype=tensor.type.element.name,
        shape=tensor.type.shape or (),
        encoding=tensor.encoding,
        bytes=tensor.stored_bytes,
        bits_per_weight=round(8 * tensor.stored_bytes / tensor.size, 3),
        functions=tuple(tensor.functions),
        used_by=tuple(sorted({kind for kind, _ in tensor.users})),
    )
