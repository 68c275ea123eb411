"""Each function of each graph as a module: a view for the decoder, and what to make of its states."""

import warnings

import torch
from torch import Tensor, nn

from vpack.contracts.bundle import Bundle
from vpack.contracts.graph import Axis, Signature, TracedGraph
from vpack.graphs.signatures import graph_signature
from vpack.model.decoder import Decoder
from vpack.model.views import Branches, Causal, GrowingCache, Segment, StaticCache, Trie

Outputs = tuple[Tensor, ...]


def _steps(ids: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], dtype=torch.int32)[None]


def _logsumexp(logits: Tensor) -> Tensor:
    # The peak is taken out here, so nothing depends on how a backend guards against overflow.
    peak = logits.amax(-1, keepdim=True)
    return (logits - peak).logsumexp(-1) + peak.squeeze(-1)


class _Graph(nn.Module):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    def _normed_and_logsumexp(self, states: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.decoder.final_norm(states)
        return normed, _logsumexp(nn.functional.linear(normed, self.decoder.head.weight))

    def _target_logits(self, normed: Tensor, targets: Tensor) -> Tensor:
        """One logit for each state, from the target's row of the head: no flat index that could overflow."""
        logits: Tensor = (normed * self.decoder.head(targets)).sum(-1)
        return logits


class Stateless(_Graph):
    def forward(self, ids: Tensor) -> Tensor:
        positions = _steps(ids)
        return self.decoder.logits(self.decoder.states(ids, positions, Causal(positions)))


class KeyValue(_Graph):
    def forward(self, ids: Tensor, keys: Tensor, values: Tensor, position: Tensor) -> Outputs:
        view = StaticCache(Segment(keys, values), self.decoder.config.context_length, position, ids.shape[1])
        return self.decoder.logits(self.decoder.states(ids, _steps(ids) + position, view)), *view.updated()


class Rank(_Graph):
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
        normed, logsumexp = self._normed_and_logsumexp(states[0].index_select(0, rows))
        logits = self._target_logits(normed.index_select(0, target_rows), targets)
        return logits - logsumexp.index_select(0, target_rows), *view.added()


class Prefix(_Graph):
    def forward(self, ids: Tensor, prefix_length: Tensor, *prefix: Tensor) -> Outputs:
        positions = _steps(ids) + prefix_length
        view = Branches(Segment(*prefix), prefix_length, positions)
        self.decoder.states(ids, positions, view)
        return tuple(view.added())


class Score(_Graph):
    def forward(self, ids: Tensor, prefix_length: Tensor, keys: Tensor, values: Tensor, targets: Tensor) -> Tensor:
        positions = _steps(ids) + prefix_length
        view = Branches(Segment(keys, values), prefix_length, positions)
        normed, logsumexp = self._normed_and_logsumexp(self.decoder.states(ids, positions, view, ids.shape[0]))
        return self._target_logits(normed, targets) - logsumexp


class Logits(_Graph):
    def forward(
        self, ids: Tensor, prefix_length: Tensor, keys: Tensor, values: Tensor, position: Tensor, *cache: Tensor
    ) -> Outputs:
        lengths = position[:, None]
        positions = _steps(ids) + lengths + prefix_length
        view = GrowingCache(Segment(keys, values), prefix_length, Segment(*cache), lengths, positions)
        states = self.decoder.states(ids, positions, view, ids.shape[0])
        return self.decoder.logits(states[:, -1]), *view.added()


class Scored(Logits):
    def forward(self, *inputs: Tensor) -> Outputs:
        *step, allowed = inputs
        logits, *added = super().forward(*step)
        return _logsumexp(logits), logits.index_select(1, allowed), *added


MODULES: dict[tuple[str, str], type[_Graph]] = {
    ("stateless", "main"): Stateless,
    ("kv", "main"): KeyValue,
    ("rank", "main"): Rank,
    ("batch", "prefix"): Prefix,
    ("batch", "logits"): Logits,
    ("batch", "scored"): Scored,
    ("batch", "score"): Score,
}


def trace_module(module: nn.Module, signature: Signature) -> TracedGraph:
    """Trace a module that takes and returns the signature's tensors, in that order."""
    # A size of one would broadcast, and hide from the tracer what a flexible axis does.
    example = tuple(
        torch.zeros(
            [max(size.low, 2) if isinstance(size, Axis) else size for size in tensor.shape],
            dtype=getattr(torch, tensor.dtype),
        )
        for tensor in signature.inputs
    )
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # what a trace bakes in, the lint and the gates find
        traced = torch.jit.trace(module.eval(), example, check_trace=False)
    # The tracer names values after Python's local variables, and coremltools would then define an input twice.
    taken = {tensor.name for tensor in signature.inputs}
    for value in (value for node in traced.graph.nodes() for value in node.outputs()):
        if (name := value.debugName().partition(".")[0]) in taken:
            value.setDebugName(f"local_{name}")
    return TracedGraph(traced, signature)


def trace_decoder(bundle: Bundle, graph: str, role: str) -> TracedGraph:
    """What the default `trace_graph` answers."""
    module = MODULES[graph, role](Decoder(bundle.config, bundle.weights))
    return trace_module(module, graph_signature(bundle.config, graph, role))
