"""Measure a release on cases with candidates: how well it ranks them, beside a baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from vpack.cases.metrics import Comparer, Tally
from vpack.cases.outcomes import Outcome, as_ranked, count_cases, score_cases
from vpack.errors import InputError
from vpack.evaluation.baseline import baseline_engine, open_baseline, output_folder
from vpack.evaluation.result import CHANGES, FORMAT, SCORES, Evaluation, Subject, subject_of
from vpack.evaluation.saved import SavedScores, finish_folder, score_row
from vpack.evaluation.summary import summary_lines
from vpack.graphs.engine import GraphRunner
from vpack.io.stamps import require_unchanged, stamps_of
from vpack.io.text import json_text
from vpack.messages import Progress, Step
from vpack.parallel import single_threaded
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.types import Case


def evaluate_ranking(
    release: Release,
    path: Path,
    baseline: Path | str | None,
    output: Path | str | None,
    force: bool,
    graph: str | None,
    language: Language,
    progress: Progress,
) -> Evaluation:
    read = partial(language.load_cases, path)
    before = stamps_of([path] if path.is_file() else [])  # a folder may have files that are not read, such as a log
    count = count_cases(read(), path)
    runner = release.scorer(graph).engine.runner
    with ExitStack() as stack:
        staging, other = output_folder(stack, output, force, release, [path, baseline], FORMAT), None
        if baseline is not None:
            found = open_baseline(stack, baseline, release, runner.graph, lambda: language, FORMAT, progress)
            other = found if isinstance(found, Release) else SavedScores.open(found)
            if isinstance(other, SavedScores):
                other.require_cases((as_ranked(case, release.manifest.text_rules) for case in read()), count)
            elif other.manifest.text_rules.reading_prompt != release.manifest.text_rules.reading_prompt:
                raise InputError(f"{baseline}: has another reading prompt than {release.root}; evaluate each by itself")

        def writer(name: str) -> Callable[[object], object]:
            if staging is None:
                return lambda row: None
            file = stack.enter_context((staging / name).open("w", encoding="utf-8", buffering=1))
            return lambda row: file.write(json_text(row, indent=None) + "\n")

        stack.enter_context(single_threaded())
        progress(Step("Ranking the cases", 0, count))
        subject, outcomes = _run(release, runner, read())
        old_subject, old_outcomes = _baseline_run(other, runner.graph, read()) if other else (None, iter(()))
        tally, comparer = Tally(), Comparer()
        write_scores, write_change = writer(SCORES), writer(CHANGES) if other else None
        for done, outcome in enumerate(outcomes, 1):
            tally.add(outcome)
            write_scores(score_row(outcome))
            if write_change and (change := comparer.add(next(old_outcomes), outcome)):
                write_change(change)
            progress(Step("Ranking the cases", done, count))
        require_unchanged(before)  # the cases are read once for each model
        evaluation = Evaluation(
            release=subject,
            cases=count,
            metrics=tally.metrics(),
            fallbacks=dict(tally.fallbacks),
            baseline=old_subject,
            comparison=comparer.result() if other else None,
            notes=tally.notes(),
            by_reading=tally.by_reading,
        )
        if staging:
            finish_folder(staging, evaluation, summary_lines(evaluation), "cases")
        return evaluation


def _run(release: Release, runner: GraphRunner, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    return subject_of(release, runner.graph), score_cases(runner, release.encoder, cases)


def _baseline_run(other: Release | SavedScores, graph: str, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    if isinstance(other, SavedScores):
        return other.subject, other.outcomes()
    return _run(other, baseline_engine(other, graph).runner, cases)
