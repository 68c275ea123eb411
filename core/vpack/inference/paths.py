"""The best texts that end at each column of a lattice, by the dictionary's costs and the model's probabilities.

A column's paths depend only on the columns before it, so a new key costs one call, however long the reading is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, islice

from vpack.inference.scorer import Scorer
from vpack.inference.search import Call
from vpack.lexicon.known import KnownWords
from vpack.lexicon.lattice import Origin, Word
from vpack.lexicon.readings import EDGE, Readings
from vpack.model.tokens import Ids, common_length
from vpack.tokenizer.loss import lost_characters

# Paths.swift has the same.
BEAM, MAX_TEXTS, MAX_NODES = 8, 40, 56
"""How many of a column's texts are continued, and what one call scores."""
HOPELESS = 14.0
"""A text is not scored if the dictionary puts it so many nats behind the best."""
LAG = 10
"""Nor is one that left the best one so many tokens ago. All that they share is then read from the cache."""
LOOK_BACK = 6
"""The characters that are tokenized again with the next word, and the context's tokens that this may change."""
_NO_WORD = Word(0, "", "", Origin.KEYS, EDGE, 0, 0)


@dataclass(eq=False)
class Path:
    """One text, however it is split into words. The rest is of its cheapest split."""

    text: str
    parent: Path | None = None
    word: Word = _NO_WORD
    costs: dict[int, float] = field(default_factory=dict)
    """In nats, by the right class of its last word. They are weighted already."""
    ids: Ids = ()
    """With the context's."""
    sums: Sequence[float] = ()
    """The log-probability of each start of `ids`, as far as it is known."""
    recent: str = ""
    """The last characters that `ids` spell."""
    recent_ids: Ids = ()
    """Their tokens if they stand alone, once a word follows."""
    log_probability: float = 0
    score: float = 0

    def words(self) -> list[Word]:
        words, path = [], self
        while path.parent:
            words.append(path.word)
            path = path.parent
        return words[::-1]


