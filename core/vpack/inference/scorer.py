"""Candidate scoring that reuses the last context's KV cache, as a keyboard does from one keystroke to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpack.errors import UnscorableError
from vpack.graphs.engine import EMPTY, Engine
from vpack.inference.encoder import TextEncoder
from vpack.model.tokens import Ids, common_length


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


class Scorer:
    """Scores pools on one graph. Use one scorer for each thread: it remembers the last context."""

    def __init__(self, engine: Engine, encoder: TextEncoder) -> None:
        self.engine, self.encoder = engine, encoder
        self.snapshot = EMPTY
        self._pools = self._hits = self._reused = 0

    @property
    def stats(self) -> ScorerStats:
        usage, computed = self.engine.usage, self.engine.tokens_computed
        return ScorerStats(self._pools, self._hits, self._reused, computed, usage.calls, usage.multiply_adds)

    def forget(self) -> None:
        """Drop the cached context."""
        self.snapshot = EMPTY

    def score(self, context: str, candidates: Sequence[str]) -> Scores:
        """Return the log-probability of each candidate's tokens after the prefix that the whole pool shares."""
        pool, before = self.encoder.pool(context, candidates), self.stats
        shared = pool.context[: pool.shared]
        # The last shared token always runs again: the KV cache has its keys and values, but not its logits.
        reused = common_length(self.snapshot.ids, shared[:-1])
        tails = list(dict.fromkeys(pool.tails))  # candidates that normalize to one text are scored once, and tie
        found, self.snapshot = self.engine.score(self.snapshot.rewound(reused), shared[reused:], tails)
        scores = map(dict(zip(tails, found, strict=True)).__getitem__, pool.tails)
        self._pools, self._hits, self._reused = self._pools + 1, self._hits + bool(reused), self._reused + reused

        scored = []
        for text, sequence, values in zip(candidates, pool.sequences, scores, strict=True):
            if not np.isfinite(values).all():
                raise UnscorableError(f"the score of {text!r} is not finite; run `vpack verify`", "not_finite")
            total, tail = float(values.sum(dtype=self.encoder.rules.sum_dtype)), sequence[pool.shared :]
            scored.append(
                CandidateScore(
                    text=text,
                    log_probability_sum=total,
                    log_probability_mean=total / len(tail),
                    scored_tokens=len(tail),
                    token_ids=tail,
                    pieces=tuple(map(self.encoder.tokenizer.piece, tail)),
                    token_log_probabilities=tuple(values.tolist()),
                    boundary_retokenized=sequence[: len(pool.context)] != pool.context,
                )
            )
        after = self.stats
        return Scores(
            candidates=tuple(scored),
            common_prefix_tokens_including_bos=pool.shared,
            context_tokens_including_bos=len(pool.context),
            graph=self.engine.runner.graph,
            runtime=self.engine.runner.program.runtime,
            calls=after.calls - before.calls,
            multiply_adds=None if after.multiply_adds is None else after.multiply_adds - (before.multiply_adds or 0),
            tokens_computed=after.tokens_computed - before.tokens_computed,
            tokens_reused=reused,
        )
