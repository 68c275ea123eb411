"""Candidate scoring that reuses the last context's KV cache, as a keyboard does from one keystroke to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, overload

import numpy as np

from vpack.errors import UnscorableError
from vpack.graphs.engine import EMPTY, Engine, Snapshot, TailScores
from vpack.inference.encoder import TextEncoder, TokenizedPool, require_candidates
from vpack.inference.reading import Conversion, Prompter, ReadingScore, ReadingScores
from vpack.model.tokens import Ids, common_length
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
    token_log_probabilities: tuple[float, ...]
    boundary_retokenized: bool
    """Whether the candidate changed how the end of the context is tokenized."""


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

    def __init__(self, engine: Engine, encoder: TextEncoder) -> None:
        self.engine, self.encoder = engine, encoder
        # A reading's prompt parts from the plain context at its start, so each has its own cache.
        self.snapshot = self._prompt_snapshot = EMPTY
        self._pools = self._hits = self._reused = 0

    @property
    def stats(self) -> ScorerStats:
        usage, computed = self.engine.usage, self.engine.tokens_computed
        return ScorerStats(self._pools, self._hits, self._reused, computed, usage.calls, usage.multiply_adds)

    def forget(self) -> None:
        """Drop the cached context."""
        self.snapshot = self._prompt_snapshot = EMPTY

    @overload
    def score(self, context: str, candidates: Sequence[str], *, reading: None = None) -> Scores: ...

    @overload
    def score(self, context: str, candidates: Sequence[str], *, reading: str) -> ReadingScores: ...

    def score(self, context: str, candidates: Sequence[str], *, reading: str | None = None) -> Scores | ReadingScores:
        """Return the log-probability of each candidate's tokens after the prefix that the whole pool shares.

        With a `reading`, return that, the log-probability after the model's prompt, and their weighted sum.
        """
        if reading is not None:
            return self._by_reading(context, candidates, reading)
        pool, before = self.encoder.pool(context, candidates), self.stats
        scored = self._plain(pool, candidates)
        return Scores(scored, pool.shared, len(pool.context), **self._count_pool(before))

    def _plain(self, pool: TokenizedPool, candidates: Sequence[str]) -> tuple[CandidateScore, ...]:
        scores, self.snapshot = self._run(self.snapshot, pool.context[: pool.shared], pool.tails)
        return tuple(
            CandidateScore(
                text=text,
                log_probability_sum=(total := self._sum(text, values)),
                log_probability_mean=total / len(tail),
                scored_tokens=len(tail),
                token_ids=tail,
                pieces=tuple(map(self.encoder.tokenizer.piece, tail)),
                token_log_probabilities=tuple(values.tolist()),
                boundary_retokenized=sequence[: len(pool.context)] != pool.context,
            )
            for text, sequence, tail, values in zip(candidates, pool.sequences, pool.tails, scores, strict=True)
        )

    def _by_reading(self, context: str, candidates: Sequence[str], reading: str) -> ReadingScores:
        prompter, before = Prompter(self.encoder, context, reading), self.stats
        require_candidates(candidates)
        conversions, refused = prompter.conversions(candidates)
        weight, generated = prompter.rules.lm_weight, self._generated(conversions)
        plain, refused_plain = self._plain_where_possible(context, candidates) if weight else ({}, {})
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
        """Score each output after its prompt. A long one has a shorter prompt, and goes first: the rest stay cached."""
        sums: dict[str, float] = {}
        for prompt in sorted({each.prompt for each in conversions.values()}, key=len):
            outputs = {text: each.output for text, each in conversions.items() if each.prompt == prompt}
            scores, self._prompt_snapshot = self._run(self._prompt_snapshot, prompt, list(outputs.values()))
            sums |= {text: self._sum(text, values) for text, values in zip(outputs, scores, strict=True)}
        return sums

    def _plain_where_possible(
        self, context: str, candidates: Sequence[str]
    ) -> tuple[dict[str, float], dict[str, UnscorableError]]:
        """Score as one pool the candidates that can be scored alone, and say why each other one cannot."""
        refused: dict[str, UnscorableError] = {}
        try:
            pool = self.encoder.pool(context, candidates)
        except UnscorableError:
            for text in candidates:
                try:
                    self.encoder.pool(context, [text])
                except UnscorableError as error:
                    refused[text] = error
            if not (candidates := [text for text in candidates if text not in refused]):
                return {}, refused
            pool = self.encoder.pool(context, candidates)
        return {each.text: each.log_probability_sum for each in self._plain(pool, candidates)}, refused

    def _run(self, cached: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        # The last shared token always runs again: the KV cache has its keys and values, but not its logits.
        reused = common_length(cached.ids, shared[:-1])
        distinct = list(dict.fromkeys(tails))  # candidates that normalize to one text are scored once, and tie
        found, snapshot = self.engine.score(cached.rewound(reused), shared[reused:], distinct)
        self._reused += reused
        return TailScores(list(map(dict(zip(distinct, found, strict=True)).__getitem__, tails)), snapshot)

    def _sum(self, text: str, values: Array) -> float:
        if not np.isfinite(values).all():
            raise UnscorableError(f"the score of {text!r} is not finite; run `vpack verify`", "not_finite")
        return float(values.sum(dtype=self.encoder.rules.sum_dtype))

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
