"""Score a stream of cases on several cores, with results bit-identical to one core's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from vpack.cases.spelling import correct_candidates, place
from vpack.errors import InputError, UnscorableError
from vpack.graphs.engine import GraphRunner, engine_for
from vpack.inference.converter import MAX_READING
from vpack.inference.encoder import TextEncoder
from vpack.inference.scorer import Scorer
from vpack.parallel import map_threads, worker_count
from vpack.types import Case, TextRules

MAX_GROUPS = 10_000
# The limit for one candidate, and for a case's answers together: edit distance costs the product of the two.
MAX_COMPARED_CHARACTERS = 20_000
# A run of cases shares one KV cache. Its length is fixed, since what is cached changes how sums round.
RUN_LENGTH = 32
_RUNS_FOR_EACH_WORKER = 2
_KINDS = {
    "candidates": "candidates",
    "typed": "a typed word and no candidates",
    "reading": "a reading and no candidates",
}


@dataclass(frozen=True)
class Fallback:
    """Why a case has no scores. `reason` is a stable code for programs to match."""

    reason: str
    message: str


@dataclass(frozen=True)
class ByReading:
    """The order of a case that was ranked by its reading, and the two scores behind each final one."""

    order: tuple[str, ...]
    gen_scores: tuple[float | None, ...] = ()
    lm_scores: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """A case, with a score for each of its candidates or the reason that it has none."""

    case: Case
    scores: tuple[float | None, ...] | None
    """The final scores. A candidate with a problem has none."""
    fallback: Fallback | None = None
    by_reading: ByReading | None = None

    @property
    def order(self) -> tuple[str, ...]:
        """Sort the candidates, best first. Ties keep the pool's order, and so does a case with no scores."""
        if self.by_reading:
            return self.by_reading.order
        if self.scores is None:
            return self.case.candidates
        pairs = zip(self.scores, self.case.candidates, strict=True)
        return tuple(text for _, text in sorted(pairs, key=lambda pair: (pair[0] is None, -(pair[0] or 0))))

    @property
    def rank(self) -> int | None:
        return answer_rank(self.order, self.case.answers)


def answer_rank(order: Sequence[str], answers: Sequence[str]) -> int | None:
    """Return the rank of the first correct candidate, from 1."""
    right = correct_candidates(answers, order)
    return next((rank for rank, text in enumerate(order, 1) if text in right), None)


def as_ranked(case: Case, rules: TextRules) -> Case:
    """Drop repeated candidates, keeping the first of each, and a reading that the model has no prompt for."""
    reading = (case.reading or None) if rules.reading_prompt else None
    return replace(case, candidates=tuple(dict.fromkeys(case.candidates)), reading=reading)


def count_cases(cases: Iterable[Case], path: Path, kind: str = "candidates") -> int:
    """Count and check all the cases, so that a bad row is refused before any scoring."""
    count, groups = 0, set[str]()
    for case in cases:
        count += 1
        if case.kind != kind:
            raise InputError(
                f"{path}, {place(case)}: has {_KINDS[case.kind]}, but these cases need {_KINDS[kind]}; "
                "keep each kind of case in a file of its own"
            )
        if case.converts and not 0 < len(case.reading or "") <= MAX_READING:
            raise InputError(
                f"{path}, {place(case)}: the reading must have 1 to {MAX_READING} characters; split the case"
            )
        longest, answers = max(map(len, case.candidates), default=0), sum(map(len, case.answers))
        for what, size in (("a candidate has", longest), ("the answers have", answers)):
            if size > MAX_COMPARED_CHARACTERS:
                raise InputError(
                    f"{path}, {place(case)}: {what} {size:,} characters, over the limit of "
                    f"{MAX_COMPARED_CHARACTERS:,}; shorten the case, or leave it out"
                )
        groups.update(case.groups)
        if len(groups) > MAX_GROUPS:
            raise InputError(f"{path}: has over {MAX_GROUPS:,} groups; use groups for kinds of cases, and id for one")
    if not count:
        raise InputError(f"{path}: has no cases; put one on each line")
    return count


def score_cases(runner: GraphRunner, encoder: TextEncoder, cases: Iterable[Case]) -> Iterator[Outcome]:
    """Yield an outcome for each case, in order. Iterate inside `single_threaded`."""
    waiting = (as_ranked(case, encoder.rules) for case in cases)
    runs = iter(lambda: list(islice(waiting, RUN_LENGTH)), [])
    while batch := list(islice(runs, _RUNS_FOR_EACH_WORKER * worker_count())):
        for outcomes in map_threads(partial(_score_run, runner, encoder), batch):
            yield from outcomes


def _score_run(runner: GraphRunner, encoder: TextEncoder, cases: Sequence[Case]) -> list[Outcome]:
    scorer, outcomes = Scorer(engine_for(runner), encoder), []
    for case in cases:
        try:
            outcomes.append(_outcome(scorer, case))
        except UnscorableError as error:
            outcomes.append(Outcome(case, None, Fallback(error.reason, str(error))))
    return outcomes


def _outcome(scorer: Scorer, case: Case) -> Outcome:
    scores = scorer.score(case.context, case.candidates, reading=case.reading)
    if not (ranked := scores.ranked()):
        return Outcome(case, None, Fallback("empty_candidates", "there are no candidates"))
    if (best := ranked[0]).gen_score is None and best.lm_score is None:
        return Outcome(case, None, Fallback(str(best.reason), str(best.problem)))
    gen, lm, final = zip(
        *((each.gen_score, each.lm_score, each.final_score) for each in scores.candidates), strict=True
    )
    order = tuple(each.text for each in ranked)
    return Outcome(case, final, by_reading=None if case.reading is None else ByReading(order, gen, lm))
