"""Which keys a token sees, and where its own go: all that differs between the graphs.

Every key has an absolute position, and a token sees the keys at or before its own (and inside the layer's
window). A view hides a key by giving it a position from HIDDEN on, which is after every token.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

HIDDEN = 1 << 20


class Segment(NamedTuple):
    """Keys and values [B, H, S, E] that are stored together. One that all rows share has B = 1."""

    keys: Tensor
    values: Tensor


class View(Protocol):
    key_positions: Sequence[Tensor]
    """For each segment, the positions of its keys, in a shape that broadcasts to [B, T, S]."""

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        """Take in a layer's new keys and values, and give all that its tokens may look at."""


def _hide(positions: Tensor, where: Tensor) -> Tensor:
    # Not torch.where: Core ML's `select` takes its shape from the values alone, and these conditions are larger.
    return positions + where.int() * HIDDEN


def _slots(cache: Tensor) -> Tensor:
    return torch.arange(cache.shape[3], dtype=torch.int32)


def _layer(cache: Segment, layer: int) -> Segment:
    return Segment(cache.keys[layer], cache.values[layer])


def _stacked(layers: Sequence[Segment]) -> Segment:
    return Segment(*(torch.stack(parts) for parts in zip(*layers, strict=True)))


class Causal:
    """No cache: the tokens see each other."""

    def __init__(self, positions: Tensor) -> None:
        self.key_positions: Sequence[Tensor] = [positions[:, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        return [new]


class Recording(Causal):
    """No cache, but each layer's keys and values are kept: the gates hold the other views' caches to these."""

    def __init__(self, positions: Tensor) -> None:
        super().__init__(positions)
        self._layers: list[Segment] = []

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        self._layers.append(new)
        return [new]

    def added(self) -> Segment:
        return _stacked(self._layers)


class StaticCache:
    """One slot for each position. New keys replace their slots; later slots are hidden by being later."""

    def __init__(self, cache: Segment, slots: int, start: Tensor, count: int) -> None:
        slot = torch.arange(slots, dtype=torch.int32)
        offset = torch.where(slot >= start, slot - start, HIDDEN)
        # For each slot, where its content is in the old cache followed by the new keys.
        self._sources = torch.where(offset >= count, slot, offset + slots)
        self._cache = cache
        self._layers: list[Segment] = []
        self.key_positions: Sequence[Tensor] = [slot[None, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        joined = (torch.cat(parts, dim=2) for parts in zip(_layer(self._cache, layer), new, strict=True))
        self._layers.append(Segment(*(part.index_select(2, self._sources) for part in joined)))
        return self._layers[-1:]

    def updated(self) -> Segment:
        """The whole caches [L, 1, H, S, E] with the new keys and values in them."""
        return _stacked(self._layers)


class _AfterPrefix:
    """The common part of the views that follow a cached prefix and hand back only what is new."""

    def __init__(self, prefix: Segment, prefix_length: Tensor) -> None:
        slot = _slots(prefix.keys)
        self._caches = [prefix]
        self._layers: list[Segment] = []
        self.key_positions: Sequence[Tensor] = [_hide(slot, slot >= prefix_length)[None, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        self._layers.append(new)
        return [*(_layer(cache, layer) for cache in self._caches), new]

    def added(self) -> Segment:
        """The new keys and values [L, B, H, T, E]."""
        return _stacked(self._layers)


class Branches(_AfterPrefix):
    """Rows that continue one shared prefix, which is never copied for them."""

    def __init__(self, prefix: Segment, prefix_length: Tensor, positions: Tensor) -> None:
        super().__init__(prefix, prefix_length)
        self.key_positions = [*self.key_positions, positions[:, None]]


class GrowingCache(_AfterPrefix):
    """Branches that each bring a cache of their own, filled to `lengths` [B, 1] and padded after that."""

    def __init__(
        self, prefix: Segment, prefix_length: Tensor, cache: Segment, lengths: Tensor, positions: Tensor
    ) -> None:
        super().__init__(prefix, prefix_length)
        slot = _slots(cache.keys)[None]
        cached = _hide(slot + prefix_length, slot >= lengths)
        self._caches.append(cache)
        self.key_positions = [*self.key_positions, cached[:, None], positions[:, None]]


class Trie(_AfterPrefix):
    """Nodes in depth-first order: node i sees node j when j <= i < subtree_end[j]."""

    def __init__(self, prefix: Segment, prefix_length: Tensor, positions: Tensor, subtree_end: Tensor) -> None:
        super().__init__(prefix, prefix_length)
        node = torch.arange(positions.shape[1], dtype=torch.int32)
        i, j = node[:, None], node[None]
        self.key_positions = [*self.key_positions, _hide(_hide(positions, j > i), i >= subtree_end)[None]]
