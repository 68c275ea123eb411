"""`kv`: a KV cache of one slot for each position goes in, and comes out whole with the new tokens in it."""

from vpack.graphs.spec import FunctionSpec, GraphSpec, caches, floats, ints, positions
from vpack.types import ModelConfig, Signature


def _signature(config: ModelConfig) -> Signature:
    tokens, slots = positions(config), config.context_length
    return Signature(
        (ints("input_ids", 1, tokens), *caches(config, "{}_cache", 1, slots), ints("position", 1)),
        (floats("logits", 1, tokens, config.vocab_size), *caches(config, "new_{}_cache", 1, slots)),
    )


SPEC = GraphSpec(
    name="kv",
    resource_word="KV",
    functions={"main": FunctionSpec(_signature, f"{__name__}.module:KeyValue", {"T": 1})},
    engine=f"{__name__}.engine:KeyValueEngine",
    checks=f"{__name__}.checks:KeyValueChecks",
    cost=3,
)
