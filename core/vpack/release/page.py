"""report.html: one self-contained page with no script. Its tables and charts are worked out from report.json.

A chart's marks are placed in percent of its width and height: the plot stretches, and its labels do not.
"""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import jinja2

from vpack.backends import MODEL_SUFFIXES
from vpack.io.folders import LEXICON_TABLE
from vpack.io.text import json_text
from vpack.messages import (
    FOOTPRINT_PARTS,
    RUNTIMES,
    call_text,
    number_text,
    passed_text,
    printable,
    shortened,
    size_text,
    work_text,
)

Json: TypeAlias = Mapping[str, Any]

_LAYER = re.compile(r"(.*?)\.(\d+)\.(.+)")
_MIN_KL = 1e-8
_UNTRIED = ("untried-operation", "scaled-palette")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Margin:
    used: float
    """The share of the limit that is used up: over 1 fails."""
    limit: str

    def __str__(self) -> str:
        return f"{self.used:.0%} of {self.limit}" if self.used < 2 else f"{number_text(self.used)} times {self.limit}"


@dataclass(frozen=True)
class CheckGroup:
    graph: str | None
    against: str | None
    checks: list[Json]
    """Those that failed come first, and then those closest to the tolerance."""
    failed: int


@dataclass(frozen=True)
class Part:
    """The tensors of one kind, such as `ffn.up`, across all layers."""

    name: str
    bytes: int
    bits: float
    formats: tuple[str, ...]


