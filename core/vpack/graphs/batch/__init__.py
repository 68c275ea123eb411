"""`batch`: up to sixteen rows a call, over one shared prefix. Its typical sizes are a shipping keyboard's."""

from vpack.graphs.spec import MAX_ROWS, FunctionSpec, GraphSpec, cached_prefix, caches, floats, ints, positions
from vpack.types import Axis, ModelConfig, Signature

_ROWS, _ALLOWED = Axis("B", 1, MAX_ROWS), Axis("K", 1, 1024)


def _prefix(config: ModelConfig) -> Signature:
    tokens = positions(config)
    return Signature((ints("input_ids", 1, tokens), *cached_prefix(config)), caches(config, "new_{}", 1, tokens))


def _logits(config: ModelConfig) -> Signature:
    tokens, own = positions(config), caches(config, "{}_cache", _ROWS, positions(config, "S"))
    return Signature(
        (ints("input_ids", _ROWS, tokens), *cached_prefix(config), ints("position", _ROWS), *own),
        (floats("logits", _ROWS, config.vocab_size), *caches(config, "new_{}", _ROWS, tokens)),
    )


def _scored(config: ModelConfig) -> Signature:
    step, scores = _logits(config), (floats("logsumexp", _ROWS), floats("allowed_logits", _ROWS, _ALLOWED))
    return Signature((*step.inputs, ints("allowed", _ALLOWED)), (*scores, *step.outputs[1:]))


def _score(config: ModelConfig) -> Signature:
    shape = (_ROWS, positions(config))
    inputs = (ints("input_ids", *shape), *cached_prefix(config), ints("targets", *shape))
    return Signature(inputs, (floats("target_logprobs", *shape),))


SPEC = GraphSpec(
    name="batch",
    resource_word="Batch",
    functions={
        "scored": FunctionSpec(_scored, f"{__name__}.module:Scored", {"B": 16, "T": 1, "S": 8, "P": 32, "K": 160}),
        "logits": FunctionSpec(_logits, f"{__name__}.module:Logits", {"B": 16, "T": 1, "S": 8, "P": 32}),
        "score": FunctionSpec(_score, f"{__name__}.module:Score", {"B": 16, "T": 8, "P": 32}),
        "prefix": FunctionSpec(_prefix, f"{__name__}.module:Prefix", {"T": 16, "P": 32}),
    },
    engine=f"{__name__}.engine:BatchEngine",
    checks=f"{__name__}.checks:BatchChecks",
    cost=2,
    runs_in_swift=True,
    ranking_roles=("score", "prefix"),
    predicting_role="logits",
)
