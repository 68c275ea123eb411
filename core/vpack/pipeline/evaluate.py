"""Rank labelled cases on a release, and compare it with a baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from vpack.contracts.cases import Case
from vpack.contracts.progress import Progress, Step, silent
from vpack.errors import InputError
from vpack.evaluation.comparison import Comparer
from vpack.evaluation.metrics import Tally
from vpack.evaluation.result import CHANGES, FORMAT, SCORES, Evaluation, Subject
from vpack.evaluation.samples import take_samples
from vpack.evaluation.saved import SavedScores, finish_folder, score_row
from vpack.evaluation.scoring import Outcome, count_cases, distinct, score_cases
from vpack.files.folders import staged_folder
from vpack.files.reads import require_unchanged, watching
from vpack.files.text import json_text
from vpack.inference.runner import GraphRunner
from vpack.parallel import exclusive, single_threaded
from vpack.pipeline.baseline import open_baseline
from vpack.plugins.discovery import installed_languages
from vpack.plugins.language import Language, load_language
from vpack.release.folder import Release


@exclusive()
def evaluate(
    folder: Path | str,
    cases: Path | str,
    *,
    baseline: Path | str | None = None,
    output: Path | str | None = None,
    force: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
    language: Language | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Rank each case's candidates on the saved package. Cases are streamed, and per-case scores go to `output`.

    `baseline` is the model's FP32 source, another release of it, or an earlier `output`; another model or other
    cases raise `InputError`. `language` stands in for a plugin that is not installed.
    """
    release, path = Release.open(folder, runtime), Path(cases)
    language = language or _language_of(release)
    read = partial(language.load_cases, path)
    with watching() as counted:
        count = count_cases(read(), path)
    runner = release.scorer(graph).engine.runner
    if output is not None and Path(output).resolve().is_relative_to(release.root.resolve()):
        raise InputError(f"{output}: is in the release, which holds only its own files; choose another --output")
    with ExitStack() as stack:
        keep = [release.root, path, *([Path(baseline)] if baseline else [])]
        stage = None if output is None else stack.enter_context(staged_folder(Path(output), force, keep, FORMAT))
        other = None
        if baseline is not None:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="vpack-baseline-")))
            other = open_baseline(baseline, release, runner.graph, language, scratch, progress)
            if isinstance(other, SavedScores):
                other.require_cases(map(distinct, read()), count)

        def writer(name: str) -> Callable[[object], object]:
            if stage is None:
                return lambda row: None
            file = stack.enter_context((stage.folder / name).open("w", encoding="utf-8", buffering=1))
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
            release=subject,
            cases=count,
            metrics=tally.metrics(),
            fallbacks=dict(tally.fallbacks),
            baseline=old_subject,
            comparison=comparer.result() if other else None,
            notes=tally.notes(),
        )
        if stage:
            finish_folder(stage.folder, evaluation)
        return evaluation


def _language_of(release: Release) -> Language:
    code = release.manifest.language
    is_installed = any(entry.code == code for entry in installed_languages())
    return load_language(code) if is_installed else Language.of_defaults(code)


def _run(release: Release, runner: GraphRunner, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    subject = Subject(
        model_version=release.manifest.model_version,
        model_sha256=release.manifest.model_sha256,
        recipe=release.manifest.recipe,
        graph=runner.graph,
        package_sha256=release.package_sha256(runner.graph),
        runtime=release.runtime,
        samples=take_samples(release),
    )
    return subject, score_cases(runner, release.encoder, cases)


def _baseline_run(other: Release | SavedScores, graph: str, cases: Iterator[Case]) -> tuple[Subject, Iterator[Outcome]]:
    if isinstance(other, SavedScores):
        return other.subject, other.outcomes()
    return _run(other, other.scorer(graph if graph in other.manifest.graphs else None).engine.runner, cases)
