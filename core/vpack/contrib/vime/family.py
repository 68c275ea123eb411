"""The checkpoints and hashed folders that VimeML, the training code of the Vime keyboard, writes.

The layout is read here. A plugin gives the names of its formats, and checks what only its family records.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vpack.contrib.vime.tokenizer_contract import PieceContract
from vpack.errors import InputError, suggest
from vpack.io.fields import Fields
from vpack.io.folders import MANIFEST
from vpack.io.hashes import FileRecord, hash_file, is_ignored_file, list_files, sha256_bytes
from vpack.io.text import read_json
from vpack.model.weights import version_digits
from vpack.sources.bundle import check_folder, load_source
from vpack.sources.reference import read_reference
from vpack.sources.weights import HEAD, decoder_weights, read_torch, require_memory, require_vocabulary
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.types import Bundle, ModelConfig, Provenance, Source, TextRules

CHECKPOINT, WEIGHTS, CONFIG, TOKENIZER = "deployment.pt", "weights.pt", "config.json", "tokenizer.model"
REFERENCE_CASES = ("bos", "short", "long", "right_pad", "changed_future")
_PHONE_MODEL = "20m"
"""The folder of the model for phones, in a release that has several sizes."""
_NAMED_LANGUAGE = re.compile(r"vimeml-(?:tiny-)?([a-z]{2})-v\d")
_SIZES = ("vocab_size", "context_length", "d_model", "n_heads", "n_layers", "d_ff")
_FIXED = {
    "norm": "rmsnorm",
    "activation": "swiglu",
    "bias": False,
    "tie_embeddings": True,
    "position_embedding": "learned",
}
_CONFIG_KEYS = (*_SIZES, *_FIXED, "norm_eps", "dropout")
_REMEDY = "export the model again, or restore the file"


@dataclass(frozen=True)
class SavedModel:
    """A checkpoint or a hashed folder that has passed the common checks."""

    path: Path
    """The checkpoint, or the folder's manifest."""
    record: Fields
    """The content of that file."""
    config: ModelConfig
    tokenizer: Path
    details: Mapping[str, Any]
    """The checkpoint's hashes, step and training signatures, under the manifest's names in both cases."""
    is_folder: bool


