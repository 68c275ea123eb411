"""Rotary positions in a config.json, in the spellings of transformers 4 and 5."""

import math
from collections.abc import Sequence
from dataclasses import replace

from vpack.sources.hugging_face.config_fields import ConfigFields
from vpack.types import Rotary

USUAL_SCALINGS = ("default", "linear", "llama3")
LONG_ROPE = ("longrope", "su", "yarn")
"""Phi-3 has called it by each of these names."""


def rope_section(settings: ConfigFields) -> ConfigFields | None:
    """transformers 4 wrote `rope_theta` and `rope_scaling`; transformers 5 writes both as `rope_parameters`."""
    old, new = settings.section("rope_scaling"), settings.section("rope_parameters")
    return old or new


def read_rotary(
    rope: ConfigFields | None,
    theta: float,
    length: int,
    *,
    head_dim: int | None = None,
    share: float = 1.0,
    scalings: Sequence[str] = USUAL_SCALINGS,
    original_length: int | None = None,
) -> Rotary:
    """Read one section. `theta`, `share` and `original_length` are what the config says outside it.

    Only a family that can rotate a part of each head gives `head_dim`.
    """
    rope = rope or ConfigFields({}, "")
    if head_dim is None:
        rope.fixed("partial_rotary_factor", 1.0)
    share = rope.get("partial_rotary_factor", float, share)
    width = None if head_dim is None or share == 1 else int(head_dim * share)
    rotary = Rotary(theta=rope.get("rope_theta", float, theta), width=width)
    choices = {name: name for name in scalings}
    scaling = rope.choice("type", choices, "default")
    if rope.optional("rope_type", str):
        scaling = rope.choice("rope_type", choices)
    original = rope.size("original_max_position_embeddings", length)
    if scaling == "linear":
        rotary = replace(rotary, scaling="linear", factor=rope.get("factor", float))
    elif scaling == "llama3":
        low, high = rope.get("low_freq_factor", float), rope.get("high_freq_factor", float)
        if high <= low:
            rope.refuse("high_freq_factor", f"it must be above low_freq_factor, {low}")
        rotary = replace(rotary, low_freq_factor=low, high_freq_factor=high, original_length=original)
        rotary = replace(rotary, scaling="llama3", factor=rope.get("factor", float))
    elif scaling in LONG_ROPE:
        rotary = _long_rope(rope, rotary, length, original_length or original)
    rope.refuse_unread()
    return rotary


def _long_rope(rope: ConfigFields, rotary: Rotary, length: int, original: int) -> Rotary:
    """Take the factors for up to `original` tokens. Past that, all keys change, so a cache could not be kept."""
    rope.optional("long_factor", list)
    short = rope.get("short_factor", list)
    if not short or not all(type(factor) in (int, float) for factor in short):
        rope.refuse("short_factor", "it must be a list of numbers")
    stretch = rope.get("factor", float, length / original)
    usual_gain = math.sqrt(1 + math.log(stretch) / math.log(max(original, 2))) if stretch > 1 else 1.0
    gain = rope.get("attention_factor", float, usual_gain)
    return replace(rotary, divisors=tuple(map(float, short)), gain=gain, original_length=original)
