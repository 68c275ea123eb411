"""The shapes of an operation's results, found without computing them.

A rule takes the arguments of the operation's kernel. It may read the values of those in `SIZE_PARAMETERS`, and only
the shapes of the others, which may be placeholders.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from vpack.backends.coreml.interpreter.kernels import KERNELS, Ints
from vpack.types import Array

Rule: TypeAlias = Callable[..., Ints | list[Ints]]

SIZE_PARAMETERS = frozenset(["begin", "end", "pad", "reps", "shape", "size", "split_sizes", "start", "step"])
ALIASES = ("expand_dims", "identity", "reshape", "squeeze")
"""These move no element, so their result shares its argument's memory."""

_VIEWS = (*ALIASES, "shape", "slice_by_index", "slice_by_size", "split", "transpose")
_LIKE_FIRST = """abs band_part cast clip cos cumsum erf exp fill_like floor gelu inverse layer_norm leaky_relu log
    logical_not relu rsqrt scatter_nd sigmoid silu sin softmax softplus sqrt square tanh""".split()  # noqa: SIM905
_BROADCASTING = """add equal floor_div greater greater_equal less less_equal logical_and logical_or logical_xor
    maximum minimum mod mul not_equal pow real_div select sub""".split()  # noqa: SIM905
_REDUCTIONS = ("reduce_log_sum_exp", "reduce_max", "reduce_mean", "reduce_min", "reduce_sum")


def placeholder(shape: Ints) -> Array:
    """Make an array of any shape that takes one byte."""
    return np.ndarray(shape, np.uint8, b"\0", strides=(0,) * len(shape))


def _by_kernel(kind: str) -> Rule:
    """Run the kernel itself, which reads no element."""

    def rule(*arguments: Any) -> Ints | list[Ints]:
        result = KERNELS[kind].run(*arguments)
        return [part.shape for part in result] if isinstance(result, list) else tuple(result.shape)

    return rule


def _reduced(x: Array, axes: Ints | None, keep_dims: bool) -> Ints:
    gone = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    return tuple(1 if axis in gone else size for axis, size in enumerate(x.shape) if keep_dims or axis not in gone)


def _gather(x: Array, indices: Array, axis: int, batch_dims: int, *_: object) -> Ints:
    axis = normalize_axis_index(axis, x.ndim)
    return (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])


def _gather_nd(x: Array, indices: Array, batch_dims: int, *_: object) -> Ints:
    return (*indices.shape[:-1], *x.shape[batch_dims + indices.shape[-1] :])


def _concat(axis: int, interleave: bool, *values: Array) -> Ints:
    shapes = [value.shape or (1,) for value in values]
    axis = normalize_axis_index(axis, len(shapes[0]))
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise ValueError(f"the shapes {[list(shape) for shape in shapes]} do not join")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _stack(axis: int, *values: Array) -> Ints:
    axis = normalize_axis_index(axis, values[0].ndim + 1)
    return (*values[0].shape[:axis], len(values), *values[0].shape[axis:])


def _range(end: Array, start: Array, step: Array) -> Ints:
    return (max(0, math.ceil((end.item() - start.item()) / step.item())),)


def _pad(x: Array, pad: Array, *_: object) -> Ints:
    added = [0] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).sum(1).tolist()
    return tuple(size + more for size, more in zip(x.shape, added, strict=True))


def _matmul(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Ints:
    left = (x.mT if transpose_x and x.ndim > 1 else x).shape
    right = (y.mT if transpose_y and y.ndim > 1 else y).shape
    if left[-1] != right[-2:][0]:
        raise ValueError(f"the shapes {list(left)} and {list(right)} do not multiply")
    return (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[-2:][1:])


def _conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    strides: Ints | None,
    pad_type: str,
    pad: Ints | None,
    dilations: Ints | None,
    groups: int,
) -> Ints:
    if pad_type not in ("valid", "custom", "same", "same_lower"):
        raise ValueError(f"there is no pad_type {pad_type!r}")
    ones, sizes = (1,) * (x.ndim - 2), []
    for axis, (stride, dilation) in enumerate(zip(strides or ones, dilations or ones, strict=True)):
        length = x.shape[2 + axis] + (sum(pad[2 * axis : 2 * axis + 2]) if pad and pad_type == "custom" else 0)
        reach = 0 if pad_type.startswith("same") else (weight.shape[2 + axis] - 1) * dilation
        sizes.append((length - reach - 1) // stride + 1)
    return (len(x), len(weight), *sizes)


def _lstm(*arguments: Any) -> list[Ints]:
    given = dict(zip(KERNELS["lstm"].parameters, arguments, strict=True))
    if given["direction"] == "bidirectional":
        raise ValueError("vpack has no rule for a bidirectional LSTM")
    state = given["initial_h"].shape
    return [(len(given["x"]) if given["output_sequence"] else 1, *state), state, state]


RULES: dict[str, Rule] = {
    **{kind: _by_kernel(kind) for kind in _VIEWS},
    **dict.fromkeys(_LIKE_FIRST, lambda x, *_: x.shape),
    **dict.fromkeys(_BROADCASTING, lambda *operands: np.broadcast(*operands).shape),
    **dict.fromkeys(_REDUCTIONS, _reduced),
    "concat": _concat,
    "conv": _conv,
    "fill": lambda shape, _: tuple(shape.tolist()),
    "gather": _gather,
    "gather_along_axis": lambda x, indices, *_: indices.shape,
    "gather_nd": _gather_nd,
    "linear": lambda x, weight, _: (*x.shape[:-1], len(weight)),
    "lstm": _lstm,
    "matmul": _matmul,
    "pad": _pad,
    "range_1d": _range,
    "scaled_dot_product_attention": lambda query, key, value, _: (*query.shape[:-1], value.shape[-1]),
    "stack": _stack,
    "tile": lambda x, reps: tuple(size * count for size, count in zip(x.shape, reps.tolist(), strict=True)),
}
