"""The graphs. Each is a folder: its spec, then module.py (torch), engine.py (inference) and checks.py (test calls)."""

from collections.abc import Iterable

from vpack.graphs import batch, kv, rank, stateless
from vpack.types import ModelConfig, Signature

GRAPHS = {spec.name: spec for spec in (stateless.SPEC, kv.SPEC, rank.SPEC, batch.SPEC)}
GRAPH_ROLES = {name: tuple(spec.functions) for name, spec in GRAPHS.items()}


def by_cost(graphs: Iterable[str]) -> list[str]:
    """Order graphs from the cheapest, which is the one to use by default."""
    return sorted(graphs, key=lambda name: GRAPHS[name].cost)


def graph_signature(config: ModelConfig, graph: str, role: str = "main") -> Signature:
    """Give the signature that a function must have, whoever traces it."""
    if role not in GRAPH_ROLES.get(graph, ()):
        raise ValueError(f"the graph {graph!r} has no function {role!r}")
    return GRAPHS[graph].functions[role].signature(config)
