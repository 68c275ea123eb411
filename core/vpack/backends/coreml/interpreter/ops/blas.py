"""Multiplying a few rows by a large weight, in the form that NumPy's BLAS does fastest.

A general product first repacks the whole weight, which for a few rows costs more than the arithmetic. On
processors with AVX-512, OpenBLAS has kernels for small matrices that read their operands in place, so a
product is cut into tiles of the weight that are just small enough for them.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from vpack.types import Array

_CACHE_LINE = 64
_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
# OpenBLAS's own limits for those kernels: the multiply-adds of a product, and the size of its result.
_TILE_WORK = 1_000_000
_TILE_RESULT = 1200
_TILE_STEP = 4  # the kernels work on four rows of the weight at a time
_MAX_TILE = 64
_SMALL_WEIGHT = 1 << 14  # under this many elements, preparing costs more than it saves
_TILED_ROWS = 150  # past this, on one thread, repacking pays for itself
_FEW_ROWS = 48
_BLOCK = 2048  # rows of the weight


def aligned_empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Allocate an array that starts on a cache line, so that no 64-byte load spans two lines."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE)


@cache
def _tiling_blas() -> Any:
    """Return NumPy's OpenBLAS if it has the kernels for small matrices, else None."""
    libraries = ThreadpoolController().select(internal_api="openblas").lib_controllers
    ours = [library for library in libraries if "numpy" in library.filepath] or libraries
    return next((library for library in ours if library.architecture in _SMALL_KERNELS), None)


def project(rows: Array, weight: Array) -> Array:
    """Compute `rows @ weight.T` for rows [N, in] and a weight [out, in], as a new contiguous array."""
    count, width = rows.shape
    if count < 2 or weight.size < _SMALL_WEIGHT or not rows.dtype == weight.dtype == np.float32:
        return rows @ weight.T
    tile = min(_MAX_TILE, _TILE_RESULT // count, _TILE_WORK // (count * width)) // _TILE_STEP * _TILE_STEP
    blas = _tiling_blas()
    # Tiles run on one thread, so the more threads there are, the sooner a general product wins.
    if tile and blas and count * blas.num_threads**2 <= _TILED_ROWS:
        return project_in_tiles(rows, weight, tile)
    if count <= _FEW_ROWS:
        return _project_transposed(rows, weight)
    return rows @ weight.T


def _project_transposed(rows: Array, weight: Array) -> Array:
    """Put the weight on the left, where it repacks faster. Transposing back in blocks avoids a second whole result."""
    result = np.empty((len(rows), len(weight)), rows.dtype)
    for start in range(0, len(weight), _BLOCK):
        result[:, start : start + _BLOCK] = (weight[start : start + _BLOCK] @ rows.T).T
    return result


def project_in_tiles(rows: Array, weight: Array, tile: int) -> Array:
    """Compute `rows @ weight.T`, for `tile` rows of the weight at a time."""
    count, width = rows.shape
    aligned = aligned_empty(rows.shape, rows.dtype)
    aligned[...] = rows
    result = aligned_empty((count, len(weight)), rows.dtype)
    tiles = len(weight) // tile
    whole = tiles * tile
    columns = result[:, :whole].reshape(count, tiles, tile).swapaxes(0, 1)
    np.matmul(aligned, weight[:whole].reshape(tiles, tile, width).mT, out=columns)
    if whole < len(weight):
        np.matmul(aligned, weight[whole:].T, out=result[:, whole:])
    return result
