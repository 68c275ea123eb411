"""Gather, scatter and slice. An index out of range never wraps around."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from vpack.backends.coreml.interpreter.kernels import Ints, operation
from vpack.types import Array

_SCATTERS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


def _check(indices: Array, size: int) -> None:
    if indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, not {indices.dtype}")
    # For a short list, Python's min and max are faster than NumPy's.
    ends = indices.ravel().tolist() if indices.size <= 64 else [indices.min(), indices.max()]
    if ends and (min(ends) < 0 or max(ends) >= size):
        raise IndexError(f"index {min(ends) if min(ends) < 0 else max(ends)} is outside 0..{size - 1}")


def _coordinates(indices: Array, sizes: Ints) -> tuple[Array, ...]:
    columns = tuple([indices[..., axis] for axis in range(indices.shape[-1])])
    if not 0 < len(columns) <= len(sizes):
        raise ValueError(f"an index of {len(columns)} coordinates does not fit the shape {list(sizes)}")
    for column, size in zip(columns, sizes, strict=False):
        _check(column, size)
    return columns


def _check_batch(x: Array, indices: Array, batch_dims: int) -> None:
    if not 0 < batch_dims <= indices.ndim or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"{list(x.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes")


@operation()
def gather(x: Array, indices: Array, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    _check(indices, x.shape[axis])
    if not batch_dims:
        return x.take(indices, axis)
    _check_batch(x, indices, batch_dims)
    if axis < batch_dims:
        raise ValueError(f"axis {axis} is one of the {batch_dims} batch axes")
    return np.stack([gather(x[row], indices[row], axis - 1, batch_dims - 1) for row in range(len(x))])


@operation()
def gather_along_axis(x: Array, indices: Array, axis: int = 0, validate_indices: bool = False) -> Array:
    _check(indices, x.shape[axis])
    result = np.take_along_axis(x, indices, axis)
    if result.shape != indices.shape:
        raise ValueError(f"indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    return result


@operation()
def gather_nd(x: Array, indices: Array, batch_dims: int = 0, validate_indices: bool = False) -> Array:
    if not batch_dims:
        return np.asarray(x[_coordinates(indices, x.shape)])
    _check_batch(x, indices, batch_dims)
    return np.stack([gather_nd(row, picks, batch_dims - 1) for row, picks in zip(x, indices, strict=True)])


@operation()
def scatter_nd(data: Array, indices: Array, updates: Array, mode: str = "add", validate_indices: bool = False) -> Array:
    places = _coordinates(indices, data.shape)
    expected = indices.shape[:-1] + data.shape[len(places) :]
    if updates.shape != expected:
        raise ValueError(f"updates must have the shape {list(expected)}, not {list(updates.shape)}")
    result = data.copy()
    if mode == "update":
        result[places] = updates
    elif mode in _SCATTERS:
        _SCATTERS[mode].at(result, places, updates)
    else:
        raise ValueError(f"there is no mode {mode!r}")
    return result


@operation()
def slice_by_index(
    x: Array,
    begin: Array,
    end: Array,
    stride: Ints | None = None,
    begin_mask: Ints | None = None,
    end_mask: Ints | None = None,
    squeeze_mask: Ints | None = None,
) -> Array:
    unset = (False,) * x.ndim
    index: list[int | slice] = []
    for start, stop, step, from_start, to_end, single in zip(
        begin.tolist(),
        end.tolist(),
        stride or (1,) * x.ndim,
        begin_mask or unset,
        end_mask or unset,
        squeeze_mask or unset,
        strict=True,
    ):
        if single:
            index.append(0 if from_start else start)
        else:
            index.append(slice(None if from_start else start, None if to_end else stop, step))
    if len(index) != x.ndim:
        raise ValueError(f"begin has {len(index)} entries for a tensor of rank {x.ndim}")
    return x[tuple(index)]


@operation()
def slice_by_size(x: Array, begin: Array, size: Array) -> Array:
    index = []
    for start, count, length in zip(begin.tolist(), size.tolist(), x.shape, strict=True):
        first = start + length if start < 0 else start
        stop = length if count == -1 else first + count
        if not 0 <= first <= stop <= length:
            raise IndexError(f"{count} elements from {start} do not fit a length of {length}")
        index.append(slice(first, stop))
    return x[tuple(index)]
