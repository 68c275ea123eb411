"""The words that some keys can spell, by the place where they end. It keeps what the next keystroke leaves true."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from vpack.lexicon.readings import EDGE, Listed, Readings
from vpack.lexicon.syllables import UNFINISHED, Edge, Kind
from vpack.lexicon.trie import UNIT
from vpack.lexicon.user_words import UserWords

# Lattice.swift has the same.
MAX_MATCHES, MAX_RUN = 40, 20
"""For each start, the most readings that stay open, and the most characters that a script writes at once."""
USERS_COST, USERS_COST_PER_UNIT = 10, 4
"""In nats, of a user's word that is not listed. A picked sentence must not be so cheap that it hides all others."""
PASSING_COST, UNREAD_COST = 4.0, 20.0
"""Of keys that pass through, and what is added if a rule could read them."""
GUESSED = 7
"""An initial stands for thousands of words. Of a guessed reading, only those within so many nats of the best count."""
ADDED_PICKS, MAX_BOOST = 5, 3.0


class Origin(IntEnum):
    LISTED, USER, SCRIPT, KEYS = range(4)


class Word(NamedTuple):
    start: int
    units: str
    text: str
    origin: Origin
    classes: tuple[int, int]
    cost: float
    """In nats: what the dictionary makes of it."""
    spelling: float
    """In nats: of reading the keys so."""
    picks: int = 0

    @property
    def boost(self) -> float:
        """A single character gets none, as it fits into too many sentences."""
        return min(1.5 + math.log(self.picks), MAX_BOOST) if self.picks and len(self.text) > 1 else 0

    def may_follow(self, other: "Word") -> bool:
        """A number is one word: 20 and 4 do not make 204, and typed digits do not change their script halfway."""
        is_number = self.origin is not Origin.KEYS and (self.text[0].isdecimal() or self.units[0].isdecimal())
        return not (is_number and (other.text[-1:].isdecimal() or other.units[-1:].isdecimal()))


class _Match(NamedTuple):
    """The entries whose readings start with what some keys spell: under a node of the trie, or else listed."""

    start: int
    units: str
    origin: Origin
    spelling: float
    least: int
    node: int | None
    entries: Sequence[Listed] = ()

    def place(self) -> tuple[float, str, Origin]:
        return self.spelling + self.least / UNIT, self.units, self.origin


class Column(NamedTuple):
    edges: list[Edge]
    words: list[Word]
    """The lexicon's come first, in the order of their starts."""
    matches: list[_Match]
    runs: dict[tuple[int, int], Word]
    """By start and script."""


