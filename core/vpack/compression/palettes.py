"""Scalar palettes: k-means in one dimension, on a histogram so that its cost does not grow with the matrix."""

import numpy as np

from vpack.contracts.arrays import Array

_BINS = 1 << 13
_ITERATIONS = 40


def fit_palette(values: Array, size: int, importance: Array | None = None) -> Array:
    """`size` ascending float32 entries with a low squared error on the values, each counted by its importance."""
    values = values.reshape(-1)
    low, high = float(values.min()), float(values.max())
    if high - low < 1e-30:
        return np.full(size, low, np.float32)
    bins = ((values - np.float32(low)) * np.float32((_BINS - 1) / (high - low)) + np.float32(0.5)).astype(np.intp)
    mass = np.bincount(bins, None if importance is None else importance.reshape(-1), _BINS).astype(np.float64)
    centres = low + np.arange(_BINS) * ((high - low) / (_BINS - 1))
    # The best entries are about as dense as the cube root of the mass. Lloyd's steps alone would take
    # thousands of rounds to get there. Square roots are exact everywhere, so the power is 3/8 instead.
    root = np.sqrt(np.sqrt(mass))
    density = np.cumsum(root * np.sqrt(root))
    palette = centres[np.searchsorted(density, (np.arange(size) + 0.5) * (density[-1] / size))]
    masses, moments = (np.concatenate([[0.0], np.cumsum(part)]) for part in (mass, mass * centres))
    for _ in range(_ITERATIONS):
        edges = np.concatenate([[0], np.searchsorted(centres, (palette[1:] + palette[:-1]) / 2), [_BINS]])
        cell = np.diff(masses[edges])
        palette = np.sort(np.divide(np.diff(moments[edges]), cell, out=palette, where=cell > 1e-12 * masses[-1]))
    return palette.astype(np.float32)


def nearest(palette: Array, values: Array) -> Array:
    """For each value, the index of the nearest entry of an ascending palette."""
    codes = np.zeros(values.shape, np.uint8)
    for boundary in (palette[1:] + palette[:-1]) / 2:
        codes += values > boundary
    return codes