@dataclass(frozen=True)
class Findings:
    """What a plugin adds to the provenance, and the further files that it read."""

    version: str
    """A hash of the weights is added to it, as a step does not identify them."""
    details: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[Path, FileRecord] = field(default_factory=dict)
    is_exact: bool = False
    """Whether the app's formats fix the version, so that nothing may be added."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """The formats of one line of VimeML's models. `load` is a whole `load_bundle` hook."""

    language: str
    architecture: str
    pieces: PieceContract
    rules: TextRules
    starter: Path | None = None
    """A folder that `write_bundle` wrote."""
    release_name: str = ""
    """Where lines share their formats: how this one's `release_name` starts. The longest that fits decides."""
    format_prefix: str
    """How the formats of this training code start, in every language."""
    checkpoint_format: str
    folder_format: str
    folder_extras: tuple[str, ...] = ()
    """The files of a hashed folder besides the weights, the config and the tokenizer."""
    companions: tuple[str, ...] = ()
    """Files that travel with the model, and so may lie in its folder unlisted."""
    examine: Callable[[SavedModel], Findings]
    """The family's own checks."""
    reference_format: str
    reference_keys: tuple[str, ...]
    """The provenance details that a reference must share with the model."""
    reference_steps: tuple[str, ...] = ()
    """The reference cases that were also decoded one token at a time."""

    def load(self, source: Source) -> Bundle:
        """Load the family's checkpoint, folder or starter, or else use `load_source` and check its tokenizer."""
        return load_from([self], source)

    def describes(self, bundle: Bundle) -> bool:
        return family_of([self], bundle.provenance) is self

    def _locate(self, path: Path) -> Path | None:
        """Find the checkpoint or hashed folder that a path means. None leaves it to the default readers."""
        if not path.is_dir():
            if path.name in (MANIFEST, WEIGHTS, CONFIG, "weights.safetensors") and (path.parent / MANIFEST).is_file():
                raise InputError(f"{path}: one file of a bundle; give --source its folder, {path.parent}")
            return path if path.exists() else None
        if (path / MANIFEST).is_file():
            return path if str(read_json(path / MANIFEST).get("format")).startswith(self.format_prefix) else None
        if (path / "inference" / MANIFEST).is_file():  # as a published release is laid out
            return self._locate(path / "inference")
        if (path / CHECKPOINT).exists():
            return path / CHECKPOINT
        if (path / CONFIG).is_file() and "model_type" in read_json(path / CONFIG):
            return None
        if (path / _PHONE_MODEL).is_dir() and (found := self._locate(path / _PHONE_MODEL)):
            return found
        if (path / WEIGHTS).exists() and (path / CONFIG).exists():
            raise InputError(
                f"{path / MANIFEST}: missing, so the bundle cannot be checked; copy the whole folder again"
            )
        names = sorted(
            file.name for file in path.iterdir() if file.suffix.lower() == ".pt" and not is_ignored_file(file.name)
        )
        if len(names) > 1:
            raise InputError(f"{path}: holds several checkpoints ({', '.join(names)}); give --source one of them")
        return path / names[0] if names else None

    def _check_format(self, record: Fields, expected: str) -> None:
        found = record.optional("format", str)
        if found is None:
            raise InputError(
                f"{record.origin}: names no format; give a checkpoint or bundle in the format {expected!r}"
            )
        if found != expected:
            whose = "another language's, or another version's" if found.startswith(self.format_prefix) else "unknown"
            raise InputError(
                f"{record.origin}: its format {found!r} is {whose}: --lang {self.language} reads {expected!r}; "
                "check --lang and --source"
            )
        record.expect("architecture", self.architecture)

    def _read_checkpoint(self, path: Path, record: Fields, source: Source) -> Bundle:
        self._check_format(record, self.checkpoint_format)
        config = _read_config(Fields(record.get("model_config", dict), f"{path}, under model_config", _REMEDY))
        tokenizer = source.tokenizer or path.with_name(TOKENIZER)
        tokenizer = tokenizer / TOKENIZER if tokenizer.is_dir() else tokenizer
        if source.tokenizer is None and not tokenizer.exists():
            raise InputError(f"{tokenizer}: no such file; put the tokenizer beside the checkpoint, or give --tokenizer")
        own = hash_file(path)
        trained = record.optional("source_checkpoint_sha256", str)
        details = {
            "checkpoint_sha256": trained or own.sha256,
            "deployment_checkpoint_sha256": own.sha256,
            "checkpoint_step": record.get("step", int),
            "training_signatures": record.get("signatures", dict),
        }
        saved = SavedModel(path, record, config, tokenizer, details, is_folder=False)
        return self._assemble(saved, record.get("model", dict), path, {path: own})

    def _read_folder(self, folder: Path, record: Fields, source: Source) -> Bundle:
        self._check_format(record, self.folder_format)
        if source.tokenizer is not None:
            raise InputError(f"{folder}: a bundle brings its own tokenizer; leave out --tokenizer")
        record.expect("status", "complete")
        record.expect("tied_lm_head", True)
        record.expect("special_ids", self.pieces.special_ids)
        if (precision := record.get("precision", str)) not in ("fp32", "fp16", "bf16"):
            raise record.error(f"precision is {precision!r}, not fp32, fp16 or bf16")
        listed, names = record.get("files", dict), sorted((WEIGHTS, CONFIG, TOKENIZER, *self.folder_extras))
        if sorted(listed) != names:
            raise record.error(f"files lists {sorted(listed)}, but a bundle has exactly {names}")
        beside = [name for name in list_files(folder) if name.lower() in map(str.lower, self.companions)]
        files = check_folder(folder, listed, beside)
        config = _read_config(Fields(read_json(folder / CONFIG), folder / CONFIG, _REMEDY))
        if HEAD in (state := read_torch(folder / WEIGHTS)):
            raise InputError(
                f"{folder / WEIGHTS}: holds {HEAD}, but a bundle's head is tied to the embedding; {_REMEDY}"
            )
        details = {
            "checkpoint_sha256": record.get("checkpoint_sha256", str),
            "deployment_checkpoint_sha256": record.optional("deployment_checkpoint_sha256", str),
            "checkpoint_step": record.get("checkpoint_step", int),
            "training_signatures": record.get("training_signatures", dict),
        }
        saved = SavedModel(folder / MANIFEST, record, config, folder / TOKENIZER, details, is_folder=True)
        return self._assemble(saved, state, folder / WEIGHTS, files)

    def _assemble(
        self, saved: SavedModel, state: Mapping[str, Any], origin: Path, files: dict[Path, FileRecord]
    ) -> Bundle:
        for name, tensor in state.items():
            if getattr(tensor, "is_meta", False) or "sparse" in str(getattr(tensor, "layout", "")):
                raise InputError(f"{origin}: {name} is sparse or has no data; {_REMEDY}")
        # Sizes come before hashes: "12288 tokens, not 16384" says more than "another hash".
        weights = decoder_weights(state, saved.config, origin)
        tokenizer = SentencePiece.read(saved.tokenizer)  # ignores any tokenizer settings beside the file
        require_vocabulary(tokenizer, saved.config, saved.tokenizer)
        self.pieces.check(tokenizer, saved.tokenizer)
        if saved.is_folder:
            saved.record.expect("parameter_count", saved.config.parameter_count, "the weights have")
        findings = self.examine(saved)
        files = {**files, saved.tokenizer: hash_file(saved.tokenizer), **findings.files}
        details = {**saved.details, **findings.details}
        try:
            json.dumps(details, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise saved.record.error(f"its signatures are not plain values ({error})") from None
        sha256 = files[saved.path].sha256
        provenance = Provenance(
            architecture=self.architecture,
            version=findings.version if findings.is_exact else f"{findings.version}-{version_digits(weights)}",
            sha256=sha256,
            language=self.language,
            details=details,
        )
        return Bundle(
            config=saved.config,
            weights=weights,
            tokenizer=tokenizer,
            provenance=provenance,
            sha256=sha256,
            files=files,
            rules=self.rules,
        )

    def _with_reference(self, bundle: Bundle, folder: Path) -> Bundle:
        if self.describes(bundle):
            known = {**bundle.provenance.details, "tokenizer_sha256": sha256_bytes(bundle.tokenizer.files[TOKENIZER])}
            reference, files = read_reference(
                folder,
                bundle.config,
                format_name=self.reference_format,
                bound_to={key: known.get(key) for key in self.reference_keys},
                cases=REFERENCE_CASES,
                stepped=self.reference_steps,
            )
        else:
            reference, files = read_reference(folder, bundle.config)
        return replace(bundle, reference=reference, files={**bundle.files, **files})


def family_of(families: Sequence[Family], provenance: Provenance) -> Family | None:
    """Find the family of a bundle or a release."""
    same = [family for family in families if family.architecture == provenance.architecture]
    return _by_release_name(same, provenance.details.get("release_name"))


def _by_release_name(families: Sequence[Family], release_name: object) -> Family | None:
    fitting = (family for family in families if str(release_name or "").startswith(family.release_name))
    return max(fitting, key=lambda family: len(family.release_name), default=None)


def load_from(families: Sequence[Family], source: Source) -> Bundle:
    """Load a source with the family whose format it has. The first has the starter, and reports unknown formats."""
    family = families[0]
    if is_starter := source.is_starter:
        source = replace(source, path=family.starter)
    if source.path and (path := family._locate(source.path)):
        origin = path / MANIFEST if path.is_dir() else path
        record = Fields(read_json(origin) if path.is_dir() else read_torch(origin), origin, _REMEDY)
        family = _reader_of(families, record)
        bundle = (family._read_folder if path.is_dir() else family._read_checkpoint)(path, record, source)
    else:
        bundle = load_source(replace(source, reference=None))
        family = family_of(families, bundle.provenance) or family
        if family.describes(bundle):
            family.pieces.check(bundle.tokenizer, Path(str(source)) / next(iter(bundle.tokenizer.files)))
            # Whether the model met a line break is a fact of its training, not of its line.
            bundle = replace(bundle, rules=replace(family.rules, knows_line_breaks=bundle.rules.knows_line_breaks))
    if is_starter:
        bundle = replace(bundle, provenance=replace(bundle.provenance, starter=True))
    return bundle if source.reference is None else family._with_reference(bundle, source.reference)


def _reader_of(families: Sequence[Family], record: Fields) -> Family:
    """Choose by the format, and then by the release's name, which alone tells the language of some models."""
    found, name, code = record.optional("format", str), record.optional("release_name", str), families[0].language
    readers = [family for family in families if found in (family.checkpoint_format, family.folder_format)]
    prefixes = [f"{family.release_name}…" for family in readers if family.release_name]
    if prefixes and (named := _NAMED_LANGUAGE.match(name or "")) and named[1] != code:
        raise InputError(
            f"{record.origin}: {name} is a model for {named[1]!r}, not {code!r}; build it with --lang {named[1]}"
        )
    if (family := _by_release_name(readers, name)) or not readers:
        return family or families[0]
    if name:
        what = f"the release {name!r} is another language's, or another version's"
    elif found == readers[0].checkpoint_format and not record.optional("deployment_only", bool):
        return readers[0]  # a training checkpoint has no name, and its reader says what to do with one
    else:
        what = "a model with no release_name is another language's"
    raise InputError(
        f"{record.origin}: {what}: --lang {code} reads the format {found!r} only for {' or '.join(prefixes)}; "
        "check --lang and --source"
    )


def _read_config(fields: Fields) -> ModelConfig:
    """Parse VimeML's 13 config keys. A model that cannot be built is refused before anything is allocated."""
    for key in fields.values:
        if key not in _CONFIG_KEYS:
            raise InputError(f"{fields.origin}: unknown key {key!r}; {suggest(str(key), _CONFIG_KEYS)}")
    for key, value in _FIXED.items():
        fields.expect(key, value, "this architecture has")
    fields.get("dropout", float)  # any rate will do: it is off outside training
    sizes: dict[str, Any] = {key: fields.get(key, int) for key in _SIZES}
    width, heads, eps = sizes["d_model"], sizes["n_heads"], fields.get("norm_eps", float)
    try:
        config = ModelConfig(**sizes, n_kv_heads=heads, head_dim=max(1, width // max(1, heads)), norm_eps=eps)
    except InputError as error:
        raise InputError(f"{fields.origin}: {error}; correct the config") from None
    if width % heads:
        raise fields.error(f"d_model is {width}, which does not divide into {heads} heads")
    require_memory(config, fields.origin)
    return config