class Lattice:
    """Column n has the words that end after n keys. One more column has those whose last syllable is unfinished."""

    def __init__(self, readings: Readings, user_words: UserWords) -> None:
        self.readings, self._user_words = readings, user_words
        self.edges: list[Edge] = []
        self.columns: list[Column] = []
        self._revision: int | None = None
        self._picks: dict[tuple[str, str], dict[str, int]] = {}
        """By units and text, and then by the reading as it was written."""
        self._own = defaultdict[str, list[Listed]](list)
        """By their first unit."""
        self.shortcuts: dict[str, dict[str, int]] = {}
        """The user's picks by their readings as written, which need not be syllables, and then by text."""

    def move_to(self, typed: str) -> int:
        """Take up the keys, and any changes to the user's words. Return how many columns are as they were."""
        self._follow_user()
        self.edges, ending = self.readings.syllables.edges(typed), [list[Edge]() for _ in range(len(typed) + 2)]
        for edge in self.edges:
            ending[edge.end + (edge.rule.kind is Kind.UNFINISHED)].append(edge)
        kept = 0
        while kept < min(len(self.columns), len(ending)) and self.columns[kept].edges == ending[kept]:
            kept += 1
        del self.columns[kept:]
        for edges in ending[kept:]:
            self.columns.append(self._column(edges))
        return kept

    def _column(self, edges: list[Edge]) -> Column:
        by_start = defaultdict[int, dict[tuple[str, Origin], _Match]](dict)
        for edge in edges:
            roots = (_Match(edge.start, "", Origin.LISTED, 0, 0, 0), _Match(edge.start, "", Origin.USER, 0, 0, None))
            found: Iterable[_Match] = (*self.columns[edge.start].matches, *roots)
            for choices in edge.rule.units:
                found = [longer for match in found for longer in self._longer(match, choices)]
            for match in found:
                match = match._replace(spelling=match.spelling + edge.rule.cost)
                cheapest, key = by_start[match.start], (match.units, match.origin)
                if match.spelling < cheapest.setdefault(key, match).spelling:
                    cheapest[key] = match
        ranked = (sorted(found.values(), key=_Match.place) for _, found in sorted(by_start.items()))
        matches = [match for each in ranked for match in each[:MAX_MATCHES]]
        runs = self._runs(edges)
        return Column(edges, [*self._words(matches), *runs.values(), *map(self._as_typed, edges)], matches, runs)

    def _longer(self, match: _Match, choices: str) -> Iterator[_Match]:
        """Follow each of the units that may come next."""
        trie, (start, units, origin, spelling, _, node, _) = self.readings.starts, match
        if node is not None and trie.has_children(node):
            for unit in choices:
                if (child := trie.child(node, unit)) is not None:
                    yield _Match(start, units + unit, origin, spelling, trie.least[child], child)
            return
        groups = defaultdict[str, list[Listed]](list)
        first = (each for unit in choices for each in self._own.get(unit, ()))
        for entry in self._entries(match) if units else first:
            if (unit := entry.units[len(units) : len(units) + 1]) and unit in choices:
                groups[unit].append(entry)
        for unit, group in groups.items():
            yield _Match(start, units + unit, origin, spelling, min(each.cost for each in group), None, group)

    def _entries(self, match: _Match) -> Sequence[Listed]:
        return match.entries if match.node is None else self.readings.bucket(match.node, match.units)

    def _words(self, matches: list[_Match]) -> list[Word]:
        words = [
            Word(match.start, units, text, match.origin, classes, cost / UNIT, match.spelling)
            for match in matches
            for units, text, cost, classes in self._entries(match)
            if len(units) == len(match.units) and (match.spelling < UNFINISHED or cost <= match.least + GUESSED * UNIT)
        ]
        if not self._picks:
            return words
        listed = {word[:3] for word in words if word.origin is Origin.LISTED}
        return [
            word._replace(
                picks=sum(sum(self._picks.get((units, word.text), {}).values()) for units in ("", word.units))
            )
            for word in words
            if word.origin is Origin.LISTED or word[:3] not in listed
        ]

    def _runs(self, edges: list[Edge]) -> dict[tuple[int, int], Word]:
        """Write the last units in each script that has them, from every start."""
        runs: dict[tuple[int, int], Word] = {}
        for edge in edges:
            for number, script in enumerate(self.readings.syllables.scripts):
                if (text := script.text_of(edge)) is None:
                    continue
                earlier = (word for (_, own), word in self.columns[edge.start].runs.items() if own == number)
                for word in (*earlier, Word(edge.start, "", "", Origin.SCRIPT, self._classes(text), script.cost, 0)):
                    word = word._replace(
                        units=word.units + edge.units,
                        text=word.text + text,
                        cost=word.cost + script.cost_per_unit * len(edge.units),
                        spelling=word.spelling + edge.rule.cost,
                    )
                    key = (word.start, number)
                    if len(word.text) <= MAX_RUN and word.spelling < runs.setdefault(key, word).spelling:
                        runs[key] = word
        return dict(sorted(runs.items()))

    def _as_typed(self, edge: Edge) -> Word:
        """Any keys may pass through, so that there is always a way."""
        spelling = edge.rule.cost + UNREAD_COST * (edge.rule.kind is not Kind.UNSPELLED)
        return Word(edge.start, edge.keys, edge.keys, Origin.KEYS, self._classes(edge.keys), PASSING_COST, spelling)

    def _classes(self, text: str) -> tuple[int, int]:
        """Guess them for a text that is not listed. Punctuation ends a sentence."""
        if text[0].isdecimal():
            return self.readings.number_classes
        return self.readings.usual_classes if text[0].isalpha() else EDGE

    def _follow_user(self) -> None:
        changes = self._user_words.changes(self._revision)
        if changes.revision == self._revision:
            return
        self._revision, self.columns = changes.revision, []
        if changes.blocked is not None:
            self._picks.clear()
            self._own.clear()
            self.shortcuts.clear()
        for word in changes.readings:
            units = self.readings.syllables.units(word.reading)
            if units and (units, word.text) not in self._picks:
                cost = max(USERS_COST, USERS_COST_PER_UNIT * min(len(units), len(word.text)))
                insort(self._own[units[0]], Listed(units, word.text, cost * UNIT, self.readings.usual_classes))
            picks = word.picks + ADDED_PICKS * word.added
            self.shortcuts.setdefault(word.reading, {})[word.text] = picks
            self._picks.setdefault((units, word.text), {})[word.reading] = picks
