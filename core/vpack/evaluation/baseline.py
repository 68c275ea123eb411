"""What an evaluation is compared with, and where it is written. Every kind of evaluation shares both."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from vpack.building.job import BuildJob
from vpack.building.publish import publish
from vpack.config.settings import NO_LEXICON, make_settings
from vpack.errors import CheckError, InputError
from vpack.evaluation import result, text_result
from vpack.evaluation.result import METRICS, SCORES
from vpack.evaluation.saved import saved_subject
from vpack.graphs.engine import Engine
from vpack.io.folders import MANIFEST, PROBES, RELEASE_FORMAT, format_of, staged_folder
from vpack.messages import Progress, Step, prefixed
from vpack.model.weights import model_sha256
from vpack.plugins.language import DEFAULT, Language
from vpack.release.folder import Release, open_alongside
from vpack.release.manifest import backend_of
from vpack.release.probes import read_probes
from vpack.sources.bundle import source_or_starter
from vpack.types import Source

_TEXT_SUFFIXES = (".jsonl", ".json", ".txt")
_SAVED = {
    result.FORMAT: ("--cases", result.VERSION),
    result.CORRECTION_FORMAT: ("--cases of typed words", result.CORRECTION_VERSION),
    result.CONVERSION_FORMAT: ("--cases of readings", result.CONVERSION_VERSION),
    text_result.FORMAT: ("--text", text_result.VERSION),
}


def output_folder(
    stack: ExitStack,
    output: Path | str | None,
    force: bool,
    release: Release,
    inputs: Iterable[Path | str | None],
    kind: str,
) -> Path | None:
    """Give a folder to write in, which becomes `output` when the stack closes without an error."""
    if output is None:
        return None
    if Path(output).resolve().is_relative_to(release.root.resolve()):
        raise InputError(f"{output}: is in the release, which holds only its own files; choose another --output")
    keep = [release.root, *(Path(each) for each in inputs if each)]
    return stack.enter_context(staged_folder(Path(output), force, keep, kind)).folder


def baseline_engine(other: Release, graph: str) -> Engine:
    """Make the baseline's engine: on the same graph if it has it, or else on its cheapest."""
    return other.scorer(graph if graph in other.manifest.graphs else None).engine


def open_baseline(
    stack: ExitStack,
    baseline: Path | str,
    release: Release,
    graph: str,
    language: Callable[[], Language],
    saved_format: str,
    progress: Progress,
) -> Release | Path:
    """Find a saved evaluation's folder, open a release, or build a source in FP32, to last as long as the stack."""
    source = source_or_starter(baseline)
    if path := source.path:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder; give a source, a release or saved scores as baseline")
        is_text = path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES
        folder = path.parent if is_text else path
        if (kind := str(format_of(folder))) in _SAVED and (not is_text or path.name in (SCORES, METRICS, MANIFEST)):
            flag, version = _SAVED[kind]
            if kind != saved_format:
                raise InputError(f"{path}: was written with {flag}; give one written with {_SAVED[saved_format][0]}")
            _require_same_model(release, baseline, saved_subject(folder, kind, version).model_sha256)
            return folder
        if is_text:
            raise InputError(
                f"{path}: not saved scores beside their {MANIFEST}; give the folder that `evaluate --output` wrote"
            )
        if kind == RELEASE_FORMAT:
            other = open_alongside(folder, release.runtime)
            _require_same_model(release, baseline, other.manifest.model_sha256)
            return other
        if path.is_file():  # a checkpoint, which has no tokenizer
            source = Source(path, tokenizer=release.root / release.manifest.tokenizer)
    scratch = Path(stack.enter_context(TemporaryDirectory(prefix="vpack-baseline-")))
    return _fp32_release(source, release, graph, language(), scratch / "fp32", progress)


def _require_same_model(release: Release, baseline: object, sha256: str) -> None:
    if sha256 != (expected := release.manifest.model_sha256):
        raise InputError(
            f"{baseline}: is of another model than {release.root}: its FP32 weights and tokenizer hash to "
            f"{sha256[:12]}, not {expected[:12]}; give a baseline of the same model, or evaluate each by itself"
        )


def _fp32_release(
    source: Source, release: Release, graph: str, language: Language, output: Path, progress: Progress
) -> Release:
    if not language.has_plugin and (reader := release.manifest.hooks.get("load_bundle", DEFAULT)) != DEFAULT:
        raise InputError(
            f"{source}: a source is built with its plugin, but {reader} (language {language.code!r}) is not "
            "installed; install it, or give a release or saved scores as baseline"
        )
    progress(Step("Loading the baseline"))
    try:
        bundle = language.load_bundle(source)
    except InputError as error:
        raise InputError(f"the baseline is neither a release nor saved scores, and as a source: {error}") from None
    _require_same_model(release, source, model_sha256(bundle))
    start = release.manifest.text_rules.start_ids  # the source's own, unless the build set or chose one token
    keys = {
        "lang": language.code,
        "source": None if source.is_starter else str(source),
        "tokenizer": source.tokenizer,
        "backend": backend_of(release.manifest).name,
        "recipe": "fp32",
        "graphs": [graph, *([release.generator().engine.runner.graph] if release.can_generate else [])],
        "context_length": release.manifest.config.context_length,
        "start_token": start[0] if len(start) == 1 and start != bundle.rules.start_ids else None,
        "lexicon": NO_LEXICON,
        "output": output,
        "no_compile": True,
    }
    texts = read_probes(release.checked(PROBES).parent).texts
    try:
        publish(BuildJob(make_settings(keys), prefixed(progress, "FP32 baseline"), language, texts))
    except CheckError as error:  # its report is deleted with the scratch folder
        raise CheckError(f"{source}: as FP32, {error.cause}; build it with --recipe fp32 to see the report") from None
    built = Release.open(output, release.runtime)
    # So that only the model's weights differ.
    built.lexicon, built.manifest = release.lexicon, replace(built.manifest, conversion=release.manifest.conversion)
    return built