@dataclass(frozen=True)
class ErrorGrid:
    outside: dict[str, float]
    """The matrices that belong to no layer."""
    columns: list[str]
    layers: dict[int, dict[str, float]]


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
class _LogAxis:
    low: int
    high: int

    @classmethod
    def around(cls, values: Sequence[float]) -> _LogAxis:
        powers = [round(math.log10(max(value, _MIN_KL)), 9) for value in values]
        return cls(low := math.floor(min(powers)), max(math.ceil(max(powers)), low + 1))

    def at(self, value: float) -> float:
        return round(100 * (math.log10(max(value, _MIN_KL)) - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[Tick]:
        return [Tick(self.at(10.0**n), f"10{str(n).translate(_SUPERSCRIPTS)}") for n in range(self.low, self.high + 1)]


def render_report(report: Json) -> str:
    """Render what `Report.to_json` gives."""
    # Round-trip through JSON, so that a new report and one that was read back give the same page.
    document = json.loads(json_text(report, indent=None))
    gates = {gate["name"]: gate for gate in document["gates"]}
    page = _template().render(report=document, gates=gates)
    return "\n".join(map(printable, page.split("\n")))  # the escapes are plain text in HTML too


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vpack.release"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(size=size_text, number=number_text, percent=percent, shortened=shortened)
    environment.filters.update(work=work_text, call=call_text)
    helpers = (check_groups, error_grid, largest_package, margin, parts, histogram, curve, passed_text, device_warnings)
    environment.globals.update({helper.__name__: helper for helper in helpers})
    environment.globals.update(runtimes=RUNTIMES, parts_of_memory=FOOTPRINT_PARTS, lexicon_file=LEXICON_TABLE)
    return environment.get_template("report.html.jinja")


def percent(share: float, decimals: int = 1) -> str:
    return f"{share:.{decimals}%}"


def largest_package(sizes: Mapping[str, int]) -> int:
    return max((count for name, count in sizes.items() if name.endswith(MODEL_SUFFIXES)), default=0)


def device_warnings(lint: Json) -> list[str]:
    """Word the lint's findings that put a phone in doubt: its warnings, and operations that none is known to run."""
    packages = defaultdict[str, list[str]](list)
    for finding in lint.get("findings", ()):
        if finding["severity"] != "note" or finding["rule"] in _UNTRIED:
            packages[finding["message"]].append(finding["package"])
    return [f"{', '.join(names)}: {message}." for message, names in packages.items()]


def margin(gate: Json) -> Margin | None:
    """Find the limit that a gate came closest to, or None for a gate with no numeric limit."""
    margins = [Margin(gate["bytes"] / gate[key], "the budget") for key in ("max_size", "max_memory") if key in gate]
    for check in gate["checks"]:
        found = check["figures"]
        if "tolerance_used" in found:
            margins.append(Margin(found["tolerance_used"], "the tolerance"))
        elif "limit" in found:
            value, limit = found["value"], found["limit"]
            if check["case"] == "top1_agreement":
                value, limit = 1 - value, 1 - limit
            elif check["case"] == "perplexity_ratio" and limit > 1:
                value, limit = value - 1, limit - 1
            if limit > 0:
                margins.append(Margin(max(value, 0) / limit, f"the {check['case']} limit"))
    closest = max(margins, key=lambda each: each.used, default=None)
    # A margin under one limit would mislead if the gate failed for another cause.
    return closest if closest and (gate["passed"] or closest.used > 1) else None


def check_groups(checks: Sequence[Json]) -> list[CheckGroup]:
    grouped: dict[tuple[str | None, str | None], list[Json]] = defaultdict(list)
    for check in checks:
        grouped[check["graph"], check["against"]].append(check)
    for members in grouped.values():
        members.sort(key=lambda check: (not check["error"], -check["figures"].get("tolerance_used", 0)))
    groups = [CheckGroup(*key, each, sum(bool(check["error"]) for check in each)) for key, each in grouped.items()]
    return sorted(groups, key=lambda group: not group.failed)


def parts(tensors: Sequence[Json]) -> list[Part]:
    grouped: dict[str, list[Json]] = defaultdict(list)
    for tensor in tensors:
        if tensor["bytes"]:
            kind = _layer_and_part(tensor["name"])[1] if len(tensor["shape"]) > 1 else "norms and biases"
            grouped[kind].append(tensor)
    found = []
    for name, members in grouped.items():
        stored, weights = sum(each["bytes"] for each in members), sum(math.prod(each["shape"]) for each in members)
        found.append(Part(name, stored, 8 * stored / weights, tuple(sorted({each["format"] for each in members}))))
    return sorted(found, key=lambda part: -part.bytes)


def error_grid(errors: Mapping[str, float]) -> ErrorGrid:
    outside, layers = {}, defaultdict[int, dict[str, float]](dict)
    for name, error in errors.items():
        layer, part = _layer_and_part(name)
        if layer is None:
            outside[part] = error
        else:
            layers[layer][part] = error
    columns = list(dict.fromkeys(part for row in layers.values() for part in row))
    return ErrorGrid(outside, columns, dict(sorted(layers.items())))


def _layer_and_part(name: str) -> tuple[int | None, str]:
    name = name.removesuffix(".weight")
    return (int(match[2]), match[3]) if (match := _LAYER.fullmatch(name)) else (None, name)


def histogram(quality: Json) -> Histogram:
    edges, counts = quality["kl_histogram"]["edges"], quality["kl_histogram"]["counts"]
    bins = [(low, high, count) for low, high, count in zip(edges, edges[1:], counts, strict=False) if count]
    interval = quality["mean_kl_interval"] or []
    axis = _LogAxis.around([bins[0][0], bins[-1][1], quality["mean_kl"], *interval])
    step = _round_step(max(counts))
    top = step * math.ceil(max(counts) / step)
    return Histogram(
        bars=[
            Point(
                axis.at(low),
                round(100 * count / top, 2),
                f"{count:,} tokens, {number_text(low)} to {number_text(high)} nats",
            )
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
    axis = _LogAxis.around([point["estimated_kl"] for point in points] + ([measured_kl] if measured_kl else []))

    def placed(point: Json, kl: float, kind: str) -> Point:
        label = f"{size_text(point['bytes'])}: {kind} KL {number_text(kl)}"
        return Point(round(100 * (point["bytes"] - low) / span, 2), axis.at(kl), label, point["chosen"])

    chosen = next((point for point in points if point["chosen"]), None)
    return Curve(
        points=[placed(point, point["estimated_kl"], "estimated") for point in points],
        across=[Tick(100 * offset / span, f"{(low + offset) / 1e6:g}") for offset in range(0, span + 1, step)],
        up=axis.ticks(),
        measured=placed(chosen, measured_kl, "measured") if chosen and measured_kl else None,
    )


def _round_step(span: int) -> int:
    """Choose a tick step of 1, 2 or 5 times a power of ten, so that at most five cover the span."""
    unit: int = 10 ** max(0, len(str(span)) - 2)
    return next(unit * factor for factor in (1, 2, 5, 10, 20) if 5 * unit * factor >= span)
