"""`stateless`: token ids to logits, with no cache. The gates always build it, to compare the other graphs with."""

from vpack.graphs.spec import FunctionSpec, GraphSpec, floats, ints, positions
from vpack.types import ModelConfig, Signature


def _signature(config: ModelConfig) -> Signature:
    tokens = positions(config)
    return Signature((ints("input_ids", 1, tokens),), (floats("logits", 1, tokens, config.vocab_size),))


SPEC = GraphSpec(
    name="stateless",
    resource_word="",
    functions={"main": FunctionSpec(_signature, f"{__name__}.module:Stateless", {"T": 16})},
    engine=f"{__name__}.engine:StatelessEngine",
    checks=f"{__name__}.checks:StatelessChecks",
    cost=4,
    keeps_cache=False,
    runs_in_swift=True,
)
