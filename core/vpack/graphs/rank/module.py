import torch
from torch import Tensor

from vpack.graphs.module import GraphModule, Outputs, pick, stable_logsumexp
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
        # The head gets three axes, as in the function that a phone loaded with the lowest peak.
        logits = self.decoder.logits(self.decoder.states(ids, positions, view).index_select(1, rows)).squeeze(0)
        logsumexp = stable_logsumexp(logits)
        # Columns first: a row of logits for each target would take far more memory than [K, R].
        columns = (logits.index_select(1, targets) - logsumexp[:, None]).transpose(0, 1)
        return pick(columns, target_rows), *view.added(), logits, logsumexp
