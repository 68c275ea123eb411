"""The base of each graph's torch modules, and tracing."""

import warnings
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


def stable_logsumexp(logits: Tensor) -> Tensor:
    # Subtract the maximum here, so that nothing depends on how a back end guards against overflow.
    peak = logits.amax(-1, keepdim=True)
    return (logits - peak).logsumexp(-1) + peak.squeeze(-1)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """Take one value from each row of the last axis. This converts to `gather_along_axis`."""
    return values.gather(-1, indices[..., None].long()).squeeze(-1)


class GraphModule(nn.Module):
    """One function of a graph: it gives the decoder a view, and makes its outputs from the states.

    Each uses the head once, as the functions that phones have run do. Splitting it has raised a phone's peak.
    """

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder


def trace_module(module: nn.Module, signature: Signature) -> TracedGraph:
    """Trace a module that takes and returns the signature's tensors, in that order, with or without the optional."""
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
    [returned] = traced.graph.outputs()
    count = len(returned.type().elements()) if returned.type().kind() == "TupleType" else 1
    return TracedGraph(traced, signature.required if count < len(signature.outputs) else signature, module)


def graph_module(decoder: Decoder, graph: str, role: str = "main") -> GraphModule:
    module: GraphModule = resolve_name(GRAPHS[graph].functions[role].module)(decoder)
    return module


def trace_decoder(bundle: Bundle, graph: str, role: str) -> TracedGraph:
    """Trace one function of vpack's own decoder, or a bundle's module: the default of the `trace_graph` hook."""
    if bundle.module:
        return trace_module(bundle.module(bundle.weights), graph_signature(bundle.config, graph, role))
    module = graph_module(Decoder(bundle.config, bundle.weights), graph, role)
    return trace_module(module, graph_signature(bundle.config, graph, role))
