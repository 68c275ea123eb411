"""Words by their readings, packed so that Mozc's 1.3 million take under 30 MB. See docs/reference/formats.md.

A trie of the readings' starts leads to buckets. A bucket has a few entries as one text, which is decoded when needed.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from os.path import commonprefix
from typing import NamedTuple, TypeVar

import numpy as np

from vpack.io.table import Array, Content, Table, int32s
from vpack.lexicon.syllables import Syllables
from vpack.lexicon.trie import UNIT, Form, MappedTrie, trie_content

BUCKET = 48
"""The most entries in a bucket, unless they all have one reading."""
EDGE = (0, 0)
"""The classes of a text's start and end."""
_SURROGATES = range(0xD800, 0xE000)
Item = TypeVar("Item")


class Listed(NamedTuple):
    units: str
    text: str
    cost: int
    """In eighths of a nat."""
    classes: tuple[int, int]
    """Towards the word before it, and the word after it."""


def readings_content(entries: Sequence[Listed], connections: Array | None) -> Content:
    """Lay out a `Readings` table of sorted entries."""
    # UTF-8 stores the smallest numbers in the fewest bytes, so the commonest letters and classes come first.
    letters = _numbered(Counter("".join(chain(map(itemgetter(0), entries), map(itemgetter(1), entries)))), "\0")
    classes = _numbered(Counter(each.classes for each in entries), EDGE)
    letter_codes = {ord(letter): at for at, letter in enumerate(letters) if at not in _SURROGATES}
    class_codes = {pair: chr(at) for at, pair in enumerate(classes) if at not in _SURROGATES}
    least, buckets = dict[str, int](), dict[str, list[Form]]()
    for start, bucket in _buckets(entries, "", 0, len(entries)):
        parts, last = [], ""
        for units, text, cost, pair in bucket:
            shared = len(commonprefix((last, text))) if last[:1] == text[0] else 0  # noqa: RUF071 - these are no paths
            rest, last = units[len(start) :], text
            lengths = f"{chr(len(rest))}{chr(shared)}{chr(len(text) - shared)}"
            parts.append(f"{chr(cost)}{class_codes[pair]}{lengths}{(rest + text[shared:]).translate(letter_codes)}")
        least[start] = min(each.cost for each in bucket)
        buckets[start] = [Form("".join(parts), least[start])]
    return {
        "starts": trie_content(least, buckets),
        "letters": int32s(map(ord, letters)),
        "classes": int32s(chain(*classes)),
        "class_count": 1 if connections is None else len(connections),
        "connections": np.zeros(1, np.uint8) if connections is None else connections.ravel(),
    }


def _numbered(counts: Counter[Item], filler: Item) -> list[Item]:
    """Put the commonest first, and leave out the numbers that UTF-8 lacks."""
    items = [item for item, _ in counts.most_common()]
    gap = [filler] * len(_SURROGATES) * (len(items) > _SURROGATES.start)
    return [*items[: _SURROGATES.start], *gap, *items[_SURROGATES.start :]]


def _buckets(entries: Sequence[Listed], start: str, low: int, high: int) -> Iterator[tuple[str, Sequence[Listed]]]:
    """Split the entries whose readings have one start by their next unit, until they are few."""
    end = high if start and high - low <= BUCKET else bisect_left(entries, (start + "\0",), low, high)
    if end > low:
        yield start, entries[low:end]
    while end < high:
        longer, low = entries[end].units[: len(start) + 1], end
        end = bisect_left(entries, (longer + "\U0010ffff",), low, high)
        yield from _buckets(entries, longer, low, end)


class Readings:
    def __init__(self, content: Content, table: Table) -> None:
        self.syllables = Syllables(content["syllables"])
        self.starts = MappedTrie(content["starts"], table.array)
        self.usual_classes: tuple[int, int] = tuple(content["usual_classes"])
        self.number_classes: tuple[int, int] = tuple(content["number_classes"])
        self._letters = str(table.array(content["letters"], "i"), "utf-32-le")
        self._classes, self._class_count = table.array(content["classes"], "i"), int(content["class_count"])
        self._connections = table.array(content["connections"], "B")
        self.bucket = lru_cache(2048)(self._bucket)

    def connection(self, right: int, left: int) -> float:
        """Give the cost in nats of a word of one left class after a word of one right class."""
        return self._connections[right * self._class_count + left] / UNIT

    def commonest(self) -> Iterator[Listed]:
        """Give the cheapest entry for each first unit, the cheapest first."""
        trie = self.starts
        for start, node in sorted(trie.children(0), key=lambda child: trie.least[child[1]]):
            while trie.costs[node] > trie.least[node]:
                unit, node = min(trie.children(node), key=lambda child: trie.least[child[1]])
                start += unit
            yield min(self.bucket(node, start), key=lambda entry: entry.cost)

    def _bucket(self, node: int, start: str) -> list[Listed]:
        """List the entries at a node, to which `start` leads."""
        packed = "".join(form.text for form in self.starts.forms(node, start))
        entries, at, text = [], 0, ""
        while at < len(packed):
            cost, pair, rest, shared, added = map(ord, packed[at : (at := at + 5)])
            letters = packed[at : (at := at + rest + added)].translate(self._letters)
            text, classes = text[:shared] + letters[rest:], (self._classes[2 * pair], self._classes[2 * pair + 1])
            entries.append(Listed(start + letters[:rest], text, cost, classes))
        return entries
