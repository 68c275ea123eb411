"""Build one release: from the cache if it is there, and into its folder whole or not at all."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from vpack.config.settings import Options, Settings
from vpack.config.validation import make_settings
from vpack.contracts.progress import Progress, Step, silent
from vpack.errors import InputError
from vpack.files.folders import Stage, staged_folder
from vpack.parallel import exclusive
from vpack.pipeline.apple_tools import finish_with_apple_tools, require_apple_tools
from vpack.pipeline.cache import Cache
from vpack.pipeline.failures import kept_failure, remove_failure
from vpack.pipeline.release_cache import ReleaseCache
from vpack.plugins.discovery import find_language
from vpack.plugins.language import DEFAULT, Language, load_language
from vpack.release.manifest import FORMAT, Manifest
from vpack.release.report import Report


@dataclass(frozen=True)
class Built:
    output: Path
    manifest: Manifest
    report: Report


def build(lang: str | Language, *, progress: Progress = silent, **options: Unpack[Options]) -> Built:
    """Build and check a release. The options are those of `vpack build` and of a config target.

    `lang` is an installed language's code, or a `Language` made from a plugin object. A failed gate raises
    `CheckError`, and bad input `InputError`; either way the output is left as it was.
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
    cache = None if settings.no_cache else Cache.from_environment()
    output = settings.destination
    with staged_folder(output, settings.force, [*settings.inputs.values(), *keep], FORMAT) as stage:
        # A plugin that was passed in has no files to be keyed by.
        releases = ReleaseCache(cache, settings, entry) if cache and entry else None
        if releases and releases.restore(stage.folder):
            progress(Step("Copying from the cache"))
        else:
            _build_anew(language or load_language(settings.lang), settings, stage, cache, releases, progress)
        # After the cache, as its key knows nothing of Xcode or Core ML.
        finish_with_apple_tools(stage, lambda: language or load_language(settings.lang), settings, progress)
        built = Built(output, Manifest.read(stage.folder), Report.read(stage.folder))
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


def _build_anew(
    language: Language,
    settings: Settings,
    stage: Stage,
    cache: Cache | None,
    releases: ReleaseCache | None,
    progress: Progress,
) -> None:
    progress(Step("Loading the model"))
    from vpack.pipeline.journal import GateFailedError
    from vpack.pipeline.stages import run_stages

    try:
        read = run_stages(language, settings, stage, cache, progress)
    except GateFailedError as failure:
        raise kept_failure(str(failure), "Nothing was published", failure.so_far, settings.destination) from None
    # A plugin that reads a file of cases may read its neighbours too, which the key does not cover.
    if releases and not (settings.cases and settings.cases.is_file() and language.answered_by["load_cases"] != DEFAULT):
        releases.store(stage.folder, read, _mark_as_cached)


def _mark_as_cached(folder: Path) -> None:
    """Done as a release is stored, so that a rebuild need not render the report again."""
    replace(Report.read(folder), from_cache=True).write(folder)
