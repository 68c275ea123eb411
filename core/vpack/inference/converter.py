"""From a reading, such as pinyin or kana, to text. docs/reference/conversion.md states the rules."""

import math
from contextlib import suppress
from dataclasses import dataclass

from vpack.errors import InputError, UnscorableError
from vpack.graphs.engine import Engine
from vpack.inference.candidates import Candidates, Conversion
from vpack.inference.completer import CompleterStats, Suggestions
from vpack.inference.encoder import TextEncoder
from vpack.inference.paths import BEAM, MAX_NODES, Path, Paths
from vpack.inference.reading import Prompter
from vpack.inference.scorer import Scorer
from vpack.inference.search import Call
from vpack.lexicon.known import KnownWords
from vpack.lexicon.lattice import Lattice
from vpack.lexicon.readings import Readings
from vpack.lexicon.table import LexiconTable
from vpack.lexicon.user_words import UserWords

# Converter.swift has the same.
MAX_READING, MAX_COUNT = 256, 1000


@dataclass(frozen=True)
class ConversionWeights:
    model: float = 0
    """The model's share of a score. The dictionary has the rest."""
    prompt: float = 0
    """How much the log-probability after a reading's prompt counts besides."""

    def __post_init__(self) -> None:
        if not (0 <= self.model < 1 and 0 <= self.prompt < math.inf):
            raise InputError("the model's weight must be from 0 to under 1, and the prompt's 0 or more")


@dataclass(frozen=True)
class Conversions(Suggestions[Conversion]):
    """A sequence of texts for the whole reading, best first, and then of words for its start."""

    conversions: tuple[Conversion, ...]
    graph: str
    runtime: str
    calls: int

    @property
    def _items(self) -> tuple[Conversion, ...]:
        return self.conversions


class Converter:
    """Converts readings on one graph. Use one converter for each thread: it remembers the last reading's search."""

    def __init__(
        self,
        engine: Engine,
        encoder: TextEncoder,
        lexicon: LexiconTable,
        readings: Readings,
        weights: ConversionWeights,
        user_words: UserWords | None = None,
        allow_offensive: bool = False,
    ) -> None:
        self.engine, self.weights, self.user_words = engine, weights, user_words or UserWords()
        self._readings, self._scorer = readings, Scorer(engine, encoder)
        self._known = KnownWords(encoder.words, lexicon, self.user_words, allow_offensive)
        self._lattice, self._texts = Lattice(readings, self.user_words), 0
        self._paths: Paths | None = None

    @property
    def stats(self) -> CompleterStats:
        return CompleterStats.of(self.engine, self._texts)

    def forget(self) -> None:
        """Drop the cache. The results do not depend on it."""
        self._lattice.columns, self._paths = [], None
        self._scorer.forget()

    def convert(self, reading: str, context: str = "", count: int = 5) -> Conversions:
        """Give up to `count` texts for what was typed after the context."""
        if not 1 <= count <= MAX_COUNT:
            raise InputError(f"the number of candidates is {count}; it must be 1 to {MAX_COUNT:,}")
        if len(reading) > MAX_READING:
            raise InputError(
                f"the reading has {len(reading):,} characters, over the limit of {MAX_READING}; commit its start first"
            )
        self._scorer.encoder.encode(reading, "the reading")
        before, found = self.engine.usage.calls, list[Conversion]()
        if reading:
            paths = self._search(reading, context)
            candidates = Candidates(reading, self._lattice, paths, self._known)
            found = candidates.first(count, self._rescored(candidates, context))
        self._texts += 1
        runner = self.engine.runner
        return Conversions(tuple(found), runner.graph, runner.program.runtime, self.engine.usage.calls - before)

    def _search(self, reading: str, context: str) -> Paths:
        kept, paths = self._lattice.move_to(reading), self._paths
        if paths is None or paths.context != context:
            self._paths = None  # in case the next line fails
            paths = self._paths = Paths(self._readings, self._known, self._scorer, self.weights.model, context)
        paths.extend(kept, [column.words for column in self._lattice.columns])
        return paths

    def _rescored(self, candidates: Candidates, context: str) -> dict[Path, float]:
        """Add the scores after the reading's prompt, for as many as fit in a call. The others get the worst."""
        scores = candidates.sentences()
        # More keys are sure to follow half a syllable, so the call is saved.
        if not self.weights.prompt or len(scores) < 2 or candidates.is_within_syllable:
            return scores
        fitting, call = {}, Call(BEAM, MAX_NODES)
        with suppress(UnscorableError):  # the reading is too long for the prompt, or the tokenizer would lose some
            prompter = Prompter(self._scorer.encoder, context, next(candidates.literals()), keep_end=True)
            found, _ = prompter.tokens([path.text for path in scores])
            fitting = {text: ids for text, ids in found.items() if call.takes(ids.output[:-1])}
        if len(fitting) < 2:
            return scores
        sums = self._scorer.score_prompted(fitting)
        worst = min(sums.values())
        scores = {path: score + self.weights.prompt * sums.get(path.text, worst) for path, score in scores.items()}
        return dict(sorted(scores.items(), key=lambda each: -each[1]))
