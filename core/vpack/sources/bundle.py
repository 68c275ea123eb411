"""Load any source that needs no plugin, and read and write vpack's own bundle.

A bundle is a folder with the weights, the config, the tokenizer and a hashed manifest.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Final, Literal

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vpack.errors import InputError, NoStarterError, suggest
from vpack.io.folders import MANIFEST, RELEASE_FORMAT, staged_folder
from vpack.io.hashes import FileRecord, folder_problems, hash_file, inventory, sha256_bytes, sha256_folder
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json
from vpack.sources.frozen import FROZEN, freeze, read_frozen
from vpack.sources.held_out import HELD_OUT, read_held_out, write_held_out
from vpack.sources.hugging_face.families import FAMILIES
from vpack.sources.hugging_face.hub import ADAPTER_CONFIG, lone_adapter
from vpack.sources.hugging_face.reader import read_hugging_face
from vpack.sources.hugging_face.tensor_names import WeightMapper, map_state_dict
from vpack.sources.reference import read_reference
from vpack.sources.weights import EMBEDDING, decoder_weights, require_memory, require_vocabulary
from vpack.tokenizer import as_tokenizer, load_tokenizer
from vpack.types import (
    Array,
    Bundle,
    Compared,
    FrozenOutputs,
    ModelConfig,
    Provenance,
    Source,
    TextRules,
    Tokenizer,
    stored_form,
)

FORMAT, VERSION = "vpack_bundle", 3
WEIGHTS, CONFIG, WORDS = "weights.safetensors", "config.json", "words.json"
UNCHECKED: Final = "unchecked"


@dataclass(frozen=True)
class _BundleManifest:
    format: str
    format_version: int
    provenance: Provenance
    text_rules: TextRules
    compared: Compared
    padded_vocabulary: bool
    files: Mapping[str, FileRecord]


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


def source_or_starter(location: Path | str, tokenizer: Path | None = None) -> Source:
    """Parse an option that cannot be left out to mean the starter, and so takes that word."""
    is_starter = str(location).lower() == "starter" and not Path(location).exists()
    return Source.parse(None if is_starter else location, tokenizer)


def _is_hugging_face(path: Path) -> bool:
    return (path / CONFIG).is_file() and "model_type" in read_json(path / CONFIG)


def _read_own(source: Source) -> Bundle:
    if (path := source.path) is None:
        raise NoStarterError(
            "this language has no starter model; name one with --source, or make one from text with `vpack train`"
        )
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path given to --source")
    if (path / ADAPTER_CONFIG).is_file():
        raise lone_adapter(path)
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


def check_folder(folder: Path, listed: Any, unlisted: Sequence[str] = ()) -> dict[Path, FileRecord]:
    """Check a folder against the `files` of its manifest.json; return the record of each file and the manifest.

    `listed` maps each path to its `bytes` and `sha256`. OS metadata and the files in `unlisted` are ignored.
    """
    records = parse_record(dict[str, FileRecord], listed, f"{folder / MANIFEST}, under 'files'")
    if problems := folder_problems(folder, records, unlisted=(MANIFEST, *unlisted)):
        raise InputError(problems[0])
    return {folder / MANIFEST: hash_file(folder / MANIFEST)} | {folder / name: records[name] for name in records}


def read_bundle(folder: Path | str) -> Bundle:
    """Load a folder that `write_bundle` or `vpack export` wrote."""
    folder = Path(folder)
    document = read_json(folder / MANIFEST)
    require_format(document, FORMAT, VERSION, folder / MANIFEST)
    manifest = parse_record(_BundleManifest, document, folder / MANIFEST)
    files = check_folder(folder, document["files"])
    config = parse_record(ModelConfig, read_json(folder / CONFIG), folder / CONFIG)
    _require_decoder(config, folder / CONFIG)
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
        frozen=read_frozen(folder / FROZEN, config) if FROZEN in manifest.files else None,
        texts=read_held_out(folder / HELD_OUT) if HELD_OUT in manifest.files else (),
        words=parse_record(dict[str, int], read_json(folder / WORDS), folder / WORDS)
        if WORDS in manifest.files
        else {},
    )


def write_bundle(
    output: Path | str,
    state_dict: Mapping[str, Any],
    config: ModelConfig,
    tokenizer: Tokenizer | Path | str,
    *,
    original: Callable[[Any], Any] | FrozenOutputs | Literal["unchecked"] | None = None,
    texts: Iterable[str] | Path | str | None = None,
    words: Mapping[str, int] | None = None,
    names: str | None = None,
    provenance: Provenance | None = None,
    rules: TextRules | None = None,
    compared: Compared = "logits",
    padded_vocabulary: bool = False,
    force: bool = False,
) -> Path:
    """Write a model as a bundle that `vpack build --source` takes, and return its folder.

    `state_dict` has torch tensors or arrays under the names of `config.weight_shapes()`, or under those of the
    family `names`, such as "gpt2". `original` is the author's own module, or a function from ids to logits: its
    outputs are frozen in the bundle, and every build is held to them. It is required; "unchecked" opts out. `texts`
    are passages that the model was not trained on, or their file; the bundle keeps a sample for the gates.
    `words` counts the words of its training text, for the lexicon. A provenance with an empty `sha256` is given the
    hash of the model's files.
    """
    _require_decoder(config, "write_bundle")
    tokenizer, keep = as_tokenizer(tokenizer, "write_bundle", config.vocab_size)
    for_padding = ", or set padded_vocabulary=True if the rest are unused"
    require_vocabulary(tokenizer, config, "write_bundle", padded_vocabulary, for_padding)
    weights = _weights(state_dict, config, names)
    if not (callable(original) or isinstance(original, FrozenOutputs) or str(original) == UNCHECKED):
        raise InputError(
            "write_bundle: original is missing or cannot be called, and without it a wrong config would pass every "
            f'gate; give original=your_module, or a function from ids to logits, or opt out with original="{UNCHECKED}"'
        )
    keep += [Path(texts)] if isinstance(texts, Path | str) else []
    with staged_folder(Path(output), force, keep, FORMAT) as staging:
        contents = {WEIGHTS: save({name: _fp16_if_lossless(array) for name, array in weights.items()})}
        for name, content in (contents | {CONFIG: json_bytes(stored_form(config)), **tokenizer.files}).items():
            (staging.folder / name).write_bytes(content)
        sha256 = sha256_folder(staging.folder)
        origin = provenance or Provenance(architecture="vpack_decoder", version=f"model-{sha256[:8]}", sha256="")
        origin = replace(origin, sha256=origin.sha256 or sha256)
        frozen = freeze(original, config, tokenizer) if callable(original) else original
        if isinstance(frozen, FrozenOutputs):
            (staging.folder / FROZEN).write_bytes(save(vars(frozen)))
        if texts is not None:
            write_held_out(staging.folder / HELD_OUT, texts, tokenizer)
        if words:
            (staging.folder / WORDS).write_bytes(json_bytes(parse_record(dict[str, int], words, "write_bundle: words")))
        manifest = _BundleManifest(
            FORMAT, VERSION, origin, rules or TextRules(), compared, padded_vocabulary, inventory(staging.folder)
        )
        (staging.folder / MANIFEST).write_bytes(
            json_bytes({key: stored_form(part) for key, part in vars(manifest).items()})
        )
    return Path(output)


def matches_pin(bundle: Bundle, pinned: str) -> bool:
    """Tell whether a source has a pinned hash. A pin outlives writing its bundle again in a later format version."""
    if pinned == bundle.sha256:
        return True
    own = (path for path, record in bundle.files.items() if (path.name, record.sha256) == (MANIFEST, bundle.sha256))
    for manifest in map(read_json, own):
        # Earlier versions were also written without frozen outputs, which only add a check.
        unfrozen = {name: record for name, record in manifest.get("files", {}).items() if name != FROZEN}
        for version, changes in product(range(1, VERSION), ({}, {"files": unfrozen})):
            if sha256_bytes(json_bytes(manifest | changes | {"format_version": version})) == pinned:
                return True
    return False


def _require_decoder(config: ModelConfig, origin: Path | str) -> None:
    if not config.is_decoder:
        raise InputError(f"{origin}: the config gives no d_model, n_layers or other size of a decoder; add them")


def _weights(state: Mapping[str, Any], config: ModelConfig, names: str | None) -> dict[str, Array]:
    if names is None:
        if EMBEDDING not in state and (family := _family_of(state, config)):
            raise InputError(
                f'the state dict: has no tensor {EMBEDDING}, but the names of {family}; set names="{family}"'
            )
        return decoder_weights(state, config, "the state dict")
    if (known := FAMILIES.get(str(names).lower())) is None:
        raise InputError(f"write_bundle: names is {names!r}, not a known family; {suggest(str(names), FAMILIES)}")
    return map_state_dict(state, known.names, config)


def _family_of(state: Mapping[str, Any], config: ModelConfig) -> str | None:
    """Find the family that has the most of the state dict's names, if that is over half of them."""
    mappers = {name: WeightMapper(family.names, config) for name, family in FAMILIES.items()}
    counts = {name: sum(bool(mapper.known_name(str(key))) for key in state) for name, mapper in mappers.items()}
    best = max(counts, key=lambda name: (counts[name], name == "llama"))
    return best if 2 * counts[best] > len(state) else None


def _fp16_if_lossless(array: Array) -> Array:
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.array_equal(half, array) else array
