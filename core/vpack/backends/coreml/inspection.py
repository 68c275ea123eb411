"""Describe any ML Program package, including one that vpack did not build."""

from collections import Counter
from pathlib import Path

from vpack.backends.coreml.description import Interface
from vpack.backends.coreml.index import FunctionGraph, StoredTensor, index_package
from vpack.backends.coreml.lint import lint
from vpack.backends.coreml.memory import estimate_memory
from vpack.backends.coreml.mil import opset_target
from vpack.backends.coreml.package import Package
from vpack.backends.coreml.values import BlobAddress
from vpack.backends.protocol import FunctionInfo, PackageInfo, TensorInfo
from vpack.errors import PackageError
from vpack.io.hashes import folder_bytes

_LISTED_INLINE_BYTES = 256  # smaller inline constants are axes, shapes and the like


def inspect_package(path: Path) -> PackageInfo:
    """Read and lint a .mlpackage. It need not be one that the portable runtime can run."""
    package = Package(path)
    index = index_package(package)
    try:
        size = folder_bytes(package.path)
        findings = lint(index)
    except OSError as error:
        raise PackageError(f"{path}: cannot read {error.filename}: {error.strerror}") from error
    tensors = [_tensor(tensor) for tensor in index.tensors if _is_listed(tensor)]
    return PackageInfo(
        path=str(path),
        bytes=size,
        specification_version=package.spec.specificationVersion,
        default_function=package.default_function,
        functions=tuple(
            _function(index.graphs[name], package.functions[name].opset, interface)
            for name, interface in package.interfaces.items()
        ),
        tensors=tuple(sorted(tensors, key=lambda tensor: -tensor.bytes)),
        metadata=dict(package.metadata),
        findings=findings,
        memory=estimate_memory(index),
    )


def _function(graph: FunctionGraph, opset: str, interface: Interface) -> FunctionInfo:
    counts = Counter(operation.type for operation in graph.operations)
    return FunctionInfo(
        name=graph.name,
        opset=opset,
        inputs=interface.signature.inputs,
        outputs=interface.signature.outputs,
        states=interface.states,
        enumerated_shapes=dict(interface.enumerated),
        operations=dict(counts.most_common()),
        minimum_os=opset_target(opset),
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
