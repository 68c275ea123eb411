"""Describe any .aimodel, including one that vpack did not build."""

from collections import Counter
from pathlib import Path

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import format_version
from vpack.backends.coreai.lint import lint
from vpack.backends.coreai.memory import estimate_memory
from vpack.backends.coreai.package import AIPackage, AITensor
from vpack.backends.protocol import FunctionInfo, PackageInfo, TensorInfo
from vpack.io.hashes import folder_bytes


def inspect_package(path: Path, minimum_os: str) -> PackageInfo:
    package = AIPackage(path)
    return PackageInfo(
        path=str(path),
        bytes=folder_bytes(path),
        specification_version=format_version(path),
        default_function=package.default_function,
        functions=tuple(
            FunctionInfo(
                name=name,
                opset="coreai",
                inputs=signature.inputs,
                outputs=signature.outputs,
                states=(),
                enumerated_shapes={},
                operations=dict(Counter(map(mlir.kind, mlir.operations(package.functions[name]))).most_common()),
                minimum_os=minimum_os,
            )
            for name, signature in package.signatures.items()
        ),
        tensors=tuple(sorted(map(_tensor, package.tensors.values()), key=lambda tensor: -tensor.bytes)),
        metadata=package.metadata,
        findings=lint(package),
        memory=estimate_memory(package),
    )


def _tensor(tensor: AITensor) -> TensorInfo:
    return TensorInfo(
        name=tensor.name,
        dtype=mlir.dtype(tensor.value),
        shape=mlir.shape(tensor.value),
        encoding=", ".join([mlir.dtype(next(iter(tensor.blobs.values()))), *tensor.decodings]),
        bytes=tensor.stored_bytes,
        bits_per_weight=round(8 * tensor.stored_bytes / max(mlir.elements(tensor.value), 1), 3),
        functions=tuple(tensor.functions),
        used_by=tuple(sorted(tensor.users)),
    )
