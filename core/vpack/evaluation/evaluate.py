"""Rank labelled cases on a release, and compare it with a baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from vpack.building.build import build
from vpack.errors import CheckError, InputError
from vpack.evaluation.result import CHANGES, FORMAT, METRICS, SCORES, VERSION, Evaluation, Subject, take_samples
from vpack.evaluation.saved import SavedScores, finish_folder, score_row
from vpack.graphs.engine import GraphRunner
from vpack.io.folders import MANIFEST, RELEASE_FORMAT, format_of, staged_folder
from vpack.io.reads import require_unchanged, watching
from vpack.io.text import json_text
from vpack.messages import Progress, Step, silent
from vpack.model.weights import model_sha256
from vpack.parallel import exclusive, single_threaded
from vpack.plugins.discovery import installed_languages, unknown_language
from vpack.plugins.language import Language, load_language
from vpack.ranking.metrics import Comparer, Tally
from vpack.ranking.scoring import Outcome, as_ranked, count_cases, score_cases
from vpack.release.folder import Release
from vpack.types import Case, Source

STARTER = "starter"
_TEXT_SUFFIXES = (".jsonl", ".json", ".txt")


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
        staging = None if output is None else stack.enter_context(staged_folder(Path(output), force, keep, FORMAT))
        other = None
        if baseline is not None:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="vpack-baseline-")))
            other = open_baseline(baseline, release, runner.graph, language, scratch, progress)
            if isinstance(other, SavedScores):
                other.require_cases((as_ranked(case, release.manifest.text_rules) for case in read()), count)
            elif other.manifest.text_rules.reading_prompt != release.manifest.text_rules.reading_prompt:
                raise InputError(f"{baseline}: has another reading prompt than {folder}; evaluate each by itself")

        def writer(name: str) -> Callable[[object], object]:
            if staging is None:
                return lambda row: None
            file = stack.enter_context((staging.folder / name).open("w", encoding="utf-8", buffering=1))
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
            finish_folder(staging.folder, evaluation)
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


def open_baseline(
    baseline: Path | str, release: Release, graph: str, language: Language, scratch: Path, progress: Progress
) -> Release | SavedScores:
    """Open saved scores or a release, or build a source as an FP32 release under `scratch`, using the build cache."""
    is_starter = str(baseline).lower() == STARTER and not Path(baseline).exists()
    source = Source.parse(None if is_starter else baseline)
    if path := source.path:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; give a source, a release or saved scores as baseline")
        is_text = path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES
        folder = path.parent if is_text else path
        if (kind := format_of(folder)) == FORMAT and (not is_text or path.name in (SCORES, METRICS, MANIFEST)):
            saved = SavedScores.open(folder)
            _require_same_model(release, baseline, saved.subject.model_sha256)
            return saved
        if is_text:
            raise InputError(
                f"{path}: not saved scores beside their {MANIFEST}; give the folder that `evaluate --output` wrote"
            )
        if kind == RELEASE_FORMAT:
            other = Release.open(folder, release.runtime)
            _require_same_model(release, baseline, other.manifest.model_sha256)
            return other
        if path.is_file():  # a checkpoint, which has no tokenizer
            source = Source(path, tokenizer=release.root / release.manifest.tokenizer)
    return _fp32_release(source, release, graph, language, scratch / "fp32", progress)


def _require_same_model(release: Release, baseline: object, sha256: str) -> None:
    if sha256 != (expected := release.manifest.model_sha256):
        raise InputError(
            f"{baseline}: is of another model than {release.root}: its FP32 weights and tokenizer hash to "
            f"{sha256[:12]}, not {expected[:12]}; give a baseline of the same model, or evaluate each by itself"
        )


def _fp32_release(
    source: Source, release: Release, graph: str, language: Language, output: Path, progress: Progress
) -> Release:
    if not language.hooks:
        raise InputError(f"{source}: a source is built with its plugin, but {unknown_language(language.code)}")
    progress(Step("Loading the baseline"))
    try:
        bundle = language.load_bundle(source)
    except InputError as error:
        raise InputError(f"the baseline is neither a release nor saved scores, and as a source: {error}") from None
    _require_same_model(release, source, model_sha256(bundle))
    is_installed = any(entry.provider == language.provider for entry in installed_languages())
    try:
        build(
            language.code if is_installed else language,  # only an installed plugin's releases are cached
            progress=lambda step: progress(Step(f"FP32 baseline: {step.stage}", step.done, step.total)),
            source=None if source.is_starter else str(source),
            tokenizer=source.tokenizer,
            recipe="fp32",
            graphs=[graph, *([release.generator().engine.runner.graph] if release.can_generate else [])],
            context_length=release.manifest.config.context_length,
            output=output,
            no_compile=True,
        )
    except CheckError as error:  # its report is deleted with the scratch folder
        raise CheckError(f"{source}: as FP32, {error.cause}; build it with --recipe fp32 to see the report") from None
    return Release.open(output, release.runtime)
