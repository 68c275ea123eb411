"""The base of each graph's torch modules, and tracing."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from vpack.graphs import GRAPHS, graph_signature
from vpack.model.decoder import Decoder
from vpack.types import Axis, Bundle, Signature, TracedGraph

Outputs = tuple[Tensor, ...]


def token_positions(ids: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], dtype=torch.int32)[None]


def _numbers(start: int | Tensor, end: int, step: int = 1) -> Tensor:
    return torch.arange(start, end, step, dtype=torch.int32)  # type: ignore[arg-type]


def _at_least_one(size: int) -> int | Tensor:
    """A flexible size is a symbol for torch.export, and a tensor for the tracer."""
    if isinstance(size, torch.SymInt):
        return -torch.sym_min(-size, -1)  # coreai-torch has no sym_max
    return torch.maximum(torch.as_tensor(size), torch.tensor(1))


def stable_logsumexp(logits: Tensor) -> Tensor:
    # Subtract the maximum here, so that nothing depends on how a back end guards against overflow.
    peak = logits.amax(-1, keepdim=True)
    return (logits - peak).logsumexp(-1) + peak.squeeze(-1)


class GraphModule(nn.Module):
    """One function of a graph: it gives the decoder a view, and makes its outputs from the states."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    def _reduce_logits(self, normed: Tensor, *reductions: Callable[[Tensor], Tensor]) -> Outputs:
        """Apply each reduction to the logits [N, V] of normed states [N, D].

        Half of the rows go at a time, so that their logits and `stable_logsumexp`'s shifted ones add up to one copy.
        The price is that the head is read twice. Splitting the vocabulary instead is reported to take more memory.
        """
        count = normed.shape[0]
        half = _numbers(0, count, 2).shape[0]  # rounded up; no keyboard is known to run floor_div
        # A single row is in both halves, as no keyboard is known to run an empty tensor either.
        rest = _at_least_one(count - half)
        halves = []
        for rows in (_numbers(0, half), _numbers(count - rest, count)):
            logits = nn.functional.linear(normed.index_select(0, rows), self.decoder.head.weight)
            halves.append([reduce(logits) for reduce in reductions])
        return tuple(torch.cat(parts).index_select(0, _numbers(0, count)) for parts in zip(*halves, strict=True))

    def _target_logits(self, normed: Tensor, targets: Tensor) -> Tensor:
        """Compute one logit for each state from the target's row of the head. A flat index could overflow."""
        logits: Tensor = (normed * self.decoder.head(targets)).sum(-1)
        return logits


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
    with warnings.catch_warnings(), torch.no_grad(), ExitStack() as stack:
        # The fast path of nn.MultiheadAttention is one fused operation, which no converter knows.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        warnings.simplefilter("ignore")  # the lint and the gates catch any size that tracing bakes in
        traced = torch.jit.trace(module.eval(), example, check_trace=False)
    return TracedGraph(traced, signature, module)


def graph_module(decoder: Decoder, graph: str, role: str = "main") -> GraphModule:
    module: GraphModule = resolve_name(GRAPHS[graph].functions[role].module)(decoder)
    return module


def trace_decoder(bundle: Bundle, graph: str, role: str) -> TracedGraph:
    """Trace one function of vpack's own decoder, or a bundle's module: the default of the `trace_graph` hook."""
    if bundle.module:
        return trace_module(bundle.module(bundle.weights), graph_signature(bundle.config, graph, role))
    module = graph_module(Decoder(bundle.config, bundle.weights), graph, role)
    return trace_module(module, graph_signature(bundle.config, graph, role))
