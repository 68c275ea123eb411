"""Formats applied to a matrix: the blocks and bytes that each takes, and how `auto` spends a budget on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vpack.types import Format

# With this many weights for each entry, a float32 palette adds at most 1/16 bit to a weight.
_WEIGHTS_PER_FLOAT_ENTRY = 512
_FOR_ANY_SHAPE = "pal3 pal4 pal6 int4-channel int8-channel int8-b32 fp32"
_FOR_LINEAR = "pal3-r2 pal3-channel pal4-r8 pal4-r2 pal4-channel pal4-c1 pal6-r32 pal6-r8 pal6-r4 pal6-r2 pal6-c4"
# An embedding's columns differ far more than its rows, and are long enough to pay for several palettes each.
_FOR_EMBEDDINGS = "pal3-c1 pal3-r512-c1 pal4-c1 pal4-r2048-c1 pal4-r512-c1 pal6-c1 pal6-r4096-c1"
_BUDGET_STEPS, _CURVE_POINTS = 1 << 15, 24


@dataclass(frozen=True)
class CurvePoint:
    """A package size that `auto` could reach, with the loss that it estimates there."""

    bytes: int
    estimated_kl: float
    chosen: bool = False


class FormatOption(NamedTuple):
    format: Format
    bytes: int
    loss: float
    """The estimated KL divergence that it adds, in nats per token."""


def fitted(stored: Format, shape: tuple[int, ...]) -> Format:
    """Grow the format's block until it divides the matrix, so that it never takes more bytes than was asked."""

    def grown(block: int | None, size: int) -> int | None:
        if block is None or size % block == 0:
            return block
        return next((larger for larger in range(block, size) if size % larger == 0), None)

    return replace(stored, rows=grown(stored.rows, shape[0]), columns=grown(stored.columns, shape[1]))


def block_counts(stored: Format, shape: tuple[int, ...]) -> tuple[int, int]:
    """Count the blocks down and across the matrix."""
    return shape[0] // (stored.rows or shape[0]), shape[1] // (stored.columns or shape[1])


def has_float_palettes(stored: Format, shape: tuple[int, ...]) -> bool:
    """Tell whether the palettes are float32. Those of small blocks are int8 with a scale."""
    down, across = block_counts(stored, shape)
    size = shape[0] * shape[1] // (down * across)
    return stored.kind == "pal" and (down * across == 1 or size >= _WEIGHTS_PER_FLOAT_ENTRY << stored.bits)


def stored_bytes(stored: Format, shape: tuple[int, ...]) -> int:
    """Predict `Encoded.nbytes`, without quantizing anything."""
    down, across = block_counts(stored, shape)
    if stored.kind == "pal":
        per_block = 4 << stored.bits if has_float_palettes(stored, shape) else 4 + (1 << stored.bits)
    else:
        per_block = 4 if stored.kind == "int" else 0
    return -(-shape[0] * shape[1] * stored.bits // 8) + down * across * per_block


def candidates(shape: tuple[int, ...], holds: Callable[[Format], bool] | None = None) -> list[Format]:
    """List the formats that `auto` may choose for a matrix, smallest first. `holds` is `Backend.holds`."""
    names = f"{_FOR_ANY_SHAPE} {_FOR_EMBEDDINGS if shape[0] >= 8 * shape[1] else _FOR_LINEAR}".split()
    formats = dict.fromkeys(fitted(Format.parse(name), shape) for name in names)
    return sorted(filter(holds, formats), key=lambda stored: stored_bytes(stored, shape))


def allocate(options: Mapping[str, Sequence[FormatOption]], budget: int) -> dict[str, FormatOption]:
    """Choose one option for each tensor, for the least total loss within the budget. Each list has its smallest first.

    A knapsack, solved exactly for sizes rounded up to 1/32768 of the bytes that there are to spend.
    """
    spare = min(
        budget - sum(choices[0].bytes for choices in options.values()),
        2 * sum(choices[-1].bytes for choices in options.values()),
    )
    unit = max(1, -(-spare // _BUDGET_STEPS))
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
    options: Mapping[str, Sequence[FormatOption]], chosen: Mapping[str, FormatOption], overhead: int
) -> tuple[CurvePoint, ...]:
    """Estimate the loss at package sizes from the smallest up to all INT8, including the chosen size."""

    def point(choice: Mapping[str, FormatOption]) -> CurvePoint:
        size, loss = (sum(part) for part in zip(*((c.bytes, c.loss) for c in choice.values()), strict=True))
        return CurvePoint(overhead + size, loss, choice is chosen)

    low = sum(choices[0].bytes for choices in options.values())
    high = sum(max((c.bytes for c in cs if c.format.kind != "fp"), default=cs[0].bytes) for cs in options.values())
    points = [point(allocate(options, int(size))) for size in np.linspace(low, max(low, high), _CURVE_POINTS)]
    by_size = {each.bytes: each for each in (*points, point(chosen))}
    return tuple(by_size[size] for size in sorted(by_size))
