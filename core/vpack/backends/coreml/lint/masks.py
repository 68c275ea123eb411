"""Rules on attention masks, and on other constants that are not finite."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from vpack.backends.coreml.index import FunctionGraph, PackageIndex, StoredTensor
from vpack.backends.coreml.mil import Operation
from vpack.backends.coreml.values import Constant
from vpack.backends.protocol import Finding, Severity

# These only compare with an extreme value, which is safe. coremltools itself writes one for a one-sided clamp.
_COMPARISONS = frozenset(
    ["clip", "maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
)
# The operations that an attention mask may pass through on its way to a softmax.
_MASK_OPERATIONS = frozenset(
    """add band_part cast concat expand_dims fill fill_like gather identity mul pad real_div reshape scatter_nd select
    slice_by_index slice_by_size slice_update split squeeze stack sub tile transpose""".split()  # noqa: SIM905
)
_SCORES = {"softmax": "x", "exp": "x", "scaled_dot_product_attention": "attn_mask"}
_SOFTMAX_PARTS = {*_SCORES.items(), ("reduce_max", "x"), ("reduce_log_sum_exp", "x")}
_LOOKS_LIKE_A_MASK = -100.0
_STRONG_MASK = {"float16": -6e4, "float32": -1e8}
_REMEDY = "mask with -1e9, or with -6e4 in FP16"
_NAN, _INFINITY, _MINUS_INFINITY, _LOWEST, _BELOW_FP16 = "NaN", "an infinity", "-inf", "finfo.min", "-inf once in FP16"


class _Fate(NamedTuple):
    """What a function does with a very low constant."""

    gives_nan: bool
    is_only_a_mask: bool
    masks_with_infinity: bool


def extreme_constants(index: PackageIndex) -> Iterator[Finding]:
    extremes: dict[Hashable, str | None] = {}
    for tensor in index.tensors:
        for part in tensor.parts:
            if part.source not in extremes:
                extremes[part.source] = _extreme(part)
        if value := next(filter(None, (extremes[part.source] for part in tensor.parts)), None):
            for function in tensor.functions:
                if verdict := _judge(tensor, value, index.graphs[function]):
                    message = f"the constant {tensor.name!r} holds {value}{verdict[1]}"
                    yield Finding("non-finite", verdict[0], message, function)


def _judge(tensor: StoredTensor, value: str, graph: FunctionGraph) -> tuple[Severity, str] | None:
    kinds = {kind for kind, _ in tensor.users}
    if value == _NAN or tensor.decodings:
        return ("error", "; check the weights that it came from") if value != _BELOW_FP16 else None
    if kinds <= _COMPARISONS:
        return None
    is_safe = kinds <= _COMPARISONS | {"select"} or (tensor.type.element.bits == 16 and value == _LOWEST)
    if value != _INFINITY:
        fate = _follow(graph, tensor.parts[0], value == _MINUS_INFINITY)
        if value == _BELOW_FP16 and not fate.masks_with_infinity:
            return None
        if fate.gives_nan:
            return "error", f", which gives NaN where it is multiplied by 0, or subtracted from itself; {_REMEDY}"
        is_safe |= fate.is_only_a_mask
        if value == _MINUS_INFINITY and _masks_a_whole_row(tensor):
            return "error", f" in a whole row, whose softmax is NaN; {_REMEDY}"
    if is_safe:
        return "warning", f", which can give NaN in a row that is all masked; {_REMEDY}"
    return "error", f", which arithmetic turns into NaN; {_REMEDY}"


def _extreme(constant: Constant) -> str | None:
    values = constant.stored
    if values.dtype.kind != "f" or not values.size:
        return None
    # Floats of one sign order as their bits do, and NumPy scans integers far faster than FP16.
    positive, negative = (values.view(f"{kind}{values.itemsize}").max().view(values.dtype) for kind in "iu")
    if np.isnan(positive) or np.isnan(negative):
        return _NAN
    if positive == np.inf or negative == -np.inf:
        return _INFINITY if positive == np.inf else _MINUS_INFINITY
    if negative == np.finfo(values.dtype).min:
        return _LOWEST
    return _BELOW_FP16 if np.float16(negative) == -np.inf else None


def _masks_a_whole_row(tensor: StoredTensor) -> bool:
    values = tensor.parts[0].array()
    is_added = any(kind == "add" for kind, _ in tensor.users)
    return is_added and values.size > 1 and bool(np.isneginf(values).all(-1).any())


def _follow(graph: FunctionGraph, constant: Constant, is_infinite: bool) -> _Fate:
    """Follow a constant to where it stops being a mask. A finite one becomes infinite when it is cast to FP16."""
    pending: list[tuple[Constant | str, bool]] = [(constant, is_infinite)]
    seen, gives_nan, is_only_a_mask, masks_with_infinity = set(pending), False, True, False
    while pending:
        value, is_infinite = pending.pop()
        for operation, parameter in graph.users(value):
            if (operation.type, parameter) in _SOFTMAX_PARTS:
                masks_with_infinity |= is_infinite
            elif operation.type not in _MASK_OPERATIONS:
                is_only_a_mask &= operation.type in _COMPARISONS or operation.type == "shape"
            else:
                gives_nan |= is_infinite and _spoils_infinity(graph, operation, parameter)
                for name, result in operation.outputs.items():
                    overflows = operation.type == "cast" and result.element.name == "float16"
                    if "float" in result.element.name and (step := (name, is_infinite or overflows)) not in seen:
                        seen.add(step)
                        pending.append(step)
    return _Fate(gives_nan, is_only_a_mask, masks_with_infinity)


def _spoils_infinity(graph: FunctionGraph, operation: Operation, parameter: str) -> bool:
    """Say whether it subtracts the infinity, as `triu` does, or may multiply it by 0, as `(1 - keep) * -inf` does."""
    if operation.type != "mul":
        return (operation.type, parameter) == ("sub", "y")
    factor = graph.given(operation, "y" if parameter == "x" else "x")
    if isinstance(factor, Constant):
        return not factor.stored.all()
    return factor is None or any(result.size != 1 for result in factor.outputs.values())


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
            message = f"attention is masked with {max(weak):g}, which a large score outweighs; {_REMEDY}"
            yield Finding("weak-mask", "warning", message, graph.name)


def _weak_mask(constant: Constant) -> float | None:
    strong, values = _STRONG_MASK.get(constant.type.element.name), constant.stored
    if strong is None or not values.size or not strong < (lowest := float(values.min())) <= _LOOKS_LIKE_A_MASK:
        return None
    return lowest if ((values == lowest) | (values == 0)).all() else None
