"""The sources that every language can build: vpack's own bundle, and Hugging Face models."""

from dataclasses import replace
from pathlib import Path

from vpack.contracts.bundle import Bundle, Source
from vpack.errors import InputError, NoStarterError
from vpack.files.folders import MANIFEST, RELEASE_FORMAT
from vpack.files.reads import unchanged
from vpack.files.text import read_json
from vpack.sources.bundle import FORMAT, read_bundle
from vpack.sources.hugging_face import read_hugging_face
from vpack.sources.reference import read_reference


@unchanged()
def load_source(source: Source) -> Bundle:
    """What the default `load_bundle` answers. A plugin may call it, and then adjust the bundle."""
    if source.hub is not None or (source.path and _is_hugging_face(source.path)):
        bundle = read_hugging_face(source)
    else:
        bundle = _read_own(source)
    if source.reference is None:
        return bundle
    reference, files = read_reference(source.reference, bundle.config)
    return replace(bundle, reference=reference, files={**bundle.files, **files})


def _is_hugging_face(path: Path) -> bool:
    return (path / "config.json").is_file() and "model_type" in read_json(path / "config.json")


def _read_own(source: Source) -> Bundle:
    if (path := source.path) is None:
        raise NoStarterError("this language has no starter model; name a model with --source")
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path given to --source")
    if not (path / MANIFEST).is_file():
        raise InputError(
            f"{path}: not a model that this language reads; give the folder of a vpack bundle (with "
            f"{MANIFEST}) or of a Hugging Face model (with config.json), or check --lang"
        )
    if (found := read_json(path / MANIFEST).get("format")) == RELEASE_FORMAT:
        raise InputError(f"{path}: a built release, not a model; give the source that it was built from")
    if found != FORMAT:
        raise InputError(
            f"{path / MANIFEST}: this language does not read the format {found!r}; check --lang and --source"
        )
    if source.tokenizer is not None:
        raise InputError(f"{path}: a bundle brings its own tokenizer; leave out --tokenizer")
    return read_bundle(path)
