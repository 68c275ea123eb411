"""Whole words that finish or follow what was typed, by a best-first search. docs/inference.md states its rules."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np

from vpack.errors import InputError
from vpack.graphs.engine import Engine
from vpack.inference.cursor import Cursor, Draft, back_up
from vpack.inference.encoder import TextEncoder
from vpack.inference.token_tree import TokenTree
from vpack.inference.typed import RECASED
from vpack.model.tokens import Ids
from vpack.types import Array

MAX_COUNT = 100
MAX_TOKENS = 32
"""The most tokens in one suggestion."""
WIDTH = 32
"""The most paths of one `_Path.stage` that a search extends, or twice the number of suggestions if that is more."""
MARGIN = 7.0
"""In nats: how far a path within the typed letters may fall behind another that has spelled as many of them."""


@dataclass(frozen=True)
class Completion:
    text: str
    """The whole word, with no space before it."""
    log_probability: float
    """Of its tokens and its end, less `RECASED` if that applies."""
    needs_space: bool
    """Whether it comes after a space that is not typed yet, as after a comma."""


@dataclass(frozen=True)
class Completions(Sequence[Completion]):
    """A sequence of suggestions, best first, and what they cost."""

    completions: tuple[Completion, ...]
    typed: str
    """The end of the text that a suggestion replaces."""
    graph: str
    runtime: str
    calls: int

    def __len__(self) -> int:
        return len(self.completions)

    @overload
    def __getitem__(self, index: int) -> Completion: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Completion]: ...

    def __getitem__(self, index: int | slice) -> Completion | Sequence[Completion]:
        return self.completions[index]


@dataclass(frozen=True)
class CompleterStats:
    """Totals since the completer was made."""

    texts: int
    calls: int
    tokens_computed: int
    multiply_adds: int | None


class Completer:
    """Completes words on one graph. Use one completer for each thread: it remembers what the model predicted."""

    def __init__(self, engine: Engine, encoder: TextEncoder) -> None:
        self.engine, self.encoder = engine, encoder
        self._tree, self._texts = TokenTree(engine), 0

    @property
    def stats(self) -> CompleterStats:
        usage = self.engine.usage
        return CompleterStats(self._texts, usage.calls, self.engine.tokens_computed, usage.multiply_adds)

    def forget(self) -> None:
        """Drop the cache. The suggestions do not depend on it."""
        self._tree = TokenTree(self.engine)

    def complete(self, text: str, count: int = 3) -> Completions:
        """Suggest up to `count` words that finish the text's last word, or that follow it if it ends in none."""
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"the number of suggestions is {count}; it must be 1 to {MAX_COUNT}")
        before, found = self.engine.usage.calls, list[Completion]()
        if cursor := back_up(text, self.encoder, min(MAX_TOKENS, self.encoder.cut_step)):
            self._tree.move_to(cursor.ids)
            depth = min(MAX_TOKENS, self.encoder.context_length - len(cursor.ids))
            is_joined = bool(text) and not text[-1].isspace()
            for path in _Search(self._tree, cursor, count, depth).run():
                needs_space = is_joined and cursor.is_after_space(path.draft)
                found.append(Completion(path.suggestion(cursor), -path.cost, needs_space))
        self._texts += 1
        runner, calls = self.engine.runner, self.engine.usage.calls - before
        typed = cursor.typed.text if cursor else ""
        return Completions(tuple(found), typed, runner.graph, runner.program.runtime, calls)


class _Path(NamedTuple):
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


class _Search:
    """Paths are taken one at a time, in an order that neither the cache nor the size of a call can change."""

    def __init__(self, tree: TokenTree, cursor: Cursor, count: int, depth: int) -> None:
        self._tree, self._cursor, self._count, self._depth = tree, cursor, count, depth
        self._width = max(WIDTH, 2 * count)
        self._heap = [_Path(0.0, True, False, (), cursor.start)]
        self._read = Counter[tuple[int, bool]]()
        self._cheapest: dict[tuple[int, bool], float] = {}
        self._found: dict[str, _Path] = {}

    def run(self) -> list[_Path]:
        while self._heap and len(self._found) < self._count:
            path = heapq.heappop(self._heap)
            if not path.is_open:
                self._found.setdefault(self._key(path), path)
            elif self._may_read(path):
                self._read[path.stage] += 1
                self._cheapest.setdefault(path.stage, path.cost)
                for longer in self._expand(path, self._tree.log_probabilities(path.ids, self._soon())):
                    heapq.heappush(self._heap, longer)
        return list(self._found.values())

    def _key(self, path: _Path) -> str:
        """Give the form in which suggestions of the same word are equal."""
        words, text = self._cursor.vocabulary.words, path.suggestion(self._cursor)
        return words.folded(words.casing.lower(text) if words.rules.ignore_case else text).removesuffix("'")

    def _may_read(self, path: _Path) -> bool:
        if len(path.ids) > self._depth or self._read[path.stage] >= self._width:
            return False
        # Without this, a rare word is reached only after every likelier way to spell a part of it.
        own, is_loose = path.stage
        ahead = (cost for (stage, loose), cost in self._cheapest.items() if own <= stage < 0 and loose <= is_loose)
        return all(path.cost <= cost + MARGIN for cost in ahead)

    def _expand(self, path: _Path, values: Array) -> Iterator[_Path]:
        """End the path's word here, and continue it with the likeliest tokens that fit."""
        cursor, draft = self._cursor, path.draft
        if draft.word and not draft.owed:
            end = cursor.vocabulary.end_log_probability(values, draft.word, draft.partial)
            if math.isfinite(end):
                yield path._replace(cost=path.cost - min(end, 0), is_open=False)
        room = self._width
        for token in _likeliest_first(cursor.next_tokens(draft), values, 8 * self._width):
            if longer := cursor.extended(draft, token):
                cost = path.cost - float(values[token]) + RECASED * (longer.lacks_capital > draft.lacks_capital)
                yield _Path(cost, not longer.is_over, longer.is_loose, (*path.ids, token), longer)
                if not (room := room - (longer.is_loose <= draft.is_loose)):
                    return

    def _soon(self) -> Iterator[Ids]:
        """List the open paths that could still beat the finished words, likeliest first."""
        words = set(self._found)
        for path in sorted(self._heap):
            if len(words) == self._count:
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
