"""`rank`: a trie of tokens after a cached prefix. One call scores many candidates, or predicts after many paths."""

from vpack.graphs.spec import FunctionSpec, GraphSpec, cached_prefix, caches, floats, ints
from vpack.types import Axis, ModelConfig, Signature

MAX_NODES, MAX_TARGETS = 256, 512


def _signature(config: ModelConfig) -> Signature:
    nodes, rows, targets = Axis("N", 1, MAX_NODES), Axis("R", 1, MAX_NODES), Axis("K", 1, MAX_TARGETS)
    trie = (ints(name, 1, nodes) for name in ("input_ids", "positions", "subtree_end"))
    wanted = (ints("rows", rows), ints("target_rows", targets), ints("targets", targets))
    scores = (floats("target_logprobs", targets), *caches(config, "new_{}", 1, nodes))
    # Without these it only ranks, as in a release before version 3, or in a plugin's own graph.
    predictions = (floats("logits", rows, config.vocab_size), floats("logsumexp", rows))
    return Signature((*trie, *wanted, *cached_prefix(config)), (*scores, *predictions), optional=len(predictions))


SPEC = GraphSpec(
    name="rank",
    resource_word="Rank",
    functions={"main": FunctionSpec(_signature, f"{__name__}.module:Rank", {"N": 32, "R": 24, "K": 40, "P": 32})},
    engine=f"{__name__}.engine:RankEngine",
    checks=f"{__name__}.checks:RankChecks",
    cost=1,
    runs_in_swift=True,
)
