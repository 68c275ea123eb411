"""Merge the words that have readings, and find readings for words and texts that have none."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

from vpack.errors import InputError
from vpack.io.table import Content
from vpack.lexicon.dictionary import Dictionary
from vpack.lexicon.readings import EDGE, Listed, readings_content
from vpack.lexicon.syllables import Syllables, rules_content
from vpack.lexicon.trie import in_units
from vpack.types import Case, ReadingRules

_LONGEST_WORD, _CLAUSE = 12, 8
"""In characters: the words that a text is split into, and where a longer clause is cut."""


class Source(NamedTuple):
    dictionary: Dictionary
    costs: list[int]
    is_spaced: bool


class Entries:
    def __init__(self, sources: Sequence[Source], rules: ReadingRules) -> None:
        joined = [source.dictionary for source in sources if source.dictionary.connections is not None]
        if joined[1:]:
            raise InputError(
                f"{joined[0].name} and {joined[1].name} each have their own connection costs; give only one"
            )
        main, self._rules = joined[0] if joined else Dictionary(""), rules_content(rules)
        self._connections = None if main.connections is None else in_units(main.connections)
        self._syllables, pairs = Syllables(self._rules), dict[tuple[int, int], tuple[int, int]]()
        classes = [pairs.setdefault(pair, pair) for pair in zip(main.classes[::2], main.classes[1::2], strict=True)]
        # A word from elsewhere joins others as most words do, which is as a noun.
        self._usual = max(counts := Counter(classes), key=counts.__getitem__, default=EDGE)
        ones = ((main.weights[at], classes[at]) for at, text in enumerate(main.texts) if text == "1")
        self._number = max(ones, default=(0, self._usual))[1]

        self.listed, unread = list[Listed](), list[Listed]()
        for source, costs, is_spaced in sources:
            own = classes if source is main else repeat(self._usual)
            for reading, text, cost, pair in zip(source.readings, source.texts, costs, own, strict=False):
                if reading and (units := self._syllables.units(unicodedata.normalize("NFC", reading))):
                    self.listed.append(Listed(units, text, cost, pair))
                elif not is_spaced:
                    unread.append(Listed("", text, cost, pair))
        found = [each._replace(units="".join(word.units for word in self._split(each.text))) for each in unread]
        self.unread = [each.text for each in found if not each.units]
        """The words of a script without spaces that have no reading, and got none from the other words."""
        self.listed += (each for each in found if each.units)
        if self.listed and rules.numbers:
            numbers = list(rules.numbers())
            costs = in_units([each.cost for each in numbers]).tolist()
            for each, cost in zip(numbers, costs, strict=True):
                self.listed.append(Listed(self._syllables.units(each.reading), each.text, cost, self._number))
        self.listed.sort()

    def content(self) -> Content:
        others = {"syllables": self._rules, "usual_classes": self._usual, "number_classes": self._number}
        return readings_content(self.listed, self._connections) | others

    def cases(self, passages: Sequence[str]) -> Iterator[Case]:
        """Type each clause of some text as the lexicon reads it."""
        for passage in passages:
            for clause in re.finditer(r"[^\W\d_a-zA-Z]+", passage):
                start, text, units = clause.start(), "", ""
                for word in self._split(clause[0]):
                    text, units = text + word.text, units + word.units
                    if (end := start + len(text)) == clause.end() or len(text) >= _CLAUSE:
                        keys = self._syllables.keys(units)
                        yield Case(id="", context=passage[:start], reading=keys, candidates=(), answers=(text,))
                        start, text, units = end, "", ""

    def _split(self, text: str) -> list[Listed]:
        """Give the cheapest words that make up a text, or none."""
        best: list[tuple[float, list[Listed]]] = [(0, [])]
        for end in range(1, len(text) + 1):
            starts = range(max(0, end - _LONGEST_WORD), end)
            ways = (
                (best[start][0] + word.cost, [*best[start][1], word])
                for start in starts
                if best[start][0] < math.inf and (word := self._by_text.get(text[start:end]))
            )
            best.append(min(ways, default=(math.inf, [])))
        return best[-1][1]

    @cached_property
    def _by_text(self) -> dict[str, Listed]:
        """Each text's likeliest entry after a noun, with that cost."""
        joining = [0] if self._connections is None else self._connections[self._usual[1]].tolist()
        found = dict[str, Listed]()
        for units, text, own, pair in self.listed:
            if (cost := own + joining[pair[0]]) < (found[text].cost if text in found else math.inf):
                found[text] = Listed(units, text, cost, pair)
        return found
