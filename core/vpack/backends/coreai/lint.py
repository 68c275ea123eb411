"""Known faults of Core AI packages, and the constants that the gates read back. See docs/reference/core-ai.md."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import Node, ir
from vpack.backends.coreai.package import AIPackage
from vpack.backends.protocol import Finding, Scalar, each_once
from vpack.types import Axis

_PATH = re.compile(r'"(/[^"]+)"')
_DECLARED_EPSILON = re.compile(r"\beps = (\S+) :")


def lint(package: AIPackage) -> tuple[Finding, ...]:
    return each_once(finding for rule in (_not_a_number, _source_paths, _missing_ranges) for finding in rule(package))


def _not_a_number(package: AIPackage) -> Iterator[Finding]:
    for function in package.functions:
        if any(np.isnan(values).any() for values in map(_floats, package.operations(function)) if values is not None):
            yield Finding("non-finite", "error", "a constant holds NaN; check the module that it came from", function)


def _source_paths(package: AIPackage) -> Iterator[Finding]:
    places = {str(operation.location) for operation in mlir.operations(package.module.operation)}
    if paths := sorted({path for place in places for path in _PATH.findall(place)}):
        message = (
            f"it holds paths of the machine that made it, such as {paths[0]}; convert in coreai-torch's RELEASE mode"
        )
        yield Finding("source-paths", "warning", message)


def _missing_ranges(package: AIPackage) -> Iterator[Finding]:
    for function, signature in package.signatures.items():
        for tensor in signature.inputs:
            if any(isinstance(size, Axis) and size.high is None for size in tensor.shape):
                message = (
                    f"nothing says how large {tensor.name!r} may be, and Core AI checks no range; check it in the app"
                )
                yield Finding("no-range", "note", message, function)


def scalars(package: AIPackage, function: str, epsilon: float, factors: Sequence[float]) -> Iterator[Scalar]:
    """Find the epsilon of each norm and each constant factor, for the gates to compare with the model's config."""
    for number, operation in enumerate(package.operations(function)):
        kind = mlir.kind(operation)
        if kind == "rsqrt":
            add = mlir.producer(operation.operands[0])
            added = _scalar_operand(add) if add is not None and mlir.kind(add) == "broadcasting_add" else None
            yield Scalar(f"the epsilon of rsqrt {number}", added or 0, [epsilon])
        elif kind == "broadcasting_mul" and (factor := _scalar_operand(operation)) is not None:
            yield Scalar(f"the factor of mul {number}", factor, factors)
        elif (name := mlir.callee(operation)) in package.helpers:
            # A device may run a kernel of its own for a layer norm, from this declaration and not the helper's body.
            attributes = package.helpers[name].attributes
            for declared in (
                _DECLARED_EPSILON.findall(str(attributes["composite_decl"])) if "composite_decl" in attributes else ()
            ):
                yield Scalar(f"the declared epsilon of {name}", float(declared), [epsilon])


def _scalar_operand(operation: Node) -> float | None:
    sources = (source for source in map(mlir.producer, operation.operands) if source is not None)
    return next((float(values) for values in map(_floats, sources) if values is not None and not values.ndim), None)


def _floats(operation: Node) -> "np.ndarray | None":
    """Read an FP32 constant that is written inline."""
    if mlir.kind(operation) != mlir.CONSTANT or not ir.DenseFPElementsAttr.isinstance(
        value := operation.attributes["value"]
    ):
        return None
    if mlir.dtype(operation.result) != "float32":
        return None
    return np.array(value.get_splat_value().value if value.is_splat and operation.result.type.rank else value)