class Paths:
    def __init__(self, readings: Readings, known: KnownWords, scorer: Scorer, weight: float, context: str) -> None:
        """`weight` is the model's share of a score. At 0 it is never called."""
        self._readings, self._known, self._scorer, self._weight = readings, known, scorer, weight
        self._encoder, self.context = scorer.encoder, context
        self._start = self._encoder.opening
        self.columns: list[list[Path]] = [[self._root()]]
        """Each is sorted, the best first."""
        self._beams = [self.columns[0]]

    def extend(self, kept: int, columns: Sequence[list[Word]]) -> None:
        """Follow a lattice, whose first `kept` columns have not changed."""
        del self.columns[max(kept, 1) :], self._beams[max(kept, 1) :]
        last = len(columns) - 2
        while (at := len(self.columns)) < len(columns):
            # The unfinished words do not follow the last column's, so they share its call, and get a third of it.
            shared = bool(columns[last] and columns[last + 1])
            group = columns[at : at + 1 + (at == last)]
            found = [self._proposed(words, 3 if shared and at + n > last else 1) for n, words in enumerate(group)]
            if self._weight:
                self._score([path for paths in found for path in paths], min(at, last))
            for paths in found:
                self.columns.append(sorted(paths, key=lambda path: -path.score))
                self._beams.append(list(islice(filter(self.is_allowed, self.columns[-1]), BEAM)))

    def final_score(self, path: Path) -> float:
        """Score a path as a whole text."""
        connection, share = self._readings.connection, 1 - self._weight
        ended = (cost + share * connection(right, EDGE[0]) for right, cost in path.costs.items())
        return self._weight * path.log_probability - min(ended)

    def is_allowed(self, path: Path) -> bool:
        """What is written as it was typed is never blocked."""
        if not path.parent or path.word.origin > Origin.USER:
            return True
        self._known.move_to(path.parent.text, "")
        return not self._known.is_blocked(path.word.text)

    def _root(self) -> Path:
        root = Path("", costs={EDGE[1]: 0})
        if not self._weight:
            return root
        encoder, text = self._encoder, self._encoder.readable_end(self.context)
        ids = encoder.encode(text, "the context")
        ids = ids[encoder.dropped(len(ids) - encoder.context_length // 2) :]
        root.ids, root.recent = self._start + ids, text[-LOOK_BACK:]
        shared = max(len(self._start), len(root.ids) - min(LOOK_BACK, encoder.cut_step))
        [values] = self._scorer.score_tails(root.ids[:shared], [root.ids[shared:]]) if ids else [[]]
        root.sums = [0] * shared + list(accumulate(values, initial=0))
        return root

    def _proposed(self, words: list[Word], divisor: int) -> list[Path]:
        """Add the words to the paths before them, and keep the most promising texts that fit in a call."""
        weight, connection = self._weight, self._readings.connection

        @cache
        def joined(start: int, left: int) -> list[tuple[float, float, Path]]:
            """Until the model has scored a word, it is taken to agree with the dictionary."""
            found = []
            for path in self._beams[start]:
                guess, cost = min(
                    (cost + connection(right, left), cost + (1 - weight) * connection(right, left))
                    for right, cost in path.costs.items()
                )
                found.append((guess - weight * path.log_probability, cost, path))
            return sorted(found, key=lambda each: each[0])

        def own(word: Word) -> float:
            return word.cost + word.spelling - word.boost

        reached = (word for word in words if self._beams[word.start])
        best = sorted(reached, key=lambda word: joined(word.start, word.classes[0])[0][0] + own(word))[: 2 * MAX_TEXTS]
        steps = [
            (guess + own(word), cost + own(word) - weight * word.cost, parent, word)
            for word in best
            for guess, cost, parent in joined(word.start, word.classes[0])
            if word.may_follow(parent.word)
        ]
        steps.sort(key=lambda step: step[0])
        paths: dict[str, Path] = {}
        for guess, cost, parent, word in steps[: 4 * MAX_TEXTS]:
            if (text := parent.text + word.text) not in paths:
                if len(paths) >= MAX_TEXTS // divisor or (len(paths) > BEAM and guess > steps[0][0] + HOPELESS):
                    continue
                paths[text] = Path(text, parent, word, score=-guess)
            costs = paths[text].costs
            costs[word.classes[1]] = min(cost, costs.get(word.classes[1], math.inf))
        return list(self._fitting(paths.values(), divisor) if weight else paths.values())

    def _fitting(self, paths: Iterable[Path], divisor: int) -> Iterator[Path]:
        found = [(path, self._tokenize(path)) for path in paths]
        if not found:
            return
        best, known = found[0]
        floor = min(known, len(best.ids) - LAG)
        shared = [min(known, common_length(path.ids, best.ids)) for path, known in found]
        call, trunk = Call(MAX_TEXTS, MAX_NODES // divisor), min(each for each in shared if each >= floor)
        for (path, _), own in zip(found, shared, strict=True):
            if own >= floor and call.takes(path.ids[trunk:-1], is_needed=path is best):
                yield path

    def _tokenize(self, path: Path) -> int:
        """Give a path its tokens, and return how many of them its parent has scored."""
        parent, tokenizer = path.parent or path, self._encoder.tokenizer
        text = parent.recent + path.word.text
        parent.recent_ids = parent.recent_ids or tuple(tokenizer.encode(parent.recent))
        before, after = parent.recent_ids, tuple(tokenizer.encode(text))
        taken_back = before[(shared := common_length(before, after)) :]
        kept = len(parent.ids) - len(taken_back)
        if kept < len(self._start) or parent.ids[kept:] != taken_back:  # `recent` starts within a token
            text, kept, shared = path.word.text, len(parent.ids), 0
            after = tuple(tokenizer.encode(text))
        path.ids, path.recent = (*parent.ids[:kept], *after[shared:]), text[-LOOK_BACK:]
        if lost_characters(tokenizer, text, after):  # the model reads on as if it were not there
            path.ids, path.recent, kept = parent.ids, parent.recent, len(parent.ids)
        path.sums = parent.sums[: kept + 1]
        return kept

    def _score(self, paths: list[Path], column: int) -> None:
        encoder, start = self._encoder, self._start
        # A long text loses its start in steps. Where depends on an earlier column, which every way of typing has.
        length = len(next(beam for beam in reversed(self._beams[:column]) if beam)[0].ids)
        cut = len(start) + encoder.dropped(length + encoder.cut_step - encoder.context_length)
        room = encoder.context_length + 1 + cut - len(start)
        unread = [path for path in paths if cut < len(path.sums) <= len(path.ids) <= room]
        if unread:
            shared = min(common_length(*(path.ids for path in unread)), *(len(path.sums) - 1 for path in unread))
            shared = max(shared, cut)
            tails = [path.ids[shared:] for path in unread]
            found = self._scorer.score_tails(start + unread[0].ids[cut:shared], tails)
            for path, values in zip(unread, found, strict=True):
                path.sums = [*path.sums[:-1], *accumulate(values[len(path.sums) - 1 - shared :], initial=path.sums[-1])]
        for path in paths:
            parent = path.parent or path
            gain = path.sums[-1] - parent.sums[-1]
            if len(path.sums) <= len(path.ids) or path.ids == parent.ids:  # the model could not read it
                gain = -path.word.cost - HOPELESS
                path.sums = [*path.sums, *[path.sums[-1]] * (len(path.ids) + 1 - len(path.sums))]
            if path.word.origin is Origin.USER:  # it has never seen that
                gain = max(gain, -path.word.cost)
            path.log_probability = parent.log_probability + gain
            path.score = self._weight * path.log_probability - min(path.costs.values())
