"""Ranking metrics, and the comparison with a baseline, added up one case at a time.

Misses and fallbacks stay in every denominator.
"""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vpack.cases.outcomes import Outcome, answer_rank
from vpack.cases.spelling import Notes, as_seen, correct_candidates, trimmed
from vpack.messages import counted

ALL, SCORED = "all", "scored"
_BUILT_IN = (ALL, "with_context", "without_context", SCORED)
_EXAMPLES = 10  # of each effect

Effect = Literal["regressed", "improved", "reordered", "fallback"]


@dataclass(frozen=True)
class Accuracy:
    top1_correct: int
    top1_accuracy: float
    top5_correct: int
    top5_accuracy: float
    mrr: float
    covered_top1_accuracy: float | None
    """Among the cases whose pool contains an answer; None if there is no such case."""
    mean_min_cer: float
    """Character error rate: the first candidate's edit distance over the answer's length, for the best answer."""


@dataclass(frozen=True)
class Metrics:
    """For one group of cases: the model's order beside the pool's own."""

    cases: int
    pool_covered: int
    pool_recall: float
    fallback_cases: int
    corrected: int
    """Cases that the model has right and the pool's order wrong; `regressed` is the reverse."""
    regressed: int
    model: Accuracy
    pool: Accuracy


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


class Tally:
    def __init__(self) -> None:
        self._sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.fallbacks: Counter[str] = Counter()
        self.by_reading = self._partly_scored = 0
        self._notes, self._names = Notes(), dict[str, str]()

    def add(self, outcome: Outcome) -> None:
        case = outcome.case
        model, pool = case_metrics(outcome.order, case.answers), case_metrics(case.candidates, case.answers)
        values = {
            "cases": 1,
            "covered": pool["reciprocal_rank"] > 0,
            "fallbacks": outcome.fallback is not None,
            "corrected": model["top1"] > pool["top1"],
            "regressed": model["top1"] < pool["top1"],
            **{f"model {key}": value for key, value in model.items()},
            **{f"pool {key}": value for key, value in pool.items()},
        }
        self._notes.add(case)
        self.by_reading += case.reading is not None
        self._partly_scored += None in (outcome.scores or ())
        groups = {ALL, "with_context" if case.context else "without_context", *self._own_groups(case.groups)}
        if outcome.fallback:
            self.fallbacks[outcome.fallback.reason] += 1
        else:
            groups.add(SCORED)
        for group in groups:
            for key, value in values.items():
                self._sums[group][key] += value

    def metrics(self) -> dict[str, Metrics]:
        """Return the metrics of each group that has cases: the built-in ones, then the file's own by name."""
        names = dict.fromkeys((*_BUILT_IN, *sorted(self._sums)))
        return {self._names.get(name, name): _metrics(self._sums[name]) for name in names if name in self._sums}

    def notes(self) -> tuple[str, ...]:
        partly = (
            f"in {counted(self._partly_scored, 'case')} a candidate has no final score, and is ranked after those that "
            "have one; `vpack score --reading` says why"
        )
        return (*self._notes.lines(), *[partly] * bool(self._partly_scored))

    def _own_groups(self, names: Sequence[str]) -> Iterator[str]:
        """Merge group names that look the same, and keep the shortest spelling."""
        for name in names:
            if (key := trimmed(name)) and key not in _BUILT_IN:
                spelling = unicodedata.normalize("NFC", name.strip())
                self._names[key] = min(self._names.get(key, spelling), spelling, key=len)
                yield key


def edit_distance(first: str, second: str) -> int:
    """Return the Levenshtein distance, in code points."""
    short, long = sorted((first, second), key=len)
    points, steps = np.array([*map(ord, long)]), np.arange(len(long) + 1)
    row = steps
    for done, character in enumerate(short, 1):
        without_insertions = np.concatenate([[done], np.minimum(row[1:] + 1, row[:-1] + (points != ord(character)))])
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


def case_metrics(order: Sequence[str], answers: Sequence[str]) -> dict[str, float]:
    rank, first = answer_rank(order, answers), as_seen(order[0]) if order else ""
    errors = (edit_distance(first, answer) / max(len(answer), 1) for answer in _normalized_answers(answers, order))
    return {
        "top1": rank == 1,
        "top5": rank is not None and rank <= 5,
        "reciprocal_rank": 1 / rank if rank else 0,
        "cer": 0 if rank == 1 else min(errors, default=1),
    }


def _normalized_answers(answers: Sequence[str], pool: Sequence[str]) -> Iterator[str]:
    """Spell each answer as the pool does, if it is there, and without invisible characters."""
    spelt = {answer: candidate for candidate, answer in correct_candidates(answers, pool).items()}
    return (as_seen(spelt.get(answer, answer)) for answer in answers)


def _metrics(sums: Mapping[str, float]) -> Metrics:
    cases, covered = sums["cases"], sums["covered"]

    def accuracy(side: str) -> Accuracy:
        top1, top5 = sums[f"{side} top1"], sums[f"{side} top5"]
        return Accuracy(
            top1_correct=int(top1),
            top1_accuracy=top1 / cases,
            top5_correct=int(top5),
            top5_accuracy=top5 / cases,
            mrr=sums[f"{side} reciprocal_rank"] / cases,
            covered_top1_accuracy=top1 / covered if covered else None,
            mean_min_cer=sums[f"{side} cer"] / cases,
        )

    return Metrics(
        cases=int(cases),
        pool_covered=int(covered),
        pool_recall=covered / cases,
        fallback_cases=int(sums["fallbacks"]),
        corrected=int(sums["corrected"]),
        regressed=int(sums["regressed"]),
        model=accuracy("model"),
        pool=accuracy("pool"),
    )


class Comparer:
    def __init__(self) -> None:
        self._baseline, self._counts = Tally(), Counter[str]()
        self._examples: dict[Effect, list[Change]] = {"regressed": [], "improved": [], "fallback": [], "reordered": []}
        self._largest = self._total = 0.0

    def add(self, old: Outcome, new: Outcome) -> Change | None:
        self._baseline.add(old)
        pairs = zip(old.scores, new.scores, strict=True) if old.scores and new.scores else ()
        gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None]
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
    """Return the p-value of McNemar's exact two-sided test, which takes each changed case as a fair coin toss."""
    changed, rarer = improved + regressed, min(improved, regressed)
    scale = math.lgamma(changed + 1) - changed * math.log(2)
    tail = math.fsum(math.exp(scale - math.lgamma(k + 1) - math.lgamma(changed - k + 1)) for k in range(rarer + 1))
    return 1.0 if changed - 2 * rarer <= 1 else 2 * tail
