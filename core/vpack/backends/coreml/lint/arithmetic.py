"""Rules on norms that give wrong numbers, and the constants that the gates read back."""

from collections.abc import Container, Iterator, Sequence

from vpack.backends.coreml.index import FunctionGraph, PackageIndex
from vpack.backends.coreml.mil import Operation
from vpack.backends.coreml.values import Constant
from vpack.backends.protocol import Finding, Scalar

_SQUARES, _SUMS = ("square", "mul", "pow"), ("reduce_mean", "reduce_sum", "reduce_sum_square")
# The pattern of coremltools' rms_norm, from its mean backwards: each parameter, and the operations that may feed it.
_RMS_NORM = (("x", _SQUARES), ("x", ("real_div",)), ("y", ("reduce_max",)), ("x", ("abs",)))
_AROUND_A_SUM = ("add", "mul", "real_div", "maximum", "clip", "cast", "expand_dims", "reshape")
_MAX_STEPS = 5
_FP16_ROOT = 256  # the least number whose square FP16 cannot hold
_RSQRT_EPSILON = 1e-12  # what coremltools gives every rsqrt


def rms_norm(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        means = [op for op in graph.operations if op.type == "reduce_mean" and _is_rms_norm(graph, op)]
        if means:
            message = (
                f"{len(means)} norm(s), the first at {means[0].name!r}, use coremltools' rms_norm, which "
                "multiplies epsilon by the largest squared input; write x * rsqrt(mean(x * x) + eps), in FP32"
            )
            yield Finding("rms-norm", "error", message, graph.name)


def _is_rms_norm(graph: FunctionGraph, operation: Operation) -> bool:
    # A norm that scales its epsilon along with the input adds no constant, and is right.
    if not any(user.type == "add" and _scalar(graph, user, "y") for user, _ in graph.users(operation.name)):
        return False
    for parameter, kinds in _RMS_NORM:
        source = graph.given(operation, parameter)
        if not isinstance(source, Operation) or source.type not in kinds:
            return False
        operation = source
    return True


def fp16_norms(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        if roots := [op for op in graph.operations if _is_root(graph, op) and _overflows(graph, op)]:
            message = (
                f"{len(roots)} norm(s), the first at {roots[0].name!r}, square their input in FP16, so an input of "
                "256 or more makes the result 0; keep the norm in FP32, or scale its input down first"
            )
            yield Finding("fp16-norm", "note", message, graph.name)


def _is_root(graph: FunctionGraph, operation: Operation) -> bool:
    is_power = operation.type == "pow" and _scalar(graph, operation, "y") in (0.5, -0.5)
    return is_power or operation.type in ("sqrt", "rsqrt")


def _overflows(graph: FunctionGraph, root: Operation) -> bool:
    """Say whether a root is of a sum of squares in FP16, of an input that nothing has made small."""
    if (total := _behind(graph, root, _SUMS, _AROUND_A_SUM)) is None:
        return False
    square = total if total.type == "reduce_sum_square" else _behind(graph, total, _SQUARES, ("cast",))
    if square is None or not any(t.element.name == "float16" for op in (square, total) for t in op.outputs.values()):
        return False
    if square.type == "mul" and graph.given(square, "x") is not graph.given(square, "y"):
        return False
    if square.type == "pow" and _scalar(graph, square, "y") != 2:
        return False
    scaling = _behind(graph, square, ("mul", "real_div", "clip"), ("cast",))
    return scaling is None or not _shrinks(graph, scaling)


def _shrinks(graph: FunctionGraph, operation: Operation) -> bool:
    if operation.type == "clip":
        return all(abs(_scalar(graph, operation, bound) or 0) < _FP16_ROOT for bound in ("alpha", "beta"))
    if factor := _scalar(graph, operation, "y") or _scalar(graph, operation, "x"):
        return abs(factor) < 1 if operation.type == "mul" else abs(factor) > 1
    return _behind(graph, operation, ("reduce_max",), (*_AROUND_A_SUM, "inverse")) is not None


def _behind(graph: FunctionGraph, last: Operation, kinds: Container[str], through: Container[str]) -> Operation | None:
    """Find the nearest operation of these kinds that feeds `last`, directly or through a few of the others."""
    layer = [last]
    for _ in range(_MAX_STEPS):
        sources = (graph.given(operation, parameter) for operation in layer for parameter in ("x", "y"))
        layer = [source for source in sources if isinstance(source, Operation)]
        if found := next((operation for operation in layer if operation.type in kinds), None):
            return found
        layer = [operation for operation in layer if operation.type in through]
    return None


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
