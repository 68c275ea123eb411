"""Candidate scoring that reuses the last context's KV cache, as a keyboard does from one keystroke to the next."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vpack.errors import InputError, UnscorableError
from vpack.graphs.engine import EMPTY, Branch, Engine, Snapshot, TailScores, in_groups
from vpack.inference.encoder import TextEncoder, TokenizedPool
from vpack.inference.reading import PromptedIds, Prompter
from vpack.inference.scores import CandidateScore, Scores
from vpack.messages import counted
from vpack.model.tokens import Ids, common_length, log_softmax
from vpack.types import Array

MAX_CANDIDATES = 10_000
_UNSCORED = TokenizedPool((), {}, 0)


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

    def score(
        self,
        context: str,
        candidates: Sequence[str],
        *,
        priors: Sequence[float] | None = None,
        reading: str | None = None,
        whole_words: bool = False,
        keep_end: bool = True,
    ) -> Scores:
        """Score each candidate after the context, or give it a `problem`. docs/reference/ranking.md states the rules.

        Each of `priors` is added to its candidate's score. With a `reading`, candidates are also scored as its
        conversions. `whole_words` scores the end of each one's last word too. Without `keep_end`, a context that the
        model cannot read whole is refused.
        """
        priors = [0.0] * len(candidates) if priors is None else priors
        _check_request(candidates, priors)
        if reading is not None and whole_words:
            raise InputError("a reading's prompt scores its own end; leave out --whole-words or --reading")
        before, prompt = self.stats, self.encoder.rules.reading_prompt
        prompted, refused = self._prompted(context, candidates, reading, keep_end)
        weight = prompt.lm_weight if prompt and reading is not None else 1.0
        pool = _UNSCORED
        if weight or not prompted:  # with no prompt scored, the plain score is all that there is to go by
            pool = self.encoder.scorable_pool(context, candidates, keep_end=keep_end, reads_last=whole_words)
        generated, plain = self.score_prompted(prompted), self._plain(pool, whole_words)

        def scored(text: str, prior: float | None) -> CandidateScore:
            if prior is None or not math.isfinite(prior := float(prior)):
                problem = f"its prior is {prior}; give a finite number, such as the logarithm of a count plus one"
                return CandidateScore(text=text, final_score=None, problem=problem, reason="invalid_prior")
            own = replace(plain.get(text) or CandidateScore(text=text, final_score=None), prior=prior)
            if ids := prompted.get(text):
                own = replace(own, gen_score=generated[text], prompt_ids=ids.prompt, output_ids=ids.output)
            if error := refused.get(text) or pool.problems.get(text):
                return replace(own, problem=str(error), reason=error.reason)
            return replace(own, final_score=(own.gen_score or 0) + weight * (own.lm_score or 0) + prior)

        self._pools, self._hits = self._pools + 1, self._hits + (self._reused > before.tokens_reused)
        after = self.stats
        return Scores(
            candidates=tuple(map(scored, candidates, priors)),
            lm_weight=weight,
            common_prefix_tokens_including_bos=pool.shared,
            context_tokens_including_bos=len(pool.context),
            graph=self.engine.runner.graph,
            runtime=self.engine.runner.program.runtime,
            calls=after.calls - before.calls,
            multiply_adds=None if after.multiply_adds is None else after.multiply_adds - (before.multiply_adds or 0),
            tokens_computed=after.tokens_computed - before.tokens_computed,
            tokens_reused=after.tokens_reused - before.tokens_reused,
        )

    def score_tails(self, shared: Ids, tails: Sequence[Ids]) -> list[list[float]]:
        """Give the log-probability of each token of each tail."""
        scores, self.snapshot = self._run(self.snapshot, shared, tails)
        if not np.isfinite(np.concatenate(scores)).all():
            raise UnscorableError("the model's scores are not finite; run `vpack verify`", "not_finite")
        return [values.tolist() for values in scores]

    def _plain(self, pool: TokenizedPool, whole_words: bool) -> dict[str, CandidateScore]:
        if not pool.sequences:
            return {}
        scores, self.snapshot = self._run(self.snapshot, pool.context[: pool.shared], pool.tails)
        ends = self._word_ends(list(pool.sequences.values())) if whole_words else {}
        return {
            text: CandidateScore(
                text=text,
                final_score=None,
                log_probability_sum=(total := self._sum(text, values, ends.get(sequence, 0))),
                lm_score=total,
                log_probability_mean=total / len(tail),
                scored_tokens=len(tail),
                token_ids=tail,
                pieces=tuple(map(self.encoder.spelling.shown, tail)),
                token_log_probabilities=tuple(values.tolist()),
                boundary_retokenized=sequence[: len(pool.context)] != pool.context,
                end_log_probability=ends.get(sequence),
            )
            for (text, sequence), tail, values in zip(pool.sequences.items(), pool.tails, scores, strict=True)
        }

    def _word_ends(self, sequences: Sequence[Ids]) -> dict[Ids, float]:
        """Score the end of the word that each sequence ends in. After anything else, such as a phrase, it is 0."""
        vocabulary, engine, trunk = self.encoder.vocabulary, self._logits_engine, self.snapshot
        words = {ids: vocabulary.last_word(ids) for ids in sequences}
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

    def _prompted(
        self, context: str, candidates: Sequence[str], reading: str | None, keep_end: bool
    ) -> tuple[dict[str, PromptedIds], dict[str, UnscorableError]]:
        if reading is None:
            return {}, {}
        try:
            prompter = Prompter(self.encoder, context, reading, keep_end)
        except UnscorableError as error:  # a reading that cannot be used is every candidate's problem
            return {}, dict.fromkeys(candidates, error)
        return prompter.tokens(candidates)

    def score_prompted(self, prompted: Mapping[str, PromptedIds]) -> dict[str, float]:
        """Score each output after its prompt. Prompts cut for a long output go first, so the full one stays cached."""
        sums: dict[str, float] = {}
        for prompt in sorted({each.prompt for each in prompted.values()}, key=len):
            outputs = {text: each.output for text, each in prompted.items() if each.prompt == prompt}
            scores, self._prompt_snapshot = self._run(self._prompt_snapshot, prompt, list(outputs.values()))
            sums |= {text: self._sum(text, values) for text, values in zip(outputs, scores, strict=True)}
        return sums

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


def _check_request(candidates: Sequence[str], priors: Sequence[float]) -> None:
    if isinstance(candidates, str):
        raise InputError("the candidates are one string; give a list of them")
    if isinstance(priors, Mapping):
        raise InputError("the priors are a mapping; give a list of them, in the order of the candidates")
    if len(candidates) > MAX_CANDIDATES:
        message = f"{len(candidates):,} candidates is over the limit of {MAX_CANDIDATES:,}; split the list"
        raise UnscorableError(message, "too_many_candidates")
    if len(priors) != len(candidates):
        given = f"{counted(len(priors), 'prior')} for {counted(len(candidates), 'candidate')}"
        raise InputError(f"{given}; give one for each, in the same order")
