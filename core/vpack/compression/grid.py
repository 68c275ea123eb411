"""Quantization grids: fit the values that a matrix's weights may take, and round onto them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vpack.compression.formats import block_counts, has_float_palettes
from vpack.compression.palettes import bin_count, blurred, code_tables, fit_palettes, to_bins
from vpack.types import Array, Encoded, Format

_INT8_QMAX, _FLOAT_QMAX = 127, 2047
# The clipping thresholds to try, as shares of a block's largest magnitude.
_CLIPPINGS = np.linspace(1, 0.45, 12, dtype=np.float32)
# Elements processed at a time, few enough to stay in the CPU cache.
_SLICE = 1 << 17
# GPTQ moves each weight before rounding it, so a palette fitted to the exact weights would overfit. The histogram is
# blurred by this many standard deviations, divided by the number of entries: about two quantization steps.
_BLUR = 8.0


class Importance(NamedTuple):
    """An error e in weight [i, j] costs rows[i] × columns[j] × e²."""

    rows: Array
    columns: Array


@dataclass(frozen=True)
class Grid:
    """A quantized weight is its block's scale (`units`) times one of the block's levels."""

    format: Format
    shape: tuple[int, ...]
    units: Array
    """float32 [row blocks, column blocks]."""
    levels: Array
    """Ascending whole numbers within ±qmax: [row blocks, column blocks, count], or [count] for integer formats."""
    qmax: int
    loss: float
    """The expected cost of rounding onto it."""

    def encode(self, codes: Array) -> Encoded:
        """Turn a matrix of indices into the levels into its stored form."""
        bits = self.format.bits
        if self.format.kind == "int":
            return Encoded(self.levels.astype(np.int8)[codes], bits, self.units)
        if has_float_palettes(self.format, self.shape):
            return Encoded(codes, bits, palette=self.levels.astype(np.float32) * self.units[..., None])
        return Encoded(codes, bits, self.units, palette=self.levels.astype(np.int8))


class Rounder:
    """Rounds some rows of a matrix onto its grid. Values are laid out [columns, rows], or [rows] for one column."""

    def __init__(self, grid: Grid, rows: Array) -> None:
        down, across = grid.units.shape
        used, which = np.unique(rows // (grid.shape[0] // down), return_inverse=True)
        self._qmax, self._width = grid.qmax, grid.shape[1] // across
        self._units = np.ascontiguousarray(grid.units[used][which].T)
        self._divisors = divisors(self._units)
        if grid.levels.ndim == 1:
            levels, palette = grid.levels[None], np.zeros(self._units.shape, np.intp)
        else:
            levels = grid.levels[used].reshape(-1, grid.levels.shape[2])
            palette = which * across + np.arange(across)[:, None]
        self._table, self._table_starts = code_tables(levels, grid.qmax).reshape(-1), palette * bin_count(grid.qmax)
        self._levels, self._level_starts = levels.astype(np.float32).reshape(-1), palette * levels.shape[1]

    def codes(self, values: Array, columns: Array | int) -> Array:
        block = columns // self._width
        codes: Array = self._table[to_bins(values / self._divisors[block], self._qmax) + self._table_starts[block]]
        return codes

    def values(self, codes: Array, columns: Array | int) -> Array:
        block = columns // self._width
        values: Array = self._levels[codes + self._level_starts[block]] * self._units[block]
        return values


def fit_grid(weight: Array, stored: Format, importance: Importance | None = None) -> Grid:
    """Fit the grid with the least weighted squared error. Without `importance`, every weight counts alike."""
    rows, columns = importance or (np.ones(size, np.float32) for size in weight.shape)
    down, across = block_counts(stored, weight.shape)
    blocks = weight.reshape(down, -1, across, weight.shape[1] // across)
    by_block = Importance(rows.reshape(down, -1, 1, 1), columns.reshape(1, 1, across, -1))
    peaks = np.maximum(blocks.max(axis=(1, 3)), -blocks.min(axis=(1, 3)))
    if stored.kind == "int":
        half = 1 << (stored.bits - 1)
        units, loss = _search_scales(blocks, peaks / np.float32(half - 1), half, by_block)
        return Grid(stored, weight.shape, units, np.arange(-half, half), half, loss)
    qmax = _FLOAT_QMAX if has_float_palettes(stored, weight.shape) else _INT8_QMAX
    units = peaks / np.float32(qmax)
    levels, loss = np.empty((down, across, 1 << stored.bits), np.int16), 0.0
    for band in slices(down, across * bin_count(qmax)):
        mass = _histograms(blocks[band], units[band], qmax, by_block._replace(rows=by_block.rows[band]))
        if importance:
            mass = blurred(mass, _BLUR / (1 << stored.bits))
        palettes, errors = fit_palettes(mass, 1 << stored.bits)
        levels[band] = palettes.reshape(-1, *levels.shape[1:])
        loss += float((errors * units[band].reshape(-1).astype(np.float64) ** 2).sum())
    return Grid(stored, weight.shape, units, levels, qmax, loss)


def slices(count: int, size: int) -> Iterator[slice]:
    """Cut `count` items of `size` numbers each into runs that fit the CPU cache."""
    step = max(1, _SLICE // size)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def divisors(units: Array) -> Array:
    return np.where(units > 0, units, np.float32(1))


def _histograms(blocks: Array, units: Array, qmax: int, importance: Importance) -> Array:
    down, height, across, width = blocks.shape
    starts = np.arange(down * across).reshape(down, 1, across, 1) * bin_count(qmax)
    mass = np.zeros(down * across * bin_count(qmax))
    for part in slices(height, max(1, down * across * width * _SLICE // max(mass.size, _SLICE))):
        bins = to_bins(blocks[:, part] / divisors(units)[:, None, :, None], qmax) + starts
        mass += np.bincount(bins.reshape(-1), (importance.rows[:, part] * importance.columns).reshape(-1), mass.size)
    return mass.reshape(down * across, -1)


def _search_scales(blocks: Array, widest: Array, half: int, importance: Importance) -> tuple[Array, float]:
    """Find each one-row block's scale with the least error: a finer step can be worth clipping a few weights."""
    scales, loss = np.empty_like(widest), 0.0
    for part in slices(len(blocks), blocks[0].size):
        values, costs = blocks[part, 0] / divisors(widest[part])[..., None], []
        for clipping in _CLIPPINGS:
            error = np.rint(values / clipping).clip(-half, half - 1) * clipping - values
            costs.append(np.einsum("rbw,bw->rb", error * error, importance.columns[0, 0]))
        scales[part] = widest[part] * _CLIPPINGS[np.argmin(costs, axis=0)]
        loss += float((np.min(costs, axis=0) * widest[part] ** 2 * importance.rows[part, 0, 0]).sum(dtype=np.float64))
    return scales, loss
