from torch import Tensor

from vpack.graphs.module import GraphModule, token_positions
from vpack.model.attention import Causal


class Stateless(GraphModule):
    def forward(self, ids: Tensor) -> Tensor:
        positions = token_positions(ids)
        return self.decoder.logits(self.decoder.states(ids, positions, Causal(positions)))
