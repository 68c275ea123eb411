"""Candidate scoring that reuses the last context's KV cache, as a keyboard does from one keystroke to the next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, overload

import numpy as np

from vpack.errors import InputError, UnscorableError
from vpack.graphs.engine import EMPTY, Branch, Engine, Snapshot, TailScores, in_groups
from vpack.inference.encoder import TextEncoder, TokenizedPool, require_candidates
from vpack.inference.reading import Conversion, Prompter, ReadingScore, ReadingScores
from vpack.model.tokens import Ids, common_length, log_softmax
from vpack.types import Array


@dataclass(frozen=True)
class CandidateScore:
    text: str
    log_probability_sum: float
    log_probability_mean: float
    scored_tokens: int
    token_ids: Ids
    """The scored tokens: those after the prefix that the whole pool shares."""
    pieces: tuple[str, ...]
    """The same tokens as text."""
    token_log_probabilities: tuple[float, ...]
    boundary_retokenized: bool
    """Whether the candidate changed how the end of the context is tokenized."""
    end_log_probability: float | None = None
    """With `whole_words`: that its last word ends there. The sum includes it."""


@dataclass(frozen=True)
class Scores:
    """A pool's scores in the order given, and what they cost."""

    candidates: tuple[CandidateScore, ...]
    common_prefix_tokens_including_bos: int
    context_tokens_including_bos: int
    graph: str
    runtime: str
    calls: int
    multiply_adds: int | None
    """None where the runtime cannot count them, as with Core ML."""
    tokens_computed: int
    tokens_reused: int

    @property
    def sums(self) -> list[float]:
        return [candidate.log_probability_sum for candidate in self.candidates]

    def ranked(self) -> list[CandidateScore]:
        """Sort the candidates, best first; ties keep the order given."""
        return sorted(self.candidates, key=lambda candidate: -candidate.log_probability_sum)


@dataclass(frozen=True)
class ScorerStats:
    """Totals since the scorer was made. A hit is a pool that reused one or more tokens."""

    pools: int
    hits: int
    tokens_reused: int
    tokens_computed: int
    calls: int
    multiply_adds: int | None


class _Cost(TypedDict):
    graph: str
    runtime: str
    calls: int
    multiply_adds: int | None
    tokens_computed: int
    tokens_reused: int


