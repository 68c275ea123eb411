"""Plain rounding: each weight goes to the nearest value of its format.

Only correctly rounded operations in a fixed order are used, so any processor gives the same bytes.
"""

import numpy as np

from vpack.compression.layout import scale_shape
from vpack.compression.palettes import fit_palette, nearest
from vpack.contracts.arrays import Array
from vpack.contracts.encoded import Encoded
from vpack.contracts.recipe import Format

# Few enough weights at a time to stay in the processor's cache from the first pass to the last.
_SLICE = 1 << 16


def round_plainly(weight: Array, stored: Format) -> Encoded:
    shape = scale_shape(stored, weight.shape)
    if shape is None:
        palette = fit_palette(weight, 2**stored.bits)
        return Encoded(nearest(palette, weight), stored.bits, palette=palette[None, None])
    blocks = weight.reshape(shape[0] * shape[1], -1)
    if stored.kind == "int":
        codes, scales = _symmetric(blocks, 2 ** (stored.bits - 1) - 1)
        return Encoded(codes.reshape(weight.shape), stored.bits, scales.reshape(shape))
    scales = _peaks(blocks)
    values = _divided(blocks, scales)
    palette = fit_palette(values, 2**stored.bits)
    codes = nearest(palette, values).reshape(weight.shape)
    return Encoded(codes, stored.bits, scales.reshape(shape), palette=palette[None, None])


def _symmetric(blocks: Array, top: int) -> tuple[Array, Array]:
    """Codes from -top to top and a scale for each block: the values of coremltools' `linear_symmetric`."""
    codes, scales = np.empty(blocks.shape, np.int8), np.empty(len(blocks), np.float32)
    step = max(1, _SLICE // blocks.shape[1])
    for start in range(0, len(blocks), step):
        part = slice(start, start + step)
        scales[part] = _peaks(blocks[part]) / np.float32(top)
        values = _divided(blocks[part], scales[part])
        codes[part] = np.rint(values, out=values).clip(-top, top, out=values)
    return codes, scales


def _peaks(blocks: Array) -> Array:
    # Magnitudes order as their bits do, and NumPy finds the largest of a short run far faster among integers.
    magnitudes = np.abs(blocks).view(np.int32).reshape(-1)
    return np.maximum.reduceat(magnitudes, np.arange(0, blocks.size, blocks.shape[1])).view(np.float32)


def _divided(blocks: Array, scales: Array) -> Array:
    return blocks / np.where(scales > 0, scales, np.float32(1))[:, None]
