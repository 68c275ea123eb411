"""The baseline: coremltools used the textbook way, in one process, with no checks.

For the stateless and KV graphs: trace, convert, save, reload, quantize and save. The modules are vpack's, so
that both sides convert the same graphs.

python benchmarks/textbook.py BUNDLE OUTPUT
"""

import json
import sys
from pathlib import Path

import coremltools as ct
import numpy as np
from coremltools.optimize.coreml import OpLinearQuantizerConfig, OptimizationConfig, linear_quantize_weights
from safetensors.numpy import load_file

import vpack
from vpack.graphs.module import graph_module


def main(bundle: Path, output: Path) -> None:
    config = vpack.ModelConfig(**json.loads((bundle / "config.json").read_text()))
    decoder = vpack.Decoder(config, load_file(bundle / "weights.safetensors"))
    int8 = OpLinearQuantizerConfig(mode="linear_symmetric", granularity="per_block", block_size=32)
    for graph in ("stateless", "kv"):
        signature = vpack.graph_signature(config, graph)
        inputs = [
            ct.TensorType(
                tensor.name,
                [ct.RangeDim(size.low, size.high) if isinstance(size, vpack.Axis) else size for size in tensor.shape],
                np.dtype(tensor.dtype).type,
            )
            for tensor in signature.inputs
        ]
        ct.convert(
            vpack.trace_module(graph_module(decoder, graph), signature).module,
            inputs=inputs,
            outputs=[ct.TensorType(tensor.name) for tensor in signature.outputs],
            minimum_deployment_target=ct.target.iOS18,
            compute_precision=ct.precision.FLOAT32,
            skip_model_load=True,
        ).save(fp32 := str(output / f"{graph}-fp32.mlpackage"))
        model = ct.models.MLModel(fp32, skip_model_load=True)
        linear_quantize_weights(model, OptimizationConfig(int8)).save(str(output / f"{graph}-int8.mlpackage"))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
