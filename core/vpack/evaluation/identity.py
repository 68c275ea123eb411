"""One hash for a model, the same whether it was read from a checkpoint, a bundle or an export."""

from collections.abc import Mapping
from dataclasses import replace

from vpack.config.settings import MIN_CONTEXT
from vpack.contracts.bundle import Bundle
from vpack.coreml.convert import tensor_hash
from vpack.files.hashes import sha256_bytes, sha256_json

_POSITIONS = "position_embedding.weight"


def model_sha256(bundle: Bundle, names: Mapping[str, str] | None = None) -> str:
    """Of the FP32 weights, the architecture and the tokenizer. `names`, from `name_by_content`, saves hashing again.

    The context length is a choice of the build, so only the positions that every build keeps are counted.
    """
    known = {name: digest for digest, name in (names or {}).items() if name != _POSITIONS}
    tensors = {
        name: known.get(name) or tensor_hash(weight[:MIN_CONTEXT] if name == _POSITIONS else weight)
        for name, weight in sorted(bundle.weights.items())
    }
    tokens = sha256_bytes(next(iter(bundle.tokenizer.files.values())))
    return sha256_json([tensors, replace(bundle.config, context_length=MIN_CONTEXT), tokens])
