"""Where a chart's marks go, in percent of its width and height: the plot stretches, and its labels do not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vpack.errors import size_text
from vpack.release.page.figures import Json, number

_LEAST_KL = 1e-8
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Tick(NamedTuple):
    at: float
    label: str


class Point(NamedTuple):
    x: float
    y: float
    label: str
    chosen: bool = False


@dataclass(frozen=True)
class Histogram:
    bars: list[Point]
    width: float
    across: list[Tick]
    up: list[Tick]
    mean: float
    interval: list[float]


@dataclass(frozen=True)
class Curve:
    points: list[Point]
    across: list[Tick]
    up: list[Tick]
    measured: Point | None


@dataclass(frozen=True)
class _Decades:
    """A logarithmic axis from one power of ten to another."""

    low: int
    high: int

    @classmethod
    def around(cls, values: Sequence[float]) -> "_Decades":
        powers = [round(math.log10(max(value, _LEAST_KL)), 9) for value in values]
        return cls(low := math.floor(min(powers)), max(math.ceil(max(powers)), low + 1))

    def at(self, value: float) -> float:
        return round(100 * (math.log10(max(value, _LEAST_KL)) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[Tick]:
        return [Tick(self.at(10.0**n), f"10{str(n).translate(_RAISED)}") for n in range(self.low, self.high + 1)]


def histogram(quality: Json) -> Histogram:
    edges, counts = quality["kl_histogram"]["edges"], quality["kl_histogram"]["counts"]
    bins = [(low, high, count) for low, high, count in zip(edges, edges[1:], counts, strict=False) if count]
    interval = quality["mean_kl_interval"] or []
    axis = _Decades.around([bins[0][0], bins[-1][1], quality["mean_kl"], *interval])
    step = _round_step(max(counts))
    top = step * math.ceil(max(counts) / step)
    return Histogram(
        bars=[
            Point(axis.at(low), round(100 * count / top, 2), f"{count:,} tokens, {number(low)} to {number(high)} nats")
            for low, high, count in bins
        ],
        width=axis.at(bins[0][1]) - axis.at(bins[0][0]),
        across=axis.ticks(),
        up=[Tick(100 * count / top, f"{count:,}") for count in range(0, top + 1, step)],
        mean=axis.at(quality["mean_kl"]),
        interval=[axis.at(bound) for bound in interval],
    )


def curve(points: Sequence[Json], measured_kl: float | None) -> Curve:
    sizes = [point["bytes"] for point in points]
    step = _round_step(max(sizes) - min(sizes))
    low = min(sizes) // step * step
    span = step * max(1, math.ceil((max(sizes) - low) / step))
    axis = _Decades.around([point["estimated_kl"] for point in points] + ([measured_kl] if measured_kl else []))

    def placed(point: Json, kl: float, kind: str) -> Point:
        label = f"{size_text(point['bytes'])}: {kind} KL {number(kl)}"
        return Point(round(100 * (point["bytes"] - low) / span, 2), axis.at(kl), label, point["chosen"])

    chosen = next((point for point in points if point["chosen"]), None)
    return Curve(
        points=[placed(point, point["estimated_kl"], "estimated") for point in points],
        across=[Tick(100 * offset / span, f"{(low + offset) / 1e6:g}") for offset in range(0, span + 1, step)],
        up=axis.ticks(),
        measured=placed(chosen, measured_kl, "measured") if chosen and measured_kl else None,
    )


def _round_step(span: int) -> int:
    """1, 2 or 5 times a power of ten, of which at most five cover the span."""
    unit: int = 10 ** max(0, len(str(span)) - 2)
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if 5 * unit * factor >= span)
