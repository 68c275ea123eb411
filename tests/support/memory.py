"""What a call on the portable runtime really allocates, and a model whose logits outweigh all else."""

import tracemalloc
from dataclasses import replace

import numpy as np

import vpack
from support import tiny
from vpack.backends.protocol import Usage


def write_wide_model(folder, vocab_size, **changes):
    config = replace(tiny.CONFIG, vocab_size=vocab_size, **changes)
    weights = vpack.random_weights(config)
    return vpack.write_bundle(folder, weights, config, tiny.tokenizer(), rules=tiny.RULES, padded_vocabulary=True)


def zero_inputs(signature, shapes):
    """With every length 0, these are a valid call of any graph. `shapes` has those of the flexible inputs."""
    return {spec.name: np.zeros(shapes.get(spec.name, spec.shape), spec.dtype) for spec in signature.inputs}


def measured(function, shapes):
    """The peak bytes of one call with its inputs, and its `Usage`."""
    function.run(zero_inputs(function.signature, shapes))  # fills the runtime's caches
    usage = Usage()
    tracemalloc.start()
    try:
        function.run(zero_inputs(function.signature, shapes), usage)
        return tracemalloc.get_traced_memory()[1], usage
    finally:
        tracemalloc.stop()
