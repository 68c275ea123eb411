"""A conversion's list: sentences and words for the whole reading, its own forms, and then words for its start."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, filterfalse, islice, takewhile

from vpack.inference.paths import BEAM, Path, Paths
from vpack.lexicon.known import KnownWords
from vpack.lexicon.lattice import Lattice, Origin, Word
from vpack.lexicon.readings import EDGE
from vpack.lexicon.syllables import Edge, Kind, cheapest_way, costs_after

# Candidates.swift has the same.
BEFORE_LITERALS = 5
"""So many sentences come before the reading's own forms."""
FAR_BEHIND, NEAR, SLACK = 10.0, 3.0, 1.0
"""In nats. A sentence so far behind the best is left out. A user's word counts as no further behind than the second.
A word may read its keys in a way that costs the third more than need be."""


@dataclass(frozen=True)
class Conversion:
    text: str
    used: int
    """How many of the typed characters it stands for."""
    rest: str
    """The others, which are still to convert once it is committed."""
    reading: str
    """As the dictionary has it, for `UserWords.learn`."""
    score: float | None = None
    """None unless it is one of the search's best sentences."""


class Candidates:
    def __init__(self, typed: str, lattice: Lattice, paths: Paths, known: KnownWords) -> None:
        self._typed, self._lattice, self._paths, self._known = typed, lattice, paths, known
        self._syllables, self._after = lattice.readings.syllables, costs_after(lattice.edges, len(typed))

    @cached_property
    def _way(self) -> list[Edge]:
        return list(cheapest_way(self._lattice.edges, len(self._typed)))

    def sentences(self) -> dict[Path, float]:
        """Give the best paths through all the keys, with their scores, best first."""
        paths = self._paths
        scores = {path: paths.final_score(path) for column in paths.columns[len(self._typed) :] for path in column}
        best: dict[str, Path] = {}
        for path in filter(paths.is_allowed, sorted(scores, key=lambda path: -scores[path])):
            if len(best) == BEAM or (best and scores[path] < scores[next(iter(best.values()))] - FAR_BEHIND):
                break
            best.setdefault(path.text, path)
        return {path: scores[path] for path in best.values()}

    @property
    def is_within_syllable(self) -> bool:
        """Say whether the keys are typed in full, but for the last syllable."""
        kinds = {edge.rule.kind for edge in self._way}
        return Kind.UNFINISHED in kinds and Kind.INITIAL not in kinds

    def literals(self) -> Iterator[str]:
        """Write the reading in each script, and as it was typed."""
        scripts = self._syllables.scripts
        for script in scripts:
            yield "".join(script.text_of(edge) or scripts[0].text_of(edge) or edge.keys for edge in self._way)
        yield self._typed

    def first(self, count: int, sentences: dict[Path, float]) -> list[Conversion]:
        """Words for the start get a third of the places, and any that are left."""
        parts = list(islice(_distinct(self._parts(next(iter(sentences), None))), count))
        wholes = islice(_distinct(self._wholes(sentences)), count - min(len(parts), (count + 1) // 3))
        return [*wholes, *parts][:count]

    def _wholes(self, sentences: dict[Path, float]) -> Iterator[Conversion]:
        length = len(self._typed)
        found = {path.text: self._conversion(path.words(), length, score) for path, score in sentences.items()}
        picked = (found.get(each.text, each) for each in self._words(length, only_picked=True))
        shortcuts, literals = (
            (found.get(text) or Conversion(text, length, "", self._typed) for text in texts)
            for texts in (self._shortcuts(), self.literals())
        )
        best = list(found.values())
        return chain(picked, shortcuts, best[:BEFORE_LITERALS], literals, best, self._words(length))

    def _shortcuts(self) -> list[str]:
        picks = self._lattice.shortcuts.get(self._typed, {})
        self._known.move_to("", "")
        return sorted(filterfalse(self._known.is_blocked, picks), key=lambda text: (-picks[text], text))

    def _parts(self, best: Path | None) -> Iterator[Conversion]:
        """First comes the best sentence's first word, then the others of its length, and then the longest."""
        words = best.words() if best else []
        count = len(list(takewhile(lambda word: word.origin is Origin.KEYS, words))) or 1
        if own := words[count].start if words[count:] else 0:
            yield self._conversion(words[:count], own)
        for used in sorted(range(1, len(self._typed)), key=lambda used: (used != own, -used)):
            yield from self._words(used)

    def _words(self, used: int, only_picked: bool = False) -> Iterator[Conversion]:
        """List the words for so many keys: the user's, then those that were scored, and then the commonest."""
        columns = slice(used, None if used == len(self._typed) else used + 1)
        # A word for all the keys leaves no rest that could suffer, so it may be listed however it reads them.
        most = math.inf if columns.stop is None and not only_picked else self._after[0] + SLACK
        words = [
            word
            for column in self._lattice.columns[columns]
            for word in takewhile(lambda word: not word.start and word.origin <= Origin.USER, column.words)
            if word.spelling + self._after[used] <= most and (word.picks or not only_picked)
        ]
        if not words:
            return
        scores = {path.text: path.score for column in self._paths.columns[columns] for path in column}
        least = max(scores.values(), default=0) - NEAR

        def place(word: Word) -> tuple[bool, float, float]:
            score = scores.get(word.text, -math.inf)
            score = max(score, least) + 2 * math.log(word.picks) if word.picks else score
            joining = self._lattice.readings.connection(EDGE[1], word.classes[0])
            return not word.picks, -score, word.cost + word.spelling + joining

        self._known.move_to("", "")
        allowed = (word for word in sorted(words, key=place) if not self._known.is_blocked(word.text))
        yield from (self._conversion([word], used) for word in allowed)

    def _conversion(self, words: list[Word], used: int, score: float | None = None) -> Conversion:
        text, units = "".join(word.text for word in words), "".join(word.units for word in words)
        return Conversion(text, used, self._typed[used:], self._syllables.written(units), score)


def _distinct(found: Iterable[Conversion]) -> Iterator[Conversion]:
    seen = set[str]()
    for each in found:
        if each.text not in seen:
            seen.add(each.text)
            yield each
