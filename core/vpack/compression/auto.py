"""`auto`: the formats worth trying for a matrix, and the choice among them that best spends a budget."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vpack.compression.job import CurvePoint
from vpack.compression.layout import fitted, stored_bytes
from vpack.contracts.recipe import Format

_ANY = "pal3 pal4 pal6 int4-channel int8-channel int8-b32 fp32"
_LINEAR = "pal3-r2 pal3-channel pal4-r8 pal4-r2 pal4-channel pal4-c1 pal6-r32 pal6-r8 pal6-r4 pal6-r2 pal6-c4"
# An embedding's columns differ far more than its rows, and are long enough to pay for several palettes each.
_TALL = "pal3-c1 pal3-r512-c1 pal4-c1 pal4-r2048-c1 pal4-r512-c1 pal6-c1 pal6-r4096-c1"
_STEPS, _CURVE_POINTS = 1 << 15, 24


class Option(NamedTuple):
    format: Format
    bytes: int
    loss: float
    """The estimated KL divergence that it adds, in nats a token."""


def candidates(shape: tuple[int, ...]) -> list[Format]:
    """The smallest comes first."""
    names = f"{_ANY} {_TALL if shape[0] >= 8 * shape[1] else _LINEAR}".split()
    formats = dict.fromkeys(fitted(Format.parse(name), shape) for name in names)
    return sorted(formats, key=lambda stored: stored_bytes(stored, shape))


def allocate(options: Mapping[str, Sequence[Option]], budget: int) -> dict[str, Option]:
    """One option for each tensor, with the least total loss within the budget. Each list has its smallest first.

    A knapsack, solved exactly for sizes rounded up to 1/32768 of the bytes that there are to spend.
    """
    spare = min(
        budget - sum(choices[0].bytes for choices in options.values()),
        2 * sum(choices[-1].bytes for choices in options.values()),
    )
    unit = max(1, -(-spare // _STEPS))
    costs = {name: [-((choices[0].bytes - c.bytes) // unit) for c in choices] for name, choices in options.items()}
    least, picks = np.zeros(spare // unit + 1), {}  # the least loss so far, for each amount spent at most
    for name, choices in options.items():
        losses = np.full((len(choices), len(least)), np.inf)
        for row, cost, choice in zip(losses, costs[name], choices, strict=True):
            row[cost:] = least[: max(0, len(least) - cost)] + choice.loss
        least, picks[name] = losses.min(axis=0), losses.argmin(axis=0).astype(np.uint8)
    chosen, left = {}, len(least) - 1
    for name in reversed(picks):
        chosen[name] = options[name][picks[name][left]]
        left -= costs[name][picks[name][left]]
    return {name: chosen[name] for name in options}


def curve(
    options: Mapping[str, Sequence[Option]], chosen: Mapping[str, Option], overhead: int
) -> tuple[CurvePoint, ...]:
    """Package sizes from the smallest up to all INT8, with the chosen one among them."""

    def point(choice: Mapping[str, Option]) -> CurvePoint:
        size, loss = (sum(part) for part in zip(*((c.bytes, c.loss) for c in choice.values()), strict=True))
        return CurvePoint(overhead + size, loss, choice is chosen)

    low = sum(choices[0].bytes for choices in options.values())
    high = sum(max((c.bytes for c in cs if c.format.kind != "fp"), default=cs[0].bytes) for cs in options.values())
    points = [point(allocate(options, int(size))) for size in np.linspace(low, max(low, high), _CURVE_POINTS)]
    by_size = {each.bytes: each for each in (*points, point(chosen))}
    return tuple(by_size[size] for size in sorted(by_size))
