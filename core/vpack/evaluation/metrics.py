"""Ranking metrics, added up one case at a time. Misses and fallbacks stay in every denominator."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vpack.evaluation.notes import Notes
from vpack.evaluation.scoring import Outcome, answer_rank
from vpack.evaluation.spelling import as_seen, meant, trimmed

ALL, SCORED = "all", "scored"
_BUILT_IN = (ALL, "with_context", "without_context", SCORED)


@dataclass(frozen=True)
class Accuracy:
    """How good one way of ordering the pools is."""

    top1_correct: int
    top1_accuracy: float
    top5_correct: int
    top5_accuracy: float
    mrr: float
    covered_top1_accuracy: float | None
    """Among the cases whose pool holds an answer; None if there is no such case."""
    mean_min_cer: float
    """The first candidate's edit distance over the answer's length, for the answer that makes it least."""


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


class Tally:
    def __init__(self) -> None:
        self._sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.fallbacks: Counter[str] = Counter()
        self._notes, self._names = Notes(), dict[str, str]()

    def add(self, outcome: Outcome) -> None:
        case = outcome.case
        model, pool = _merits(outcome.order, case.answers), _merits(case.candidates, case.answers)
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
        groups = {ALL, "with_context" if case.context else "without_context", *self._own_groups(case.groups)}
        if outcome.fallback:
            self.fallbacks[outcome.fallback.reason] += 1
        else:
            groups.add(SCORED)
        for group in groups:
            for key, value in values.items():
                self._sums[group][key] += value

    def metrics(self) -> dict[str, Metrics]:
        """For each group that has cases: the built-in ones, then the file's own by name."""
        names = dict.fromkeys((*_BUILT_IN, *sorted(self._sums)))
        return {self._names.get(name, name): _metrics(self._sums[name]) for name in names if name in self._sums}

    def notes(self) -> tuple[str, ...]:
        return self._notes.lines()

    def _own_groups(self, names: Sequence[str]) -> Iterator[str]:
        """Names that look the same are one group, which goes by the shortest of them."""
        for name in names:
            if (key := trimmed(name)) and key not in _BUILT_IN:
                spelling = unicodedata.normalize("NFC", name.strip())
                self._names[key] = min(self._names.get(key, spelling), spelling, key=len)
                yield key


def edit_distance(first: str, second: str) -> int:
    """Levenshtein's, in code points."""
    short, long = sorted((first, second), key=len)
    points, steps = np.array([*map(ord, long)]), np.arange(len(long) + 1)
    row = steps
    for done, character in enumerate(short, 1):
        without_insertions = np.concatenate([[done], np.minimum(row[1:] + 1, row[:-1] + (points != ord(character)))])
        row = np.minimum.accumulate(without_insertions - steps) + steps
    return int(row[-1])


def _merits(order: Sequence[str], answers: Sequence[str]) -> dict[str, float]:
    rank, first = answer_rank(order, answers), as_seen(order[0]) if order else ""
    errors = (edit_distance(first, answer) / max(len(answer), 1) for answer in _as_compared(answers, order))
    return {
        "top1": rank == 1,
        "top5": rank is not None and rank <= 5,
        "reciprocal_rank": 1 / rank if rank else 0,
        "cer": 0 if rank == 1 else min(errors, default=1),
    }


def _as_compared(answers: Sequence[str], pool: Sequence[str]) -> Iterator[str]:
    """As the pool spells them, if it holds them, and without what cannot be seen."""
    spelt = {answer: candidate for candidate, answer in meant(answers, pool).items()}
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
