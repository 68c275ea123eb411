"""Attention, written once for every graph, from operations that Core ML runs correctly.

Graphs differ by their *view*: which keys a token sees, and where its own go. Every key has an absolute position,
and a token sees the keys at or before its own (and inside the layer's window). A view hides a key by giving it a
position from HIDDEN on, which is after every token.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from vpack.types import ModelConfig, Rotary

HIDDEN = 1 << 20
# Added to the score of a hidden key. A stale slot can outweigh -1e4, and finfo.min turns into NaN.
MASKED_SCORE = -1e9


class Segment(NamedTuple):
    """Keys and values [B, H, S, E] that are stored together. One that all rows share has B = 1."""

    keys: Tensor
    values: Tensor


class View(Protocol):
    key_positions: Sequence[Tensor]
    """For each segment, the positions of its keys, in a shape that broadcasts to [B, T, S]."""

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        """Store a layer's new keys and values, and return all that its tokens may attend to."""


def hide_keys(positions: Tensor, where: Tensor) -> Tensor:
    # Not torch.where: Core ML's `select` takes its shape from the values alone, and these conditions are larger.
    return positions + where.int() * HIDDEN


def slot_numbers(cache: Tensor) -> Tensor:
    return torch.arange(cache.shape[3], dtype=torch.int32)


def layer_of(cache: Segment, layer: int) -> Segment:
    return Segment(cache.keys[layer], cache.values[layer])


def stack_layers(layers: Sequence[Segment]) -> Segment:
    return Segment(*(torch.stack(parts) for parts in zip(*layers, strict=True)))


class Causal:
    """Plain causal attention, with no KV cache."""

    def __init__(self, positions: Tensor) -> None:
        self.key_positions: Sequence[Tensor] = [positions[:, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        return [new]


def passage_view(positions: Tensor) -> View:
    """Make an attention view in which each token sees only its own passage. `positions` is [rows, length]."""
    view, passage = Causal(positions), (positions == 0).cumsum(1)
    view.key_positions = [torch.where(passage[:, :, None] == passage[:, None], positions[:, None], HIDDEN)]
    return view


class Recording(Causal):
    """Causal attention that records each layer's keys and values. The gates compare KV caches with these."""

    def __init__(self, positions: Tensor) -> None:
        super().__init__(positions)
        self._layers: list[Segment] = []

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        self._layers.append(new)
        return [new]

    def added(self) -> Segment:
        return stack_layers(self._layers)


class AfterPrefix:
    """The base of the views that follow a cached prefix, and return only the new keys and values."""

    def __init__(self, prefix: Segment, prefix_length: Tensor) -> None:
        slot = slot_numbers(prefix.keys)
        self._caches = [prefix]
        self._layers: list[Segment] = []
        self.key_positions: Sequence[Tensor] = [hide_keys(slot, slot >= prefix_length)[None, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        self._layers.append(new)
        return [*(layer_of(cache, layer) for cache in self._caches), new]

    def added(self) -> Segment:
        """Return the new keys and values [L, B, H, T, E]."""
        return stack_layers(self._layers)


def attention_mask(positions: Tensor, key_positions: Tensor, window: int | None, grouped: bool) -> Tensor:
    """Give 0 for each key that a token sees and MASKED_SCORE for the others, in a shape that broadcasts over heads.

    It is added, since Core ML is reported to refuse a `select` that broadcasts over a flexible axis.
    """
    own = positions[:, :, None]
    hidden = (key_positions > own).float()
    if window is not None:
        hidden = torch.maximum(hidden, (own - window >= key_positions).float())
    mask = hidden * MASKED_SCORE
    return mask[:, None, None] if grouped else mask[:, None]


def attend(query: Tensor, segments: Sequence[Segment], masks: Sequence[Tensor]) -> Tensor:
    """Compute attention for scaled queries [B, H, T, E], or [B, H, G, T, E] where G heads share each key head."""
    if query.dim() == 5:
        segments = [Segment(keys[:, :, None], values[:, :, None]) for keys, values in segments]
    scores = [query @ segment.keys.transpose(-1, -2) + mask for segment, mask in zip(segments, masks, strict=True)]
    if len(segments) == 1:
        return scores[0].softmax(-1) @ segments[0].values
    # One softmax over all segments, without joining them: that would copy every cache in every layer.
    peak = functools.reduce(torch.maximum, (part.amax(-1, keepdim=True) for part in scores))
    weights = [(part - peak).exp() for part in scores]
    mixed = (part @ segment.values for part, segment in zip(weights, segments, strict=True))
    total = functools.reduce(torch.add, (part.sum(-1, keepdim=True) for part in weights))
    return functools.reduce(torch.add, mixed) / total


def rotary_tables(config: ModelConfig, rotary: Rotary) -> tuple[Tensor, Tensor]:
    """Compute the RoPE cosines and signed sines [context, rotated width] that `rotate` multiplies by."""
    # Angles are rounded to FP32 at each step, as in training. Their powers and sines come from the C
    # library in FP64, so the tables do not depend on the processor's vector instructions.
    width = rotary.width or config.head_dim
    exponents = torch.arange(0, width, 2).float() / width
    powers = torch.tensor([rotary.theta**exponent for exponent in exponents.tolist()])
    frequencies = 1.0 / (powers * torch.tensor(rotary.divisors or 1.0))
    if rotary.scaling == "linear":
        frequencies = frequencies / rotary.factor
    elif rotary.scaling == "llama3":
        turns = rotary.original_length / (2 * math.pi / frequencies)
        kept = ((turns - rotary.low_freq_factor) / (rotary.high_freq_factor - rotary.low_freq_factor)).clamp(0, 1)
        frequencies = (1 - kept) * frequencies / rotary.factor + kept * frequencies
    angles = (torch.arange(config.context_length).float()[:, None] * frequencies).tolist()
    cos, sin = (torch.tensor([list(map(wave, row)) for row in angles]) for wave in (math.cos, math.sin))
    return torch.cat([cos, cos], dim=1) * rotary.gain, torch.cat([-sin, sin], dim=1) * rotary.gain


def rotate(heads: Tensor, cos: Tensor, sin: Tensor, width: int | None = None) -> Tensor:
    """Rotate each head [..., E], or only its first `width` elements."""
    if width is not None:
        return torch.cat([rotate(heads[..., :width], cos, sin), heads[..., width:]], dim=-1)
    first, second = heads.chunk(2, dim=-1)
    return heads * cos + torch.cat([second, first], dim=-1) * sin
