"""Tell what a baseline is, and open it if it is of the same model."""

from pathlib import Path

from vpack.contracts.bundle import Source
from vpack.contracts.progress import Progress, Step
from vpack.errors import CheckError, InputError
from vpack.evaluation import result
from vpack.evaluation.saved import SavedScores
from vpack.files.folders import MANIFEST, format_of
from vpack.plugins.language import Language
from vpack.release import manifest
from vpack.release.folder import Release

STARTER = "starter"
_TEXT_SUFFIXES = (".jsonl", ".json", ".txt")


def open_baseline(
    baseline: Path | str, release: Release, graph: str, language: Language, scratch: Path, progress: Progress
) -> Release | SavedScores:
    """A source becomes an FP32 release under `scratch`, by way of the build cache."""
    is_starter = str(baseline).lower() == STARTER and not Path(baseline).exists()
    source = Source.parse(None if is_starter else baseline)
    if path := source.path:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; give a source, a release or saved scores as baseline")
        is_text = path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES
        folder = path.parent if is_text else path
        if (kind := format_of(folder)) == result.FORMAT and (
            not is_text or path.name in (result.SCORES, result.METRICS, MANIFEST)
        ):
            saved = SavedScores.open(folder)
            _require_same_model(release, baseline, saved.subject.model_sha256)
            return saved
        if is_text:
            raise InputError(
                f"{path}: not saved scores beside their {MANIFEST}; give the folder that `evaluate --output` wrote"
            )
        if kind == manifest.FORMAT:
            other = Release.open(folder, release.runtime)
            _require_same_model(release, baseline, other.manifest.model_sha256)
            return other
        if path.is_file():  # a checkpoint, which holds no tokenizer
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
    from vpack.evaluation.identity import model_sha256
    from vpack.pipeline.build import build
    from vpack.plugins.discovery import installed_languages, unknown_language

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
    except CheckError as error:  # its report goes with the scratch folder
        raise CheckError(f"{source}: as FP32, {error.cause}; build it with --recipe fp32 to see the report") from None
    return Release.open(output, release.runtime)
