"""Seeded, untrained weights for any config: for conformance checks, benchmarks and the start of training."""

import numpy as np

from vpack.contracts.arrays import Array
from vpack.contracts.model import ModelConfig


def random_weights(config: ModelConfig, seed: int = 0) -> dict[str, Array]:
    """Weights large enough for every part to matter, so that a fault in any of them shows in the logits."""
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
