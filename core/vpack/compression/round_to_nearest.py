"""Round-to-nearest quantization, which needs no calibration.

Only correctly rounded operations in a fixed order are used, so any processor gives the same bytes.
"""

import numpy as np

from vpack.compression.grid import Rounder, divisors, fit_grid, slices
from vpack.types import Array, Encoded, Format


def round_to_nearest(weight: Array, stored: Format) -> Encoded:
    if stored.kind == "int":
        return _symmetric(weight, stored)
    grid, codes = fit_grid(weight, stored), np.empty(weight.shape, np.uint8)
    rows, columns = map(np.arange, weight.shape)
    for part in slices(len(rows), max(1, len(columns) // 8)):  # long runs, as each builds its own tables
        codes[part] = Rounder(grid, rows[part]).codes(weight[part].T, columns).T
    return grid.encode(codes)


def _symmetric(weight: Array, stored: Format) -> Encoded:
    """Quantize as coremltools' `linear_symmetric` does: each block's largest magnitude gets the largest code."""
    blocks, qmax = weight.reshape(-1, stored.columns or weight.shape[1]), (1 << (stored.bits - 1)) - 1
    codes, scales = np.empty(blocks.shape, np.int8), np.empty(len(blocks), np.float32)
    for part in slices(*blocks.shape):
        scales[part] = _peaks(blocks[part]) / np.float32(qmax)
        values = blocks[part] / divisors(scales[part])[:, None]
        codes[part] = np.rint(values, out=values).clip(-qmax, qmax, out=values)
    return Encoded(codes.reshape(weight.shape), stored.bits, scales.reshape(len(weight), -1))


def _peaks(blocks: Array) -> Array:
    # Non-negative floats sort as their bits do, and NumPy's maximum over short runs is far faster for integers.
    magnitudes = np.abs(blocks).view(np.int32).reshape(-1)
    return np.maximum.reduceat(magnitudes, np.arange(0, blocks.size, blocks.shape[1])).view(np.float32)
