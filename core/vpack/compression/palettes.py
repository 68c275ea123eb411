"""K-means in one dimension for many palettes at once, on histograms.

Entries are whole numbers from -qmax to qmax, and a histogram has two bins to the unit. The point halfway between
two entries is then always the edge of a bin, so a bin has one nearest entry, and rounding is a table look-up.
"""

import numpy as np

from vpack.types import Array

_ITERATIONS = 12


def bin_count(qmax: int) -> int:
    return 4 * qmax


def to_bins(values: Array, qmax: int) -> Array:
    """Find the histogram bin of each scaled value. Those beyond ±qmax go to the outermost bins."""
    bins: Array = np.minimum(np.maximum(values * 2 + 2 * qmax, 0), bin_count(qmax) - 1).astype(np.intp)
    return bins


def code_tables(palettes: Array, qmax: int) -> Array:
    """Map each bin to its nearest entry: ascending palettes [P, size] give indices [P, bins]."""
    indices = np.broadcast_to(np.arange(palettes.shape[1], dtype=np.uint8), palettes.shape)
    return np.repeat(indices.reshape(-1), np.diff(_edges(palettes, qmax)).reshape(-1)).reshape(len(palettes), -1)


def fit_palettes(mass: Array, size: int) -> tuple[Array, Array]:
    """Run Lloyd's algorithm on histograms [P, bins]. Return ascending palettes [P, size] and squared errors [P]."""
    qmax = mass.shape[1] // 4
    centres = _centres(qmax)
    sums = [_prefix_sums(part) for part in (mass, mass * centres)]
    palettes = _initial_palettes(mass, size)
    for iteration in range(_ITERATIONS + 1):
        edges = _edges(palettes, qmax)
        cells, moments = (np.diff(np.take_along_axis(part, edges, axis=1)) for part in sums)
        if iteration < _ITERATIONS:
            means = np.divide(moments, cells, out=palettes.astype(np.float64), where=cells > 1e-12 * sums[0][:, -1:])
            palettes = np.sort(np.rint(means).clip(-qmax, qmax).astype(np.intp))
    squares = (mass * (centres * centres)).sum(axis=1)
    return palettes, np.maximum(squares + (palettes * (palettes * cells - 2 * moments)).sum(axis=1), 0)


def blurred(mass: Array, width: float) -> Array:
    """Smooth histograms [P, bins] with a box filter that reaches `width` of their standard deviations each way."""
    bins, centres = mass.shape[1], _centres(mass.shape[1] // 4)
    total = np.maximum(mass.sum(axis=1), 1e-300)
    variance = (mass * (centres * centres)).sum(axis=1) / total - ((mass * centres).sum(axis=1) / total) ** 2
    reach = np.rint(width * np.sqrt(np.maximum(variance, 0))).astype(np.intp)[:, None]
    running, at = _prefix_sums(mass), np.arange(bins)
    low, high = (np.take_along_axis(running, end.clip(0, bins), axis=1) for end in (at - reach, at + reach + 1))
    spread: Array = np.maximum(high - low, 0) / (2 * reach + 1)
    return spread


def _initial_palettes(mass: Array, size: int) -> Array:
    # The optimal density of entries is about the cube root of the histogram; from other starts, Lloyd's algorithm takes
    # thousands of iterations. The power here is 1/4 + 1/16 + 1/64, as square roots round alike on every CPU.
    root, density = mass, np.ones(mass.shape)
    for _ in range(3):
        root = np.sqrt(np.sqrt(root))
        density *= root
    density += 1e-100
    for _ in range(3):  # entries are integers, so cap the density at one entry for every two bins
        density = np.minimum(density, _prefix_sums(density)[:, -1:] / (2 * size))
    share = _prefix_sums(density)[:, 1:]
    share = share / share[:, -1:]
    row = np.arange(len(mass))[:, None]
    bins = np.searchsorted((share + row).reshape(-1), (np.arange(size) + 0.5) / size + row) - row * mass.shape[1]
    palettes: Array = np.rint(_centres(mass.shape[1] // 4)[bins]).astype(np.intp)
    return palettes


def _edges(palettes: Array, qmax: int) -> Array:
    """Return the first bin of each entry, then the number of bins: [P, size + 1]."""
    edges = np.zeros((len(palettes), palettes.shape[1] + 1), np.intp)
    edges[:, 1:-1], edges[:, -1] = palettes[:, 1:] + palettes[:, :-1] + 2 * qmax, bin_count(qmax)
    return edges


def _centres(qmax: int) -> Array:
    return (np.arange(bin_count(qmax)) + 0.5) / 2 - qmax


def _prefix_sums(mass: Array) -> Array:
    running = np.zeros((len(mass), mass.shape[1] + 1))
    np.cumsum(mass, axis=1, out=running[:, 1:])
    return running
