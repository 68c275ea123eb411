"""What a call on the portable runtime really allocates, and a model whose logits outweigh all else."""

import tracemalloc
from dataclasses import replace

import numpy as np

import vpack
from support import tiny
from vpack.backends import backend_named
from vpack.backends.protocol import PackageFunction, Usage
from vpack.graphs import GRAPHS
from vpack.graphs.module import graph_module
from vpack.model.weights import name_by_content

WIDE = replace(tiny.CONFIG, vocab_size=32768, d_model=32, n_layers=1, n_kv_heads=1, head_dim=16, d_ff=32)


def write_wide_package(folder):
    """Every function of the wide model in one FP32 package, named `graph_role`. A build would gate them for seconds."""
    backend, weights, functions = backend_named("coreml"), vpack.random_weights(WIDE), []
    for graph, spec in GRAPHS.items():
        for role, function in spec.functions.items():
            module = graph_module(vpack.Decoder(WIDE, weights), graph, role)
            traced = vpack.trace_module(module, vpack.graph_signature(WIDE, graph, role))
            converted = backend.convert(traced, name_by_content(weights), folder, True, function.typical_sizes)
            functions.append(PackageFunction(f"{graph}_{role}", converted))
    backend.save(package := folder / "Wide.mlpackage", functions, weights, {})
    return package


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
