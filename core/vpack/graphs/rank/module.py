import torch
from torch import Tensor

from vpack.graphs.module import GraphModule, Outputs, stable_logsumexp
from vpack.model.attention import AfterPrefix, Segment, hide_keys


class Trie(AfterPrefix):
    """Nodes in depth-first order: node i sees node j when j <= i < subtree_end[j]."""

    def __init__(self, prefix: Segment, prefix_length: Tensor, positions: Tensor, subtree_end: Tensor) -> None:
        super().__init__(prefix, prefix_length)
        node = torch.arange(positions.shape[1], dtype=torch.int32)
        i, j = node[:, None], node[None]
        self.key_positions = [*self.key_positions, hide_keys(hide_keys(positions, j > i), i >= subtree_end)[None]]


class Rank(GraphModule):
    def forward(
        self,
        ids: Tensor,
        positions: Tensor,
        subtree_end: Tensor,
        rows: Tensor,
        target_rows: Tensor,
        targets: Tensor,
        prefix_length: Tensor,
        *prefix: Tensor,
    ) -> Outputs:
        view = Trie(Segment(*prefix), prefix_length, positions, subtree_end)
        states = self.decoder.states(ids, positions, view)
        normed = self.decoder.final_norm(states[0].index_select(0, rows))
        [logsumexp] = self._reduce_logits(normed, stable_logsumexp)
        logits = self._target_logits(normed.index_select(0, target_rows), targets)
        return logits - logsumexp.index_select(0, target_rows), *view.added()
