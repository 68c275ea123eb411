"""A model's weights as a whole: seeded random ones, and the hashes that identify tensors and models."""

from collections.abc import Mapping

import numpy as np

from vpack.io.hashes import sha256_bytes, sha256_json
from vpack.types import POSITIONS, Array, Bundle, ModelConfig, Weights, stored_form


def random_weights(config: ModelConfig, seed: int = 0) -> dict[str, Array]:
    """Make seeded random weights, large enough that a fault in any part of the model shows in the logits."""
    generator = np.random.default_rng(seed)
    weights = {}
    for name, shape in config.weight_shapes().items():
        noise = generator.standard_normal(shape, dtype=np.float32)
        if len(shape) == 2:
            gain = 0.5 if name.endswith(("projection.weight", "down.weight")) else 1.25
            weights[name] = noise * np.float32(gain / shape[1] ** 0.5)
        else:
            weights[name] = noise * np.float32(0.2) + np.float32(name.endswith(".weight"))
    return weights


def tensor_hash(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}:{sha256_bytes(np.ascontiguousarray(array).reshape(-1))}"


def version_digits(weights: Weights) -> str:
    """Give the digits that tell two models' versions apart, as a step alone does not."""
    return sha256_json({name: tensor_hash(weights[name]) for name in sorted(weights)})[:8]


def name_by_content(weights: Weights) -> dict[str, str]:
    """Map each distinct tensor's hash to the first name that it has."""
    return {tensor_hash(weights[name]): name for name in reversed(list(weights))}


def model_sha256(bundle: Bundle, names: Mapping[str, str] | None = None) -> str:
    """Hash the FP32 weights, architecture and tokenizer. `names`, from `name_by_content`, saves hashing again."""
    # The position table is hashed again, as `names` may describe one that a build cut to its context length.
    known = {name: digest for digest, name in (names or {}).items() if name != POSITIONS}
    tensors = {name: known.get(name) or tensor_hash(weight) for name, weight in sorted(bundle.weights.items())}
    tokens = sha256_bytes(next(iter(bundle.tokenizer.files.values())))
    return sha256_json([tensors, stored_form(bundle.config), tokens])
