"""The words that the model spells by itself, by a best-first search of its tokens. See docs/reference/completion.md."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vpack.inference.cursor import Cursor, Draft
from vpack.inference.token_tree import TokenTree
from vpack.inference.typed import RECASED
from vpack.lexicon.known import KnownWords
from vpack.model.tokens import Ids
from vpack.types import Array

WIDTH = 32
"""The most paths of one `Path.stage` that a search extends, or twice the number of suggestions if that is more."""
MARGIN = 7.0
"""In nats: how far a path within the typed letters may fall behind another that has spelled as many of them."""
HOPELESS = 7.5
"""In nats: with a word list, how far a suggestion may be behind the best one."""


class Path(NamedTuple):
    cost: float
    """Minus the log-probability. It only grows along a path, so the first words to finish are the likeliest."""
    is_open: bool
    is_loose: bool
    """The draft's, so that what was typed wins a tie."""
    ids: Ids
    draft: Draft

    @property
    def stage(self) -> tuple[int, bool]:
        """Group paths with comparable costs: negative while typed text is left to spell, then the token count.

        Loose spellings are many, so they are counted apart, and cannot crowd out the word as it was typed.
        """
        owed, partial = len(self.draft.owed), len(self.draft.partial)
        return partial - 4 * owed if owed else len(self.ids), self.is_loose

    def suggestion(self, cursor: Cursor) -> str:
        return cursor.typed.suggestion(self.draft.word, self.cost - RECASED * self.draft.lacks_capital)


class Speller:
    """Paths are taken one at a time, in an order that neither the cache nor the size of a call can change."""

    def __init__(self, tree: TokenTree, cursor: Cursor, known: KnownWords, count: int, ceiling: float) -> None:
        """Paths that cost more than `ceiling` are left."""
        self._tree, self._cursor, self._known, self._count = tree, cursor, known, count
        self._ceiling = ceiling
        self._width = max(WIDTH, 2 * count)
        self._heap = [Path(0.0, True, False, (), cursor.start)]
        self._read = Counter[tuple[int, bool]]()
        self._cheapest: dict[tuple[int, bool], float] = {}
        self._found: dict[str, Path] = {}

    def run(self) -> list[Path]:
        while self._heap and len(self._found) < self._count and self._heap[0].cost <= self._ceiling:
            path = heapq.heappop(self._heap)
            if not path.is_open:
                if not self._known.is_blocked(path.draft.word):
                    self._found.setdefault(self._key(path), path)
                    if self._known.table.has_words:
                        self._ceiling = min(self._ceiling, path.cost + HOPELESS)
            elif self._may_read(path):
                self._read[path.stage] += 1
                self._cheapest.setdefault(path.stage, path.cost)
                for longer in self._expand(path, self._tree.log_probabilities(path.ids, self._soon())):
                    heapq.heappush(self._heap, longer)
        return list(self._found.values())

    def _key(self, path: Path) -> str:
        return self._cursor.typed.identity(path.suggestion(self._cursor))

    def _may_read(self, path: Path) -> bool:
        if len(path.ids) > self._cursor.room or self._read[path.stage] >= self._width:
            return False
        # Without this, a rare word is reached only after every likelier way to spell a part of it.
        own, is_loose = path.stage
        ahead = (cost for (stage, loose), cost in self._cheapest.items() if own <= stage < 0 and loose <= is_loose)
        return all(path.cost <= cost + MARGIN for cost in ahead)

    def _expand(self, path: Path, values: Array) -> Iterator[Path]:
        """End the path's word here, and continue it with the likeliest tokens that fit."""
        cursor, draft = self._cursor, path.draft

        def unlisted(word: str, is_whole: bool) -> float:
            return self._known.unlisted_cost(cursor.typed.stem + word, is_whole) if word else 0

        paid = path.cost - unlisted(draft.word, False)
        if draft.word and not draft.owed and (cost := paid + unlisted(draft.word, True)) < math.inf:
            end = cursor.vocabulary.end_log_probability(values, draft.word, draft.partial)
            if math.isfinite(end):
                yield path._replace(cost=cost - min(end, 0), is_open=False)
        room = self._width
        for token in _likeliest_first(cursor.next_tokens(draft), values, 8 * self._width):
            if paid - float(values[token]) > self._ceiling:
                return
            if longer := cursor.extended(draft, token):
                cost = paid - float(values[token]) + RECASED * (longer.lacks_capital > draft.lacks_capital)
                if (cost := cost + unlisted(longer.word, longer.is_over)) < math.inf:
                    yield Path(cost, not longer.is_over, longer.is_loose, (*path.ids, token), longer)
                if not (room := room - (longer.is_loose <= draft.is_loose)):
                    return

    def _soon(self) -> Iterator[Ids]:
        """List the open paths that could still beat the finished words, likeliest first."""
        words = set(self._found)
        for path in sorted(self._heap):
            if len(words) == self._count or path.cost > self._ceiling:
                return
            if not path.is_open:
                words.add(self._key(path))
            elif self._may_read(path):
                yield path.ids


def _likeliest_first(tokens: Array, values: Array, usual: int) -> Iterator[int]:
    """Sort tokens, with ties in the order given. Few are ever read past the first `usual`, so those sort first."""
    costs = -values[tokens]
    is_near = costs <= (np.partition(costs, usual)[usual] if len(costs) > usual else np.inf)
    for part in (is_near, ~is_near):
        yield from tokens[part][np.argsort(costs[part], kind="stable")].tolist()
