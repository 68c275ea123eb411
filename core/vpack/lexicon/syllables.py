"""From typed keys to the units of a reading, such as syllables or kana, by a language's `ReadingRules`.

A unit is one character here. One with a longer name, such as "zhong", gets a character for private use.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from vpack.io.table import Content, code_points
from vpack.types import ReadingRules

# In nats. Syllables.swift has the same.
INITIAL, UNFINISHED, UNSPELLED = 5.0, 4.0, 12.0
"""For each key of an initial, for a last syllable that is not typed in full, and for a key that no rule reads."""
MARGIN = 5.5
"""A way to read the keys is dropped if it costs so much more than the cheapest. That leaves room for one initial."""
FIRST_NAMED = 0xF0000


class Kind(IntEnum):
    WHOLE, INITIAL, UNFINISHED, UNSPELLED, NAME = range(5)


_LISTED, _TYPED = {Kind.WHOLE, Kind.NAME}, {Kind.WHOLE, Kind.INITIAL}
_TYPED_LAST = {*_TYPED, Kind.UNFINISHED}


class Rule(NamedTuple):
    units: tuple[str, ...]
    """For each unit in turn, the ones that it may be."""
    cost: float
    kind: Kind
    before: str = ""
    not_before: str = ""


class Edge(NamedTuple):
    """Some keys, read in one way."""

    start: int
    end: int
    keys: str
    rule: Rule

    @property
    def units(self) -> str:
        """The first choice for each."""
        return "".join(choices[0] for choices in self.rule.units)


class Script(NamedTuple):
    letters: dict[str, str]
    cost: float
    cost_per_unit: float

    def text_of(self, edge: Edge) -> str | None:
        is_written = edge.rule.kind in (Kind.WHOLE, Kind.UNSPELLED) and all(map(self.letters.__contains__, edge.units))
        return "".join(map(self.letters.__getitem__, edge.units)) if is_written else None


def rules_content(rules: ReadingRules) -> Content:
    """Compile the rules, so that `Syllables` only looks keys up. Texts are code points, as Swift needs them."""
    names = sorted({unit for each in rules.syllables for unit in each.units.split() if len(unit) > 1})
    codes = {name: chr(FIRST_NAMED + at) for at, name in enumerate(names)}
    # Rules that differ only in their last unit become one.
    last_units = defaultdict[tuple[str, str, float, Kind, str, str], set[str]](set)
    for keys, written, cost, before, not_before in rules.syllables:
        *first, last = (codes.get(unit, unit) for unit in written.split())
        lead = "".join(first)
        last_units[keys, lead, cost, Kind.WHOLE, before, not_before].add(last)
        for part in (keys[:end] for end in range(1, len(keys))):
            is_initial = part in rules.initials
            # So that zh may as well be z and h.
            unfinished = UNFINISHED + cost + INITIAL * (len(part) - 1) * is_initial
            last_units[part, lead, unfinished, Kind.UNFINISHED, "", ""].add(last)
            if is_initial:
                last_units[part, lead, INITIAL * len(part), Kind.INITIAL, "", ""].add(last)
    for name, code in codes.items():
        last_units[name, "", 0, Kind.NAME, "", ""].add(code)
    for keys, lead, _, kind, *_ in last_units:  # a dictionary may have the letter itself, as in T恤
        if kind is Kind.INITIAL and len(keys) == 1 and not lead:
            last_units[keys, lead, INITIAL, kind, "", ""].add(keys)
    return {
        "rules": [
            {"keys": code_points(keys), "units": list(map(code_points, (*lead, "".join(sorted(last))))), "cost": cost}
            | {"kind": kind, "before": code_points(before), "not_before": code_points(not_before)}
            for (keys, lead, cost, kind, before, not_before), last in sorted(last_units.items())
        ],
        "names": list(map(code_points, names)),
        "separators": code_points(rules.separators),
        "tones": code_points(rules.tones),
        "same": {ord(old): ord(new) for old, new in rules.same.items()},
        "scripts": [
            vars(each) | {"letters": {ord(codes.get(unit, unit)): code_points(to) for unit, to in each.letters.items()}}
            for each in rules.scripts
        ],
    }


class Syllables:
    def __init__(self, content: Content) -> None:
        self._rules = defaultdict[str, list[Rule]](list)
        for each in content["rules"]:
            conditions = _text(each["before"]), _text(each["not_before"])
            rule = Rule(tuple(map(_text, each["units"])), each["cost"], Kind(each["kind"]), *conditions)
            self._rules[_text(each["keys"])].append(rule)
        self._longest = max(map(len, self._rules), default=0)
        self._names = {FIRST_NAMED + at: _text(name) for at, name in enumerate(content["names"])}
        self._separators, self._tones = _text(content["separators"]), _text(content["tones"])
        self._same = {int(old): new for old, new in content["same"].items()}
        self.scripts = [
            Script(**each | {"letters": {chr(int(unit)): _text(text) for unit, text in each["letters"].items()}})
            for each in content["scripts"]
        ]
        # Most of a dictionary's million readings need no search of their own: they are kana, or spaced syllables.
        listed = ((keys, rule) for keys, rules in self._rules.items() for rule in rules if rule.kind in _LISTED)
        self._changed = {keys[-1] for keys, rule in listed if rule.units != (keys,)} | {*self._separators, *self._tones}
        self._changed |= {key.upper() for key in self._changed}
        self._searched = lru_cache(1 << 16)(self._search)

    def edges(self, typed: str) -> list[Edge]:
        """List the edges of the cheapest ways to read the keys, in the order of their starts."""
        edges = list(self._all_edges(typed, is_listed=False))
        before, after = _costs_before(edges, len(typed)), costs_after(edges, len(typed))
        return [edge for edge in edges if before[edge.start] + edge.rule.cost + after[edge.end] <= after[0] + MARGIN]

    def are_keys(self, text: str) -> bool:
        """Say whether each character is one that a syllable is typed with, or a separator."""
        return set(text.translate(self._same)) <= {*"".join(self._rules), *self._separators}

    def units(self, reading: str) -> str:
        """Read a dictionary's or a user's reading, which has no initials and is not unfinished."""
        if self._changed.isdisjoint(folded := reading.translate(self._same)) and folded.isalpha():
            return folded
        return "".join(map(self._searched, reading.split()))

    def written(self, units: str) -> str:
        """Give the reading that `units` reads as these."""
        return (" " * bool(self._names)).join(units).translate(self._names)

    def keys(self, units: str) -> str:
        """Type some units in full, each in its shortest way."""
        return "".join(self._shortest.get(unit, unit) for unit in units)

    @cached_property
    def _shortest(self) -> dict[str, str]:
        rules = ((keys, rule) for keys, own in self._rules.items() for rule in own if rule.kind is Kind.WHOLE)
        plain = ((keys, rule) for keys, rule in rules if len(rule.units) == 1 and not rule.before + rule.not_before)
        ranked = sorted(plain, key=lambda each: (each[1].cost, len(each[0]), each[0] != each[1].units[0]), reverse=True)
        return {unit: keys for keys, rule in ranked for unit in rule.units[0]}

    def _search(self, part: str) -> str:
        """Each syllable costs 1 here, so that lue is not lu and e. A name's capital goes, if that makes a syllable."""
        ways = []
        for keys in dict.fromkeys((part, part.lower())):
            found = self._all_edges(keys, is_listed=True)
            edges = [edge._replace(rule=edge.rule._replace(cost=edge.rule.cost + 1)) for edge in found]
            ways.append((costs_after(edges, len(keys))[0], cheapest_way(edges, len(keys))))
        return "".join(edge.units for edge in min(ways, key=lambda way: way[0])[1])

    def _all_edges(self, typed: str, is_listed: bool) -> Iterator[Edge]:
        keys, skipped = typed.translate(self._same), self._separators + self._tones * is_listed
        for start in range(len(keys)):
            for end in range(min(start + self._longest, len(keys)), start, -1):
                kinds = _LISTED if is_listed else _TYPED if end < len(keys) else _TYPED_LAST
                following = keys[end : end + 1] or "\0"
                stop = end + len(list(takewhile(skipped.__contains__, keys[end:])))
                for rule in self._rules.get(keys[start:end], ()):
                    if (
                        rule.kind in kinds
                        and following in (rule.before or following)
                        and following not in rule.not_before
                    ):
                        yield Edge(start, stop, typed[start:stop], rule)
            yield Edge(start, start + 1, typed[start], Rule((keys[start],), UNSPELLED, Kind.UNSPELLED))


def costs_after(edges: list[Edge], length: int) -> list[float]:
    """Give the least cost of reading the keys from each place on."""
    costs = [math.inf] * length + [0]
    for edge in reversed(edges):
        costs[edge.start] = min(costs[edge.start], edge.rule.cost + costs[edge.end])
    return costs


def cheapest_way(edges: list[Edge], length: int) -> Iterator[Edge]:
    """Of equal ways, take the one whose first edges are longest."""
    at, after = 0, costs_after(edges, length)
    for edge in edges:
        if edge.start == at and edge.rule.cost + after[edge.end] == after[at]:
            at = edge.end
            yield edge


def _costs_before(edges: list[Edge], length: int) -> list[float]:
    costs = [0] + [math.inf] * length
    for edge in edges:
        costs[edge.end] = min(costs[edge.end], costs[edge.start] + edge.rule.cost)
    return costs


def _text(points: list[int]) -> str:
    return "".join(map(chr, points))
