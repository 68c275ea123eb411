"""One hash for a model, the same whether it was read from a checkpoint, a bundle or an export."""

from collections.abc import Mapping

from vpack.contracts.bundle import Bundle
from vpack.contracts.model import POSITIONS
from vpack.contracts.stored import stored_form
from vpack.coreml.convert import tensor_hash
from vpack.files.hashes import sha256_bytes, sha256_json


def model_sha256(bundle: Bundle, names: Mapping[str, str] | None = None) -> str:
    """Of the FP32 weights, the architecture and the tokenizer. `names`, from `name_by_content`, saves hashing again."""
    # Those hashes are of a build's weights, whose position table may have been cut to its context length.
    known = {name: digest for digest, name in (names or {}).items() if name != POSITIONS}
    tensors = {name: known.get(name) or tensor_hash(weight) for name, weight in sorted(bundle.weights.items())}
    tokens = sha256_bytes(next(iter(bundle.tokenizer.files.values())))
    return sha256_json([tensors, stored_form(bundle.config), tokens])
