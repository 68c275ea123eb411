from torch import Tensor

from vpack.graphs.module import GraphModule, Outputs, pick, stable_logsumexp, token_positions
from vpack.model.attention import AfterPrefix, Segment, hide_keys, slot_numbers


class Branches(AfterPrefix):
    """Rows that continue one shared prefix, which is never copied for them."""

    def __init__(self, prefix: Segment, prefix_length: Tensor, positions: Tensor) -> None:
        super().__init__(prefix, prefix_length)
        self.key_positions = [*self.key_positions, positions[:, None]]


class GrowingCache(AfterPrefix):
    """Branches that each have a KV cache of their own, filled to `lengths` [B, 1] and padded after that."""

    def __init__(
        self, prefix: Segment, prefix_length: Tensor, cache: Segment, lengths: Tensor, positions: Tensor
    ) -> None:
        super().__init__(prefix, prefix_length)
        slot = slot_numbers(cache.keys)[None]
        cached = hide_keys(slot + prefix_length, slot >= lengths)
        self._caches.append(cache)
        self.key_positions = [*self.key_positions, cached[:, None], positions[:, None]]


class Prefix(GraphModule):
    def forward(self, ids: Tensor, prefix_length: Tensor, *prefix: Tensor) -> Outputs:
        positions = token_positions(ids) + prefix_length
        view = Branches(Segment(*prefix), prefix_length, positions)
        self.decoder.states(ids, positions, view)
        return tuple(view.added())


class Score(GraphModule):
    def forward(self, ids: Tensor, prefix_length: Tensor, keys: Tensor, values: Tensor, targets: Tensor) -> Tensor:
        positions = token_positions(ids) + prefix_length
        view = Branches(Segment(keys, values), prefix_length, positions)
        logits = self.decoder.logits(self.decoder.states(ids, positions, view, ids.shape[0]))
        return pick(logits, targets) - stable_logsumexp(logits)


class Logits(GraphModule):
    def forward(self, *inputs: Tensor) -> Outputs:
        last, view = self._step(*inputs)
        return self.decoder.logits(last), *view.added()

    def _step(
        self, ids: Tensor, prefix_length: Tensor, keys: Tensor, values: Tensor, position: Tensor, *cache: Tensor
    ) -> tuple[Tensor, GrowingCache]:
        """Give each row's last state [B, D], and the view, which has the new keys and values."""
        lengths = position[:, None]
        positions = token_positions(ids) + lengths + prefix_length
        view = GrowingCache(Segment(keys, values), prefix_length, Segment(*cache), lengths, positions)
        return self.decoder.states(ids, positions, view, ids.shape[0])[:, -1], view


class Scored(Logits):
    def forward(self, *inputs: Tensor) -> Outputs:
        *step, allowed = inputs
        last, view = self._step(*step)
        logits = self.decoder.logits(last)
        return stable_logsumexp(logits), logits.index_select(1, allowed), *view.added()
