"""Build one release: from the cache if it is there, and into its folder whole or not at all."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from vpack.config.settings import Options, Settings
from vpack.config.validation import make_settings
from vpack.contracts.progress import Progress, Step, silent
from vpack.errors import CheckError, InputError
from vpack.files.folders import OutputExistsError, Stage, staged_folder
from vpack.parallel import exclusive
from vpack.pipeline.apple_tools import finish_with_apple_tools, require_apple_tools
from vpack.pipeline.cache import Cache
from vpack.pipeline.existing import Existing, OutdatedError
from vpack.pipeline.failures import kept_failure, remove_failure
from vpack.pipeline.release_cache import ReleaseCache
from vpack.plugins.discovery import find_language
from vpack.plugins.language import DEFAULT, Language, load_language, reads_of
from vpack.release.manifest import FORMAT, Manifest
from vpack.release.report import Report


@dataclass(frozen=True)
class Built:
    output: Path
    manifest: Manifest
    report: Report
    up_to_date: bool = False
    """Whether the output already held this release, so that nothing was written."""


@dataclass(frozen=True)
class _Job:
    """The language and the cache's key cost time, so each is made when it is first asked for."""

    settings: Settings
    language: Callable[[], Language]
    cache: Cache | None
    releases: Callable[[], ReleaseCache | None]
    progress: Progress


def build(lang: str | Language, *, progress: Progress = silent, **options: Unpack[Options]) -> Built:
    """Build and check a release. The options are those of `vpack build` and of a config target.

    `lang` is an installed language's code, or a `Language` made from a plugin object. A failed gate raises
    `CheckError`, and bad input `InputError`; either way the output is left as it was. Without `force`, an output
    that exists is refused unless it is up to date.
    """
    if isinstance(lang, Language):
        return build_release(make_settings({"lang": lang.code, **options}), progress, lang)
    return build_release(make_settings({"lang": lang, **options}), progress)


@exclusive()
def build_release(
    settings: Settings, progress: Progress = silent, language: Language | None = None, keep: Iterable[Path] = ()
) -> Built:
    """`keep` names further files that replacing the output must not take with it."""
    entry = None if language else find_language(settings.lang)
    require_inputs(settings)
    require_apple_tools(settings)
    store, output = None if settings.no_cache else Cache.from_environment(), settings.destination
    job = _Job(
        settings,
        cache(lambda: language or load_language(settings.lang)),
        store,
        # A plugin that was passed in has no files to be keyed by.
        cache(lambda: ReleaseCache(store, settings, entry) if store and entry else None),
        progress,
    )
    try:
        with staged_folder(output, settings.force, [*settings.inputs.values(), *keep], FORMAT) as stage:
            _fill(job, stage)
            built = Built(output, Manifest.read(stage.folder), Report.read(stage.folder))
    except OutputExistsError as refusal:
        try:
            built = _up_to_date(job)
        except OutdatedError as difference:
            raise InputError(f"{refusal}. It is not up to date: {difference}") from None
    remove_failure(output)
    return built


def require_inputs(settings: Settings) -> None:
    for key, path in settings.inputs.items():
        if not path.exists():
            remedy = "write paths with '/'" if "\\" in str(path) else f"check the path given as the {key}"
            if key == "source" and path.name.lower() == "starter":
                remedy = "for the starter model, give no source"
            elif key == "source" and len(path.parts) == 2 and not path.parent.exists():
                remedy += f", or write hf:{path} for a Hugging Face model"
            raise InputError(f"{path}: no such file or folder; {remedy}")
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: not a regular file or a folder; save the {key} to a file first")


def _fill(job: _Job, stage: Stage) -> None:
    """Fill the stage with the release, from the cache or anew."""
    if (releases := job.releases()) and releases.restore(stage.folder):
        job.progress(Step("Copying from the cache"))
    else:
        job.language()  # a broken plugin is refused before any progress is shown
        job.progress(Step("Loading the model"))
        from vpack.pipeline.journal import GateFailedError

        try:
            _build_anew(job, stage)
        except GateFailedError as failure:
            output = job.settings.destination
            raise kept_failure(str(failure), "Nothing was published", failure.so_far, output) from None
    # After the cache, as its key knows nothing of Xcode or Core ML.
    finish_with_apple_tools(stage, job.language, job.settings, job.progress)


def _up_to_date(job: _Job) -> Built:
    """Compare the output with what the build gives. That takes a whole build only where the cache cannot tell."""
    existing, releases = Existing.open(job.settings), job.releases()
    with TemporaryDirectory(prefix="vpack-compare-") as scratch:
        stage = Stage(Path(scratch, "new"), Path(scratch))
        stage.folder.mkdir()
        if not (releases and releases.restore(stage.folder)):
            if releases and releases.built_from_other_inputs(existing.is_made_from):
                raise OutdatedError("it was built from other inputs, settings or code")
            job.progress(Step("Comparing with the release that is there"))
            existing.require_same_plan(job.language(), job.settings)
            try:
                _build_anew(job, stage)
            except CheckError as failure:
                raise OutdatedError(f"with these inputs, {failure}") from None
        if not existing.is_made_from(stage.folder):
            raise OutdatedError("these inputs and settings give another release")
    if existing.is_compiled:
        existing.require_same_documents(job.language())
    return Built(existing.root, existing.manifest, existing.report, up_to_date=True)


def _build_anew(job: _Job, stage: Stage) -> None:
    from vpack.pipeline.stages import run_stages

    language, settings, releases = job.language(), job.settings, job.releases()
    read = run_stages(language, settings, stage, job.cache, job.progress)
    # A plugin reads cases lazily, and so unwatched. Given one file, it may read others that the key does not cover.
    if releases and not (settings.cases and settings.cases.is_file() and language.answered_by["load_cases"] != DEFAULT):
        releases.store(stage.folder, read, _mark_as_cached, reads_of(language))


def _mark_as_cached(folder: Path) -> None:
    """Done as a release is stored, so that a rebuild need not render the report again."""
    replace(Report.read(folder), from_cache=True).write(folder)
