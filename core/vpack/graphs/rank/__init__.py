"""`rank`: a whole list of candidates, packed as a trie after a cached prefix, scored in one call."""

from vpack.graphs.spec import FunctionSpec, GraphSpec, cached_prefix, caches, floats, ints
from vpack.types import Axis, ModelConfig, Signature

MAX_NODES, MAX_TARGETS = 256, 512


def _signature(config: ModelConfig) -> Signature:
    nodes, targets = Axis("N", 1, MAX_NODES), Axis("K", 1, MAX_TARGETS)
    trie = (ints(name, 1, nodes) for name in ("input_ids", "positions", "subtree_end"))
    wanted = (ints("rows", Axis("R", 1, MAX_NODES)), ints("target_rows", targets), ints("targets", targets))
    outputs = (floats("target_logprobs", targets), *caches(config, "new_{}", 1, nodes))
    return Signature((*trie, *wanted, *cached_prefix(config)), outputs)


SPEC = GraphSpec(
    name="rank",
    resource_word="Rank",
    functions={"main": FunctionSpec(_signature, f"{__name__}.module:Rank", {"N": 32, "R": 24, "K": 40, "P": 32})},
    engine=f"{__name__}.engine:RankEngine",
    checks=f"{__name__}.checks:RankChecks",
    cost=1,
    gives_logits=False,
    runs_in_swift=True,
)
