"""A model as a build sees it, wherever it came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from vpack.io.hashes import FileRecord
from vpack.types.language import TextRules, Tokenizer
from vpack.types.model import ModelConfig, Rotary
from vpack.types.tensors import Array, Forward, Module, Weights

HUB_PREFIX = "hf:"

Compared: TypeAlias = Literal["logits", "log_probabilities"]


@dataclass(frozen=True)
class Source:
    """What the user asked to load. With neither `path` nor `hub`, it is the language's starter model."""

    path: Path | None = None
    hub: str | None = None
    """`ORG/NAME` or `ORG/NAME@revision` on Hugging Face."""
    tokenizer: Path | None = None
    reference: Path | None = None
    assets: Mapping[str, Path] = field(default_factory=dict, hash=False)
    """Further files for the plugin, by the names that `--asset` gave them."""

    @classmethod
    def parse(cls, location: str | Path | None, tokenizer: Path | None = None, reference: Path | None = None) -> Source:
        """Parse the value of `--source`: a path, `hf:ORG/NAME[@revision]`, or None."""
        if isinstance(location, str) and location.lower().startswith(HUB_PREFIX):
            return cls(None, location[len(HUB_PREFIX) :], tokenizer, reference)
        return cls(None if location is None else Path(location), None, tokenizer, reference)

    @property
    def is_starter(self) -> bool:
        return self.path is None and self.hub is None

    def __str__(self) -> str:
        if self.hub is not None:
            return HUB_PREFIX + self.hub
        return str(self.path or "the starter model")


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Where the weights first came from. It survives `vpack export`, and contains no path, time or host."""

    architecture: str
    version: str
    """The model's own part of `model_version`; the build adds the recipe."""
    sha256: str
    """The hash of the original source's manifest, or of its checkpoint where it had none."""
    language: str | None = None
    """The only language that may build it; None is any."""
    starter: bool = False
    licence: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further JSON values: checkpoint hashes and step, a hub revision, credits."""


@dataclass(frozen=True)
class ReferenceCase:
    """Token ids with the logits [T, V] expected for them, of which the first `valid` count."""

    ids: tuple[int, ...]
    valid: int
    logits: Array


@dataclass(frozen=True)
class Reference:
    """Logits frozen where the model was trained. `steps` names cases decoded there one token at a time."""

    cases: Mapping[str, ReferenceCase]
    steps: Mapping[str, ReferenceCase] = field(default_factory=dict)


@dataclass(frozen=True)
class Original:
    """The implementation that the weights were made for, such as transformers, loaded only when needed."""

    name: str
    load: Callable[[], Forward]
    load_fp64: Callable[[], Forward] | None = None
    """The same in double precision, against which its own rounding noise can be measured."""


@dataclass(frozen=True)
class FrozenOutputs:
    """A sample of what the author's own code gave for one sequence, which a bundle stores."""

    ids: Array
    positions: Array
    tokens: Array
    log_probabilities: Array
    """[positions, tokens]"""


@dataclass(frozen=True)
class SourceTokenizer:
    """The implementation that a model's tokenizer was made for, to which the `tokenizer` gate holds the release's."""

    name: str
    encode: Callable[[str], Sequence[int] | None]
    """Gives the ids of a text alone, with no start or end token; None for one that spells a special token."""
    encode_chat: Callable[[str], Sequence[int]] | None = None
    """Gives the ids of the prompt for one user's message."""


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """A model with all that a build needs. `config` and `weights` define vpack's decoder."""

    config: ModelConfig
    weights: Weights = field(repr=False)
    tokenizer: Tokenizer
    provenance: Provenance
    sha256: str
    """The hash that `source_sha256` pins: of this source's manifest, or of the checkpoint."""
    files: Mapping[Path, FileRecord]
    """Every file that was read. The gate `source` checks that each still has this hash."""
    rules: TextRules = field(default_factory=TextRules)
    compared: Compared = "logits"
    """Which values the `fp32` and `compressed` gates compare."""
    reference: Reference | None = None
    original: Original | None = None
    """Where given, the FP32 gate compares with this, so a wrong weight mapping cannot agree with itself."""
    forward: Callable[[Weights], Forward] | None = None
    """For an architecture of the plugin's own: its plain forward pass on the given weights."""
    module: Callable[[Weights], Module] | None = None
    """From `bundle_from_module`: the torch module on the given weights, which is traced as the stateless graph."""
    frozen: FrozenOutputs | None = None
    texts: tuple[str, ...] = field(default=(), repr=False)
    """Passages that the model was not trained on. The gates use them where neither --texts nor a plugin gives any."""
    words: Mapping[str, int] = field(default_factory=dict, repr=False)
    """How often each word occurs in the text that the model was trained on. They join the language's lexicon."""
    source_tokenizer: SourceTokenizer | None = None
    notes: tuple[str, ...] = ()
    """What the user should know about how the source was read. The build shows them."""
    default_graphs: tuple[str, ...] = ()
    """The graphs of a build that names none. If empty, it is `rank`, or `stateless` for a bundle with a `forward`."""
    resources: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Further files that the app bundles, by name."""


# The fields in the hashes that users keep, such as `model_sha256` and a pinned `source_sha256`.
# Never edit these lists, nor the default of a later field.
_VERSION_1_FIELDS = {
    ModelConfig: (
        "vocab_size context_length d_model n_layers n_heads n_kv_heads head_dim d_ff norm norm_eps activation "
        "gated_ffn fused_qkv qkv_bias projection_bias ffn_bias qk_norm tie_embeddings rotary windows"
    ),
    Rotary: "theta scaling factor low_freq_factor high_freq_factor original_length",
    Provenance: "architecture version sha256 language starter licence details",
    TextRules: "sentence_ends separators forbidden_ids stop_ids context_must_round_trip sum_dtype",
}


def stored_form(record: Any) -> Any:
    """Give a record's fields of version 1 in their order, then the later ones that are in use, by name.

    A later field is left out while it has its default, so adding one changes no stored hash.
    """
    if isinstance(record, tuple | list):
        return tuple(map(stored_form, record))
    if not is_dataclass(record):
        return record
    if isinstance(record, ModelConfig) and not record.is_decoder:
        return {"vocab_size": record.vocab_size, "context_length": record.context_length}
    first = next((names.split() for kind, names in _VERSION_1_FIELDS.items() if isinstance(record, kind)), [])
    later = sorted(
        field.name
        for field in fields(record)
        if field.name not in first
        and getattr(record, field.name)
        != (field.default if field.default_factory is MISSING else field.default_factory())
    )
    return {name: stored_form(getattr(record, name)) for name in (*first, *later)}
