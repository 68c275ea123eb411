"""Evaluate a release on labelled cases or on plain text, and compare it with a baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack, overload

from vpack.errors import InputError
from vpack.evaluation.baseline import baseline_engine, open_baseline, output_folder
from vpack.evaluation.result import CHANGES, FORMAT, SCORES, VERSION, Evaluation, Subject, subject_of
from vpack.evaluation.saved import SavedScores, finish_folder, score_row
from vpack.evaluation.summary import summary_lines
from vpack.evaluation.text import CHARACTERS, evaluate_text
from vpack.evaluation.text_result import TextEvaluation
from vpack.graphs.engine import GraphRunner
from vpack.io.reads import require_unchanged, watching
from vpack.io.text import json_text
from vpack.messages import Progress, Step, silent
from vpack.parallel import exclusive, single_threaded
from vpack.plugins.discovery import installed_languages
from vpack.plugins.language import Language, load_language
from vpack.ranking.metrics import Comparer, Tally
from vpack.ranking.scoring import Outcome, as_ranked, count_cases, score_cases
from vpack.release.folder import Release
from vpack.types import Case


class _SharedKeywords(TypedDict, total=False):
    baseline: Path | str | None
    output: Path | str | None
    force: bool
    graph: str | None
    runtime: str | None
    language: Language | None
    progress: Progress


@overload
def evaluate(folder: Path | str, cases: Path | str, **options: Unpack[_SharedKeywords]) -> Evaluation: ...


@overload
def evaluate(
    folder: Path | str, *, text: Path | str, characters: int | None = None, **options: Unpack[_SharedKeywords]
) -> TextEvaluation: ...


@exclusive()
def evaluate(
    folder: Path | str,
    cases: Path | str | None = None,
    *,
    text: Path | str | None = None,
    characters: int | None = None,
    baseline: Path | str | None = None,
    output: Path | str | None = None,
    force: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
    language: Language | None = None,
    progress: Progress = silent,
) -> Evaluation | TextEvaluation:
    """Rank each case's candidates on the saved package, or predict and type about `characters` of a plain `text`.

    Both are streamed, and the results go to `output`. `baseline` is the model's FP32 source, another release of it,
    or an earlier `output`; another model or other cases raise `InputError`. `language` stands in for a plugin that
    is not installed.
    """
    if (given := cases or text) is None or (cases and text):
        raise InputError("give --cases FILE to rank labelled candidates, or --text FILE for plain text, but not both")
    if cases and characters is not None:
        raise InputError("--characters samples a --text, but every case is ranked; leave it out")
    release, path = Release.open(folder, runtime), Path(given)

    def plugin() -> Language:
        return language or _language_of(release)

    if text:
        characters = CHARACTERS if characters is None else characters
        return evaluate_text(release, path, characters, baseline, output, force, graph, plugin, progress)
    return _evaluate_cases(release, path, baseline, output, force, graph, plugin(), progress)


def _evaluate_cases(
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
    with watching() as counted:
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
        require_unchanged(counted)  # the cases are read once for each model
        evaluation = Evaluation(
            format_version=VERSION if tally.by_reading else 1,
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


def _language_of(release: Release) -> Language:
    code = release.manifest.language
    is_installed = any(entry.code == code for entry in installed_languages())
    return load_language(code) if is_installed else Language.of_defaults(code)


def _run(release: Release, runner: GraphRunner, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    return subject_of(release, runner.graph), score_cases(runner, release.encoder, cases)


def _baseline_run(other: Release | SavedScores, graph: str, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    if isinstance(other, SavedScores):
        return other.subject, other.outcomes()
    return _run(other, baseline_engine(other, graph).runner, cases)
