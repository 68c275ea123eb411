"""Operations that make tensors, or rearrange their elements."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from vpack.backends.coreml.interpreter.kernels import Ints, check_size, operation
from vpack.types import Array

_ZERO = np.zeros((), np.float32)


@operation()
def shape(x: Array) -> Array:
    return np.array(x.shape, np.int32)


@operation()
def range_1d(end: Array, start: Array, step: Array) -> Array:
    first, last, stride = start.item(), end.item(), step.item()
    check_size([math.ceil((last - first) / stride)])
    return np.asarray(np.arange(first, last, stride), start.dtype)


@operation()
def fill(shape: Array, value: Array = _ZERO) -> Array:
    check_size(shape.tolist())
    return np.full(shape.tolist(), value)


@operation()
def fill_like(ref_tensor: Array, value: Array = _ZERO) -> Array:
    return np.full(ref_tensor.shape, value)


@operation()
def tile(x: Array, reps: Array) -> Array:
    counts = reps.tolist()
    if len(counts) != x.ndim or min(counts) < 1:
        raise ValueError(f"reps must be {x.ndim} positive counts, not {counts}")
    check_size(size * count for size, count in zip(x.shape, counts, strict=True))
    return np.tile(x, counts)


@operation()
def reshape(x: Array, shape: Array) -> Array:
    sizes = shape.tolist()
    if min(sizes, default=0) < -1:
        raise ValueError(f"{sizes} is not a shape")
    if 0 in sizes:
        # A zero copies the size of x at the same place, counted from the right.
        kept = ([1] * len(sizes) + list(x.shape))[-len(sizes) :]
        sizes = [size or old for size, old in zip(sizes, kept, strict=True)]
    result: Array = x.reshape(sizes)
    return result


@operation()
def expand_dims(x: Array, axes: Ints) -> Array:
    sizes, rank = list(x.shape), x.ndim + len(axes)
    for axis in sorted({normalize_axis_index(axis, rank) for axis in axes}):
        sizes.insert(axis, 1)
    if len(sizes) != rank:
        raise ValueError(f"the axes {list(axes)} repeat")
    return x.reshape(sizes)


@operation()
def squeeze(x: Array, axes: Ints | None = None) -> Array:
    # As in PyTorch, a named axis whose size is not 1 stays.
    return x.squeeze(None if axes is None else tuple([axis for axis in axes if x.shape[axis] == 1]))


@operation()
def transpose(x: Array, perm: Ints) -> Array:
    return x.transpose(perm)


@operation()
def concat(axis: int, interleave: bool = False, *values: Array) -> Array:
    if not values[0].ndim:
        return np.array(values)
    if not interleave:
        return np.concatenate(values, axis, casting="no")
    axis = normalize_axis_index(axis, values[0].ndim)
    sizes = values[0].shape
    return np.stack(values, axis + 1, casting="no").reshape(*sizes[:axis], -1, *sizes[axis + 1 :])


@operation()
def stack(axis: int, *values: Array) -> Array:
    return np.stack(values, axis, casting="no")


@operation()
def split(x: Array, axis: int, num_splits: int | None = None, split_sizes: Array | None = None) -> list[Array]:
    length = x.shape[axis]
    if split_sizes is not None:
        sizes = split_sizes.tolist()
    elif num_splits is not None and 0 < num_splits <= length:
        sizes = [length // num_splits] * num_splits
    else:
        raise ValueError(f"cannot split a length of {length} into {num_splits} parts")
    if sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"parts of {sizes} do not make up a length of {length}")
    before, start, parts = (slice(None),) * (axis % x.ndim), 0, []
    for size in sizes:
        parts.append(x[(*before, slice(start, start + size))])
        start += size
    return parts


@operation()
def band_part(x: Array, lower: int = -1, upper: int = -1) -> Array:
    below = np.arange(x.shape[-2])[:, None] - np.arange(x.shape[-1])
    band = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    # A product, as in the definition: an infinity outside the band turns into NaN.
    return np.asarray(x * band)