class Scorer:
    """Scores pools on one graph. Use one scorer for each thread: it remembers the last context."""

    def __init__(self, engine: Engine, encoder: TextEncoder, for_logits: Callable[[], Engine] | None = None) -> None:
        """`for_logits` makes the engine that scores the ends of words, if this one gives no logits."""
        self.engine, self.encoder = engine, encoder
        self._engines, self._for_logits = [engine], for_logits
        # A reading's prompt and the plain context differ from their start, so each has its own cache.
        self.snapshot = self._prompt_snapshot = EMPTY
        self._pools = self._hits = self._reused = 0

    @property
    def stats(self) -> ScorerStats:
        usage, computed = self.engine.usage, sum(engine.tokens_computed for engine in self._engines)
        return ScorerStats(self._pools, self._hits, self._reused, computed, usage.calls, usage.multiply_adds)

    def forget(self) -> None:
        """Drop the cached context."""
        self.snapshot = self._prompt_snapshot = EMPTY

    @overload
    def score(
        self,
        context: str,
        candidates: Sequence[str],
        *,
        reading: None = None,
        whole_words: bool = False,
        keep_end: bool = False,
    ) -> Scores: ...

    @overload
    def score(
        self,
        context: str,
        candidates: Sequence[str],
        *,
        reading: str,
        whole_words: bool = False,
        keep_end: bool = False,
    ) -> ReadingScores: ...

    def score(
        self,
        context: str,
        candidates: Sequence[str],
        *,
        reading: str | None = None,
        whole_words: bool = False,
        keep_end: bool = False,
    ) -> Scores | ReadingScores:
        """Return the log-probability of each candidate's tokens after the prefix that the whole pool shares.

        With a `reading`, return that, the log-probability after the model's prompt, and their weighted sum.
        `whole_words` scores the end of each candidate's last word too. `keep_end` cuts a context that does not fit.
        """
        if reading is not None:
            if whole_words:
                raise InputError("a reading's prompt scores its own end; leave out --whole-words or --reading")
            return self._by_reading(context, candidates, reading, keep_end)
        try:
            pool, before = self.encoder.pool(context, candidates, keep_end=keep_end, reads_last=whole_words), self.stats
        except UnscorableError as error:
            if error.reason != "context_length" or keep_end or not context:
                raise
            raise UnscorableError(f"{error}; --keep-end cuts the context to fit", error.reason) from None
        scored = self._plain(pool, candidates, whole_words)
        return Scores(scored, pool.shared, len(pool.context), **self._count_pool(before))

    def _plain(
        self, pool: TokenizedPool, candidates: Sequence[str], whole_words: bool = False
    ) -> tuple[CandidateScore, ...]:
        scores, self.snapshot = self._run(self.snapshot, pool.context[: pool.shared], pool.tails)
        ends = self._word_ends(pool.sequences) if whole_words else {}
        return tuple(
            CandidateScore(
                text=text,
                log_probability_sum=(total := self._sum(text, values, ends.get(sequence, 0))),
                log_probability_mean=total / len(tail),
                scored_tokens=len(tail),
                token_ids=tail,
                pieces=tuple(map(self.encoder.spelling.shown, tail)),
                token_log_probabilities=tuple(values.tolist()),
                boundary_retokenized=sequence[: len(pool.context)] != pool.context,
                end_log_probability=ends.get(sequence),
            )
            for text, sequence, tail, values in zip(candidates, pool.sequences, pool.tails, scores, strict=True)
        )

    def _word_ends(self, sequences: Sequence[Ids]) -> dict[Ids, float]:
        """Score the end of the word that each sequence ends in. After anything else, such as a phrase, it is 0."""
        vocabulary, engine, trunk = self.encoder.vocabulary, self._logits_engine, self.snapshot
        words = {ids: vocabulary.words.trailing(vocabulary.text_of(ids)) for ids in sequences}
        ends = dict.fromkeys(words, 0.0)
        for group in in_groups(sorted(filter(words.get, words), key=len), engine.rows):
            read = engine.grow(trunk, [Branch(EMPTY, ids[len(trunk.ids) :]) for ids in group])
            for ids, (logits, _) in zip(group, read, strict=True):
                ends[ids] = vocabulary.end_log_probability(log_softmax(logits), words[ids])
        return ends

    @cached_property
    def _logits_engine(self) -> Engine:
        if self._for_logits:
            self._engines.append(self._for_logits())
            self._engines[-1].usage = self.engine.usage
        return self._engines[-1]

    def _by_reading(self, context: str, candidates: Sequence[str], reading: str, keep_end: bool) -> ReadingScores:
        context = self.encoder.last_characters(context) if keep_end else context
        prompter, before = Prompter(self.encoder, context, reading), self.stats
        require_candidates(candidates)
        conversions, refused = prompter.conversions(candidates)
        weight, generated = prompter.rules.lm_weight, self._generated(conversions)
        plain, refused_plain = self._plain_where_possible(context, candidates, keep_end) if weight else ({}, {})
        if not generated and not plain:
            raise refused[candidates[0]]
        scored = []
        for text in candidates:
            gen, lm, problem = generated.get(text), plain.get(text), refused.get(text) or refused_plain.get(text)
            final = None if gen is None or problem else gen + weight * (lm or 0)
            prompt, output = conversions.get(text, ((), ()))
            scored.append(ReadingScore(text, gen, lm, final, prompt, output, str(problem) if problem else None))
        return ReadingScores(tuple(scored), weight, **self._count_pool(before))

    def _generated(self, conversions: Mapping[str, Conversion]) -> dict[str, float]:
        """Score each output after its prompt. Prompts cut for a long output go first, so the full one stays cached."""
        sums: dict[str, float] = {}
        for prompt in sorted({each.prompt for each in conversions.values()}, key=len):
            outputs = {text: each.output for text, each in conversions.items() if each.prompt == prompt}
            scores, self._prompt_snapshot = self._run(self._prompt_snapshot, prompt, list(outputs.values()))
            sums |= {text: self._sum(text, values) for text, values in zip(outputs, scores, strict=True)}
        return sums

    def _plain_where_possible(
        self, context: str, candidates: Sequence[str], keep_end: bool
    ) -> tuple[dict[str, float], dict[str, UnscorableError]]:
        """Score as one pool the candidates that can be scored alone, and say why each other one cannot."""
        refused: dict[str, UnscorableError] = {}
        try:
            pool = self.encoder.pool(context, candidates, keep_end=keep_end)
        except UnscorableError:
            for text in candidates:
                try:
                    self.encoder.pool(context, [text], keep_end=keep_end)
                except UnscorableError as error:
                    refused[text] = error
            if not (candidates := [text for text in candidates if text not in refused]):
                return {}, refused
            pool = self.encoder.pool(context, candidates, keep_end=keep_end)
        return {each.text: each.log_probability_sum for each in self._plain(pool, candidates)}, refused

    def _run(self, cached: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        # The last shared token always runs again: the KV cache has its keys and values, but not its logits.
        reused = common_length(cached.ids, shared[:-1])
        distinct = list(dict.fromkeys(tails))  # candidates that normalize to one text are scored once, and tie
        found, snapshot = self.engine.score(cached.rewound(reused), shared[reused:], distinct)
        self._reused += reused
        return TailScores(list(map(dict(zip(distinct, found, strict=True)).__getitem__, tails)), snapshot)

    def _sum(self, text: str, values: Array, end: float = 0) -> float:
        if not (np.isfinite(values).all() and np.isfinite(end)):
            raise UnscorableError(f"the score of {text!r} is not finite; run `vpack verify`", "not_finite")
        return float(values.sum(dtype=self.encoder.rules.sum_dtype)) + end

    def _count_pool(self, before: ScorerStats) -> _Cost:
        """Add a pool to the totals, and return what it cost."""
        self._pools, self._hits = self._pools + 1, self._hits + (self._reused > before.tokens_reused)
        after = self.stats
        return _Cost(
            graph=self.engine.runner.graph,
            runtime=self.engine.runner.program.runtime,
            calls=after.calls - before.calls,
            multiply_adds=None if after.multiply_adds is None else after.multiply_adds - (before.multiply_adds or 0),
            tokens_computed=after.tokens_computed - before.tokens_computed,
            tokens_reused=after.tokens_reused - before.tokens_reused,
        )
