from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from vpack.backends.coreml.interpreter.kernels import Ints, operation
from vpack.types import Array

# The ufuncs themselves: wrappers such as np.sum add microseconds to each call.
_sum: Callable[..., Array] = np.add.reduce
_max: Callable[..., Array] = np.maximum.reduce
_min: Callable[..., Array] = np.minimum.reduce
_CHUNK = 1 << 15  # elements


@operation()
def reduce_sum(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
    return np.asarray(_sum(x, axes, x.dtype, keepdims=keep_dims))


@operation()
def reduce_max(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
    return np.asarray(_max(x, axes, keepdims=keep_dims))


@operation()
def reduce_min(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
    return np.asarray(_min(x, axes, keepdims=keep_dims))


@operation()
def reduce_mean(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
    if x.dtype != np.float32:
        return np.asarray(np.mean(x, axes, keepdims=keep_dims), x.dtype)
    total = reduce_sum(x, axes, keep_dims)
    total /= x.size // (total.size or 1)
    return total


@operation()
def reduce_log_sum_exp(x: Array, axes: Ints | None = None, keep_dims: bool = False) -> Array:
    if x.ndim < 2 or x.size <= _CHUNK or axes not in ((-1,), (x.ndim - 1,)):
        return _log_sum_exp(x, axes, keep_dims)
    # A few rows at a time, or the shifted values would be a second copy of the logits.
    rows, step = x.reshape(-1, x.shape[-1]), max(1, _CHUNK // x.shape[-1])
    totals = [_log_sum_exp(rows[start : start + step], (1,), False) for start in range(0, len(rows), step)]
    return np.concatenate(totals).reshape(x.shape[:-1] + (1,) * keep_dims)


def _log_sum_exp(x: Array, axes: Ints | None, keep_dims: bool) -> Array:
    top = reduce_max(x, axes, True)
    shifted = np.asarray(x - top)
    total = reduce_sum(np.exp(shifted, out=shifted), axes, keep_dims)
    return np.asarray(np.log(total) + top.reshape(total.shape))


@operation()
def softmax(x: Array, axis: int = -1) -> Array:
    result: Array = x - _max(x, axis, keepdims=True)
    np.exp(result, out=result)
    result /= _sum(result, axis, keepdims=True)
    return result


@operation()
def layer_norm(
    x: Array,
    axes: Ints | None = None,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: Array | float = 1e-5,
) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    result: Array = x - reduce_mean(x, axes, True)
    result /= np.sqrt(reduce_mean(result * result, axes, True) + x.dtype.type(epsilon))
    if gamma is not None:
        result *= gamma.reshape(shape)
    if beta is not None:
        result += beta.reshape(shape)
    return result


@operation()
def cumsum(x: Array, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    if reverse:
        return np.flip(cumsum(np.flip(x, axis), axis, exclusive), axis)
    sums = np.cumsum(x, axis, x.dtype)
    if exclusive:
        sums = np.roll(sums, 1, axis)
        np.moveaxis(sums, axis, 0)[:1] = 0
    return sums
