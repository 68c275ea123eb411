"""Records as they go into a hash that users keep, such as `model_sha256` or a pinned `source_sha256`.

A field that is added later is left out while it has its default, so adding one changes no stored hash.
"""

from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from vpack.contracts.bundle import Provenance
from vpack.contracts.model import ModelConfig, Rotary
from vpack.contracts.text import TextRules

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
    """Give a record's fields of version 1 in their order, then the later ones that are in use, by name."""
    if not is_dataclass(record):
        return record
    first = next((names.split() for kind, names in _VERSION_1_FIELDS.items() if isinstance(record, kind)), [])
    later = sorted(
        field.name
        for field in fields(record)
        if field.name not in first
        and getattr(record, field.name)
        != (field.default if field.default_factory is MISSING else field.default_factory())
    )
    return {name: stored_form(getattr(record, name)) for name in (*first, *later)}
