"""Two sets of scores for the same cases, compared one case at a time."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from vpack.evaluation.metrics import ALL, Accuracy, Tally
from vpack.evaluation.scoring import Outcome

_EXAMPLES = 10  # of each effect

Effect = Literal["regressed", "improved", "reordered", "fallback"]


@dataclass(frozen=True)
class Change:
    """A case whose order, or whose reason to fall back, is not the baseline's."""

    id: str
    effect: Effect
    context: str
    answers: tuple[str, ...]
    old_order: tuple[str, ...]
    new_order: tuple[str, ...]
    top1_changed: bool
    max_score_change: float | None
    old_fallback: str | None
    new_fallback: str | None


@dataclass(frozen=True)
class Comparison:
    baseline: Accuracy
    improved: int
    """Cases whose first candidate is right, where the baseline's is wrong; `regressed` is the reverse."""
    regressed: int
    top1_loss: float
    """The baseline's accuracy less the model's; below zero is a gain."""
    mcnemar_p: float
    orders_changed: int
    top1_changed: int
    fallbacks_changed: int
    max_score_change: float | None
    """In nats, over the candidates that both sides scored; None if there are none."""
    mean_score_change: float | None
    examples: tuple[Change, ...]
    """The first few changes of each kind, regressions first."""


class Comparer:
    def __init__(self) -> None:
        self._baseline, self._counts = Tally(), Counter[str]()
        self._examples: dict[Effect, list[Change]] = {"regressed": [], "improved": [], "fallback": [], "reordered": []}
        self._largest = self._total = 0.0

    def add(self, old: Outcome, new: Outcome) -> Change | None:
        self._baseline.add(old)
        gaps = [abs(a - b) for a, b in zip(old.scores, new.scores, strict=True)] if old.scores and new.scores else []
        self._largest, self._total = max([self._largest, *gaps]), self._total + sum(gaps)
        self._counts["scores"] += len(gaps)
        before, after = old.order, new.order
        old_reason, new_reason = (side.fallback.reason if side.fallback else None for side in (old, new))
        if (before, old_reason) == (after, new_reason):
            return None
        effect: Effect = "reordered" if before != after else "fallback"
        if (old.rank == 1) != (new.rank == 1):
            effect = "improved" if new.rank == 1 else "regressed"
        change = Change(
            id=new.case.id,
            effect=effect,
            context=new.case.context,
            answers=new.case.answers,
            old_order=before,
            new_order=after,
            top1_changed=before[:1] != after[:1],
            max_score_change=max(gaps, default=None),
            old_fallback=old_reason,
            new_fallback=new_reason,
        )
        self._counts.update(
            {effect: 1, "orders": before != after, "top1": change.top1_changed, "fallbacks": old_reason != new_reason}
        )
        if len(self._examples[effect]) < _EXAMPLES:
            self._examples[effect].append(change)
        return change

    def result(self) -> Comparison:
        counts, baseline = self._counts, self._baseline.metrics()[ALL]
        return Comparison(
            baseline=baseline.model,
            improved=counts["improved"],
            regressed=counts["regressed"],
            top1_loss=(counts["regressed"] - counts["improved"]) / baseline.cases,
            mcnemar_p=mcnemar(counts["improved"], counts["regressed"]),
            orders_changed=counts["orders"],
            top1_changed=counts["top1"],
            fallbacks_changed=counts["fallbacks"],
            max_score_change=self._largest if counts["scores"] else None,
            mean_score_change=self._total / counts["scores"] if counts["scores"] else None,
            examples=tuple(change for changes in self._examples.values() for change in changes),
        )


def mcnemar(improved: int, regressed: int) -> float:
    """The exact two-sided test: the chance of a split this uneven, if each changed case were a coin's toss."""
    changed, rarer = improved + regressed, min(improved, regressed)
    scale = math.lgamma(changed + 1) - changed * math.log(2)
    tail = math.fsum(math.exp(scale - math.lgamma(k + 1) - math.lgamma(changed - k + 1)) for k in range(rarer + 1))
    return 1.0 if changed - 2 * rarer <= 1 else 2 * tail
