"""The page's tables, worked out from report.json."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGE_SUFFIX

Json: TypeAlias = Mapping[str, Any]

_LAYER = re.compile(r"(.*?)\.(\d+)\.(.+)")


@dataclass(frozen=True)
class Margin:
    used: float
    """The share of the limit that is used up: over 1 fails."""
    limit: str

    def __str__(self) -> str:
        return f"{self.used:.0%} of {self.limit}" if self.used < 2 else f"{number(self.used)} times {self.limit}"


@dataclass(frozen=True)
class CheckGroup:
    """A gate's checks of one graph against one thing."""

    graph: str | None
    against: str | None
    checks: list[Json]
    """Those that failed come first, and then those closest to the tolerance."""
    failed: int


@dataclass(frozen=True)
class Part:
    """The tensors that have one job in every layer."""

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


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def percent(share: float, decimals: int = 1) -> str:
    return f"{share:.{decimals}%}"


def largest_package(sizes: Mapping[str, int]) -> int:
    return max((count for name, count in sizes.items() if name.endswith((PACKAGE_SUFFIX, COMPILED_SUFFIX))), default=0)


def margin(gate: Json) -> Margin | None:
    """The limit that a gate came closest to. None for a gate that only says yes or no."""
    margins = [Margin(gate["bytes"] / gate["max_size"], "the budget")] if "max_size" in gate else []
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
    # Room under one limit says nothing of a gate that failed for another cause.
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
    """The largest first."""
    grouped: dict[str, list[Json]] = defaultdict(list)
    for tensor in tensors:
        if tensor["bytes"]:
            grouped[_place(tensor["name"])[1] if len(tensor["shape"]) > 1 else "norms and biases"].append(tensor)
    found = []
    for name, members in grouped.items():
        stored, weights = sum(each["bytes"] for each in members), sum(math.prod(each["shape"]) for each in members)
        found.append(Part(name, stored, 8 * stored / weights, tuple(sorted({each["format"] for each in members}))))
    return sorted(found, key=lambda part: -part.bytes)


def error_grid(errors: Mapping[str, float]) -> ErrorGrid:
    outside, layers = {}, defaultdict[int, dict[str, float]](dict)
    for name, error in errors.items():
        layer, job = _place(name)
        if layer is None:
            outside[job] = error
        else:
            layers[layer][job] = error
    columns = list(dict.fromkeys(job for row in layers.values() for job in row))
    return ErrorGrid(outside, columns, dict(sorted(layers.items())))


def _place(name: str) -> tuple[int | None, str]:
    """A tensor's layer, and its job there."""
    name = name.removesuffix(".weight")
    return (int(match[2]), match[3]) if (match := _LAYER.fullmatch(name)) else (None, name)
