"""Load any source that needs no plugin, and read and write vpack's own bundle.

A bundle is a folder with the weights, the config, the tokenizer and a hashed manifest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vpack.errors import InputError, NoStarterError
from vpack.io.folders import MANIFEST, RELEASE_FORMAT, staged_folder
from vpack.io.hashes import FileRecord, folder_problems, hash_file, inventory, sha256_folder
from vpack.io.reads import unchanged
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json
from vpack.sources.hugging_face.reader import read_hugging_face
from vpack.sources.reference import read_reference
from vpack.sources.weights import decoder_weights, require_memory, require_vocabulary
from vpack.tokenizer import load_tokenizer
from vpack.types import Array, Bundle, Compared, ModelConfig, Provenance, Source, TextRules, Tokenizer, stored_form

FORMAT, VERSION = "vpack_bundle", 1
WEIGHTS, CONFIG = "weights.safetensors", "config.json"


@dataclass(frozen=True)
class _BundleManifest:
    format: str
    format_version: int
    provenance: Provenance
    text_rules: TextRules
    compared: Compared
    padded_vocabulary: bool
    files: Mapping[str, FileRecord]


@unchanged()
def load_source(source: Source) -> Bundle:
    """Load a bundle or a Hugging Face model, as the default `load_bundle` does. A plugin may adjust the result."""
    if source.hub is not None or (source.path and _is_hugging_face(source.path)):
        bundle = read_hugging_face(source)
    else:
        bundle = _read_own(source)
    if source.reference is None:
        return bundle
    reference, files = read_reference(source.reference, bundle.config)
    return replace(bundle, reference=reference, files={**bundle.files, **files})


def _is_hugging_face(path: Path) -> bool:
    return (path / CONFIG).is_file() and "model_type" in read_json(path / CONFIG)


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


def check_folder(folder: Path, listed: Any) -> dict[Path, FileRecord]:
    """Check a folder against the `files` of its manifest.json; return the record of each file and the manifest.

    `listed` maps each path to its `bytes` and `sha256`. OS metadata files are ignored.
    """
    records = parse_record(dict[str, FileRecord], listed, f"{folder / MANIFEST}, under 'files'")
    if problems := folder_problems(folder, records, unlisted=(MANIFEST,)):
        raise InputError(problems[0])
    return {folder / MANIFEST: hash_file(folder / MANIFEST)} | {folder / name: records[name] for name in records}


@unchanged()
def read_bundle(folder: Path | str) -> Bundle:
    """Load a folder that `write_bundle` or `vpack export` wrote."""
    folder = Path(folder)
    document = read_json(folder / MANIFEST)
    require_format(document, FORMAT, VERSION, folder / MANIFEST)
    manifest = parse_record(_BundleManifest, document, folder / MANIFEST)
    files = check_folder(folder, document["files"])
    config = parse_record(ModelConfig, read_json(folder / CONFIG), folder / CONFIG)
    require_memory(config, folder / CONFIG)
    tokenizer = load_tokenizer(folder)
    require_vocabulary(tokenizer, config, folder / next(iter(tokenizer.files)), manifest.padded_vocabulary)
    try:
        state = load_file(folder / WEIGHTS)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(f"{folder / WEIGHTS}: cannot be read ({error}); export the bundle again") from None
    return Bundle(
        config=config,
        weights=decoder_weights(state, config, folder / WEIGHTS),
        tokenizer=tokenizer,
        provenance=manifest.provenance,
        sha256=files[folder / MANIFEST].sha256,
        files=files,
        rules=manifest.text_rules,
        compared=manifest.compared,
    )


def write_bundle(
    output: Path | str,
    state_dict: Mapping[str, Any],
    config: ModelConfig,
    tokenizer: Tokenizer | Path | str,
    *,
    provenance: Provenance | None = None,
    rules: TextRules | None = None,
    compared: Compared = "logits",
    padded_vocabulary: bool = False,
    force: bool = False,
) -> Path:
    """Write a model as a bundle that `vpack build --source` takes, and return its folder.

    `state_dict` has torch tensors or arrays under the names of `config.weight_shapes()`. A provenance with
    an empty `sha256` is given the hash of the files written here.
    """
    keep = [Path(tokenizer)] if isinstance(tokenizer, Path | str) else []
    if isinstance(tokenizer, Path | str):
        tokenizer = load_tokenizer(Path(tokenizer))
    require_vocabulary(tokenizer, config, "write_bundle", padded_vocabulary)
    weights = decoder_weights(state_dict, config, "the state dict")
    origin = provenance or Provenance(architecture="vpack_decoder", version="model", sha256="")
    with staged_folder(Path(output), force, keep, FORMAT) as staging:
        contents = {WEIGHTS: save({name: _fp16_if_lossless(array) for name, array in weights.items()})}
        for name, content in (contents | {CONFIG: json_bytes(stored_form(config)), **tokenizer.files}).items():
            (staging.folder / name).write_bytes(content)
        origin = replace(origin, sha256=origin.sha256 or sha256_folder(staging.folder))
        files = inventory(staging.folder)
        manifest = _BundleManifest(FORMAT, VERSION, origin, rules or TextRules(), compared, padded_vocabulary, files)
        (staging.folder / MANIFEST).write_bytes(
            json_bytes({key: stored_form(part) for key, part in vars(manifest).items()})
        )
    return Path(output)


def _fp16_if_lossless(array: Array) -> Array:
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.array_equal(half, array) else array
