"""What ranking gives: each candidate's scores or its problem, and their order."""

import math
from dataclasses import dataclass

from vpack.model.tokens import Ids


@dataclass(frozen=True, kw_only=True)
class CandidateScore:
    text: str
    final_score: float | None
    """What decides the order: the prior, plus `lm_score` or, by reading, `gen_score` + `lm_weight` × `lm_score`."""
    problem: str | None = None
    """Why there is no `final_score`."""
    reason: str | None = None
    """The same as a stable code, for programs to match."""
    prior: float = 0.0

    log_probability_sum: float | None = None
    """The plain score: of the candidate's tokens, after the context."""
    log_probability_mean: float | None = None
    scored_tokens: int = 0
    token_ids: Ids = ()
    """The scored tokens: those after the prefix that the whole pool shares."""
    pieces: tuple[str, ...] = ()
    """The same tokens as text."""
    token_log_probabilities: tuple[float, ...] = ()
    boundary_retokenized: bool = False
    """Whether the candidate changed how the end of the context is tokenized."""
    end_log_probability: float | None = None
    """With `whole_words`: that its last word ends there. The sum includes it."""

    lm_score: float | None = None
    """The plain score again, under its name in scoring by reading."""
    gen_score: float | None = None
    """By reading: the log-probability of `output_ids` after `prompt_ids`."""
    prompt_ids: Ids = ()
    output_ids: Ids = ()


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A pool's scores in the order given, and what they cost."""

    candidates: tuple[CandidateScore, ...]
    lm_weight: float
    """How much the plain score counts in the final one: 1, except by reading."""
    common_prefix_tokens_including_bos: int
    context_tokens_including_bos: int
    """What the plain score read of the context."""
    graph: str
    runtime: str
    calls: int
    multiply_adds: int | None
    """None where the runtime cannot count them, as with Core ML."""
    tokens_computed: int
    tokens_reused: int

    @property
    def sums(self) -> list[float]:
        """List the plain scores, with minus infinity for a candidate that has none."""
        return [-math.inf if each.lm_score is None else each.lm_score for each in self.candidates]

    def ranked(self) -> list[CandidateScore]:
        """Sort by `final_score`. Then come the candidates that have a part of it, and last the rest, by their priors.

        Ties keep the order given.
        """

        def place(each: CandidateScore) -> tuple[int, float]:
            if each.final_score is not None:
                return 0, -each.final_score
            if each.gen_score is not None:
                return 1, -each.gen_score - each.prior
            if each.lm_score is not None:
                return 1, -(self.lm_weight or 1) * each.lm_score - each.prior
            return 2, -each.prior

        return sorted(self.candidates, key=place)
