"""The inputs and outputs of every function of every graph. docs/graphs.md says what they mean."""

from collections.abc import Mapping

from vpack.contracts.graph import Axis, Signature, TensorSpec
from vpack.contracts.model import ModelConfig

MAX_BATCH = 16
MAX_ALLOWED = 1024
MAX_NODES = 256
MAX_TARGETS = 512

# The default size of each flexible axis, for which Core ML prepares a function as it loads. Those of `batch`
# are a shipping keyboard's.
_TYPICAL_SIZES = {
    ("stateless", "main"): {"T": 16},
    ("kv", "main"): {"T": 1},
    ("rank", "main"): {"N": 32, "R": 24, "K": 40, "P": 32},
    ("batch", "prefix"): {"T": 16, "P": 32},
    ("batch", "logits"): {"B": 16, "T": 1, "S": 8, "P": 32},
    ("batch", "scored"): {"B": 16, "T": 1, "S": 8, "P": 32, "K": 160},
    ("batch", "score"): {"B": 16, "T": 8, "P": 32},
}

Size = int | Axis


def _ints(name: str, *shape: Size) -> TensorSpec:
    return TensorSpec(name, "int32", shape)


def _floats(name: str, *shape: Size) -> TensorSpec:
    return TensorSpec(name, "float32", shape)


def graph_signature(config: ModelConfig, graph: str, role: str = "main") -> Signature:
    """The signature that a function must have, whoever traces it."""
    length, vocabulary = config.context_length, config.vocab_size
    tokens, rows = Axis("T", 1, length), Axis("B", 1, MAX_BATCH)

    def pair(pattern: str, batch: Size, slots: Size) -> tuple[TensorSpec, ...]:
        shape = (config.n_layers, batch, config.n_kv_heads, slots, config.head_dim)
        return tuple(_floats(pattern.format(part), *shape) for part in ("key", "value"))

    prefix = (_ints("prefix_length", 1), *pair("prefix_{}", 1, Axis("P", 1, length)))
    one_row, all_logits = _ints("input_ids", 1, tokens), _floats("logits", 1, tokens, vocabulary)
    many_rows = _ints("input_ids", rows, tokens)
    step = (many_rows, *prefix, _ints("position", rows), *pair("{}_cache", rows, Axis("S", 1, length)))
    match graph, role:
        case "stateless", "main":
            return Signature((one_row,), (all_logits,))
        case "kv", "main":
            return Signature(
                (one_row, *pair("{}_cache", 1, length), _ints("position", 1)),
                (all_logits, *pair("new_{}_cache", 1, length)),
            )
        case "rank", "main":
            nodes, targets = Axis("N", 1, MAX_NODES), Axis("K", 1, MAX_TARGETS)
            trie = (_ints(name, 1, nodes) for name in ("input_ids", "positions", "subtree_end"))
            wanted = (_ints("rows", Axis("R", 1, MAX_NODES)), _ints("target_rows", targets), _ints("targets", targets))
            return Signature(
                (*trie, *wanted, *prefix), (_floats("target_logprobs", targets), *pair("new_{}", 1, nodes))
            )
        case "batch", "prefix":
            return Signature((one_row, *prefix), pair("new_{}", 1, tokens))
        case "batch", "logits":
            return Signature(step, (_floats("logits", rows, vocabulary), *pair("new_{}", rows, tokens)))
        case "batch", "scored":
            allowed = Axis("K", 1, MAX_ALLOWED)
            scores = (_floats("logsumexp", rows), _floats("allowed_logits", rows, allowed))
            return Signature((*step, _ints("allowed", allowed)), (*scores, *pair("new_{}", rows, tokens)))
        case "batch", "score":
            inputs = (many_rows, *prefix, _ints("targets", rows, tokens))
            return Signature(inputs, (_floats("target_logprobs", rows, tokens),))
    raise ValueError(f"the graph {graph!r} has no function {role!r}")


def typical_sizes(graph: str, role: str) -> Mapping[str, int]:
    """Give the size that a usual call has on each flexible axis, by the axis's name."""
    return _TYPICAL_SIZES[graph, role]
