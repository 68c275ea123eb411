from collections.abc import Sequence

import torch
from torch import Tensor

from vpack.graphs.module import GraphModule, Outputs, token_positions
from vpack.model.attention import HIDDEN, Segment, layer_of, stack_layers


class StaticCache:
    """A KV cache with one slot for each position. New keys overwrite their slots; the causal mask hides later ones."""

    def __init__(self, cache: Segment, slots: int, start: Tensor, count: int) -> None:
        slot = torch.arange(slots, dtype=torch.int32)
        offset = torch.where(slot >= start, slot - start, HIDDEN)
        # For each slot, where its content is in the old cache followed by the new keys.
        self._sources = torch.where(offset >= count, slot, offset + slots)
        self._cache = cache
        self._layers: list[Segment] = []
        self.key_positions: Sequence[Tensor] = [slot[None, None]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        joined = (torch.cat(parts, dim=2) for parts in zip(layer_of(self._cache, layer), new, strict=True))
        self._layers.append(Segment(*(part.index_select(2, self._sources) for part in joined)))
        return self._layers[-1:]

    def updated(self) -> Segment:
        """Return the whole caches [L, 1, H, S, E], with the new keys and values in them."""
        return stack_layers(self._layers)


class KeyValue(GraphModule):
    def forward(self, ids: Tensor, keys: Tensor, values: Tensor, position: Tensor) -> Outputs:
        view = StaticCache(Segment(keys, values), self.decoder.config.context_length, position, ids.shape[1])
        return self.decoder.logits(self.decoder.states(ids, token_positions(ids) + position, view)), *view.updated()
