"""Operations that decode a compressed weight, once, when a function is loaded."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from vpack.backends.coreml.interpreter.kernels import Ints, operation
from vpack.backends.coreml.interpreter.ops.blas import aligned_empty
from vpack.types import Array

_MAX_VECTOR = 32
_CHUNK = 1 << 16  # indices looked up at a time, as NumPy first widens them to 64 bits


def _in_blocks(shape: Ints, counts: Ints) -> tuple[list[int], list[int]]:
    """Return `shape` with each axis split into (block, element), and the shape of one value for each block."""
    if len(shape) != len(counts) or any(not n or size % n for size, n in zip(shape, counts, strict=True)):
        raise ValueError(f"the shape {list(shape)} does not divide into {list(counts)} blocks")
    split = [length for size, n in zip(shape, counts, strict=True) for length in (n, size // n)]
    return split, [length for n in counts for length in (n, 1)]


@operation()
def constexpr_blockwise_shift_scale(data: Array, scale: Array, offset: Array | None = None) -> Array:
    split, per_block = _in_blocks(data.shape, scale.shape)
    if offset is not None and offset.shape != scale.shape:
        raise ValueError(f"offset has the shape {list(offset.shape)}, but scale has {list(scale.shape)}")
    result = aligned_empty(split, scale.dtype)
    result[...] = data.reshape(split)
    if offset is not None:
        result -= offset.astype(scale.dtype).reshape(per_block)
    result *= scale.reshape(per_block)
    return result.reshape(data.shape)


@operation()
def constexpr_affine_dequantize(quantized_data: Array, zero_point: Array, scale: Array, axis: int) -> Array:
    """How integer weights were stored before iOS 18."""
    along = [1] * quantized_data.ndim
    along[axis] = -1
    scale, zero_point = np.broadcast_arrays(scale.reshape(along), zero_point.reshape(along))
    return constexpr_blockwise_shift_scale(quantized_data, scale, zero_point)


@operation()
def constexpr_lut_to_dense(indices: Array, lut: Array, vector_axis: int | None = None) -> Array:
    *counts, entries, width = lut.shape
    split, per_block = _in_blocks(indices.shape, tuple(counts))
    if indices.dtype != np.uint8:
        raise ValueError(f"indices must be unsigned and of at most 8 bits, not {indices.dtype}")
    if (top := indices.max()) >= entries:
        raise IndexError(f"index {top} is outside a palette of {entries}")
    if width > _MAX_VECTOR:
        raise ValueError(f"a palette has vectors of {width}; the limit is {_MAX_VECTOR}")
    starts = np.arange(0, math.prod(counts) * entries, entries, dtype=np.int32).reshape(per_block)
    places = indices if starts.size == 1 else indices.reshape(split) + starts
    places, table = places.reshape(-1), lut.reshape(-1, width)
    values = aligned_empty((indices.size, width), lut.dtype)
    for start in range(0, indices.size, _CHUNK):
        table.take(places[start : start + _CHUNK], 0, values[start : start + _CHUNK], "clip")
    if width == 1:
        return values.reshape(indices.shape)
    if vector_axis is None:
        raise ValueError("a palette of vectors needs a vector_axis")
    axis = normalize_axis_index(vector_axis, indices.ndim)
    vectors = np.moveaxis(values.reshape(*indices.shape, width), -1, axis + 1)
    return vectors.reshape(*indices.shape[:axis], -1, *indices.shape[axis + 1 :])
