"""Rules on operations and constants that give wrong numbers."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from vpack.backends.coreml.index import FunctionGraph, PackageIndex
from vpack.backends.coreml.mil import Operation
from vpack.backends.coreml.values import Constant
from vpack.backends.protocol import Finding, Scalar

# The pattern of coremltools' rms_norm, from its mean backwards: each parameter, and the operations that may feed it.
_RMS_NORM = (("x", ("square", "mul", "pow")), ("x", ("real_div",)), ("y", ("reduce_max",)), ("x", ("abs",)))
# These only compare with an extreme value, which is safe. coremltools itself writes one for a one-sided clamp.
_COMPARISONS = frozenset(
    ["clip", "maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
)
# The operations that an attention mask may pass through on its way to a softmax.
_MASK_OPERATIONS = frozenset(
    "add cast concat expand_dims fill fill_like gather identity mul reshape select slice_by_index "  # noqa: SIM905
    "slice_by_size squeeze sub tile transpose band_part".split()
)
_SCORES = {"softmax": "x", "exp": "x", "scaled_dot_product_attention": "attn_mask"}
_RSQRT_EPSILON = 1e-12  # what coremltools gives every rsqrt
_LOOKS_LIKE_A_MASK = -100.0
_STRONG_MASK = {"float16": -6e4, "float32": -1e8}


def rms_norm(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        means = [op for op in graph.operations if op.type == "reduce_mean" and _is_rms_norm(graph, op)]
        if means:
            message = (
                f"{len(means)} norm(s), the first at {means[0].name!r}, use coremltools' rms_norm, which "
                "multiplies epsilon by the largest squared input; write x * rsqrt(mean(x * x) + eps)"
            )
            yield Finding("rms-norm", "error", message, graph.name)


def _is_rms_norm(graph: FunctionGraph, operation: Operation) -> bool:
    for parameter, kinds in _RMS_NORM:
        source = graph.given(operation, parameter)
        if not isinstance(source, Operation) or source.type not in kinds:
            return False
        operation = source
    return True


def extreme_constants(index: PackageIndex) -> Iterator[Finding]:
    extremes: dict[Hashable, str | None] = {}
    for tensor in index.tensors:
        for part in tensor.parts:
            if part.source not in extremes:
                extremes[part.source] = _extreme(part)
        value = next(filter(None, (extremes[part.source] for part in tensor.parts)), None)
        kinds = {kind for kind, _ in tensor.users}
        if value is None or (value != "NaN" and kinds <= _COMPARISONS):
            continue
        what, function = f"the constant {tensor.name!r} holds {value}", tensor.graph.name
        if value == "NaN" or tensor.decodings:
            yield Finding("non-finite", "error", f"{what}; check the weights that it came from", function)
        elif kinds <= _COMPARISONS | {"select"} or (tensor.type.element.bits == 16 and value == "finfo.min"):
            message = f"{what}, which gives NaN in a row that is all masked, or in a sum; mask with -1e9"
            yield Finding("non-finite", "warning", message, function)
        else:
            message = f"{what}, which arithmetic turns into NaN; mask with -1e9"
            yield Finding("non-finite", "error", message, function)


def _extreme(constant: Constant) -> str | None:
    values = constant.stored
    if values.dtype.kind != "f" or not values.size:
        return None
    # Floats of one sign order as their bits do, and NumPy scans integers far faster than FP16.
    positive, negative = (values.view(f"{kind}{values.itemsize}").max().view(values.dtype) for kind in "iu")
    if np.isnan(positive) or np.isnan(negative):
        return "NaN"
    if np.isinf(positive) or np.isinf(negative):
        return "an infinity"
    return "finfo.min" if negative == np.finfo(values.dtype).min else None


def weak_masks(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        pending = [graph.given(op, _SCORES[op.type]) for op in graph.operations if op.type in _SCORES]
        seen: set[int] = set()
        weak: set[float] = set()
        while pending:
            source = pending.pop()
            if id(source) in seen:
                continue
            seen.add(id(source))
            if isinstance(source, Constant):
                if (value := _weak_mask(source)) is not None:
                    weak.add(value)
            elif source is not None and source.type in _MASK_OPERATIONS:
                pending += [graph.source(argument) for group in source.inputs.values() for argument in group]
        if weak:
            message = f"attention is masked with {max(weak):g}, which a large score outweighs; mask with -1e9"
            yield Finding("weak-mask", "warning", message, graph.name)


def _weak_mask(constant: Constant) -> float | None:
    strong, values = _STRONG_MASK.get(constant.type.element.name), constant.stored
    if strong is None or not values.size or not strong < (lowest := float(values.min())) <= _LOOKS_LIKE_A_MASK:
        return None
    return lowest if ((values == lowest) | (values == 0)).all() else None


def scalars(graph: FunctionGraph, epsilon: float, factors: Sequence[float]) -> Iterator[Scalar]:
    """Find the epsilon of each norm and each constant factor, for the gates to compare with the model's config."""
    for operation in graph.operations:
        if operation.type == "layer_norm":
            yield Scalar(f"the epsilon of {operation.name}", _scalar(graph, operation, "epsilon") or 0, [epsilon])
        elif operation.type == "rsqrt":
            mean, own = graph.given(operation, "x"), _scalar(graph, operation, "epsilon")
            added = _scalar(graph, mean, "y") if isinstance(mean, Operation) and mean.type == "add" else None
            yield Scalar(f"the epsilon of {operation.name}", added or 0, [epsilon])
            yield Scalar(f"the own epsilon of {operation.name}", own or 0, [_RSQRT_EPSILON, 0])
        elif operation.type == "mul" and (factor := _scalar(graph, operation, "y")) is not None:
            yield Scalar(f"the factor of {operation.name}", factor, factors)


def _scalar(graph: FunctionGraph, operation: Operation, parameter: str) -> float | None:
    source = graph.given(operation, parameter)
    is_float = isinstance(source, Constant) and source.type.shape == () and source.stored.dtype.kind == "f"
    return float(source.stored[0]) if isinstance(source, Constant) and is_float else None
