"""The portable runtime against eager PyTorch, on one random model of the zh-v1 shape with INT8 weights.

python benchmarks/runtime.py [--threads 1] [--rounds 15]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import vpack
from common import ZH_V1, median_times, write_model
from vpack.backends.coreml.convert import variable_name
from vpack.runtime import open_package

TOKENS = (1, 4, 16, 48, 128)


def compare(path: Path, rounds: int) -> None:
    (load,) = median_times([lambda: open_package(path, "portable").function()], 3)
    print(f"opening the package and decoding its weights: {load * 1e3:.0f} ms\n")
    program = open_package(path, "portable")
    weights = {name: np.array(program.constant(variable_name(name))) for name in ZH_V1.weight_shapes()}
    # PyTorch gets the decoded weights in memory from its own allocator, which is aligned as its BLAS likes.
    decoder = vpack.Decoder(ZH_V1, {name: torch.tensor(weight).numpy() for name, weight in weights.items()})
    print("| tokens | portable, ms | eager PyTorch, ms | ratio |\n|---|---|---|---|")
    for count in TOKENS:
        ids = np.random.default_rng(count).integers(ZH_V1.vocab_size, size=(1, count), dtype=np.int32)
        portable = partial(program.function().run, {"input_ids": ids})
        eager = partial(decoder.sequence_logits, ids[0].tolist())
        np.testing.assert_allclose(portable()["logits"][0], eager(), rtol=3e-4, atol=3e-4)
        ours, theirs = median_times([portable, eager], rounds)
        print(f"| {count} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {ours / theirs:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="for both; a build uses one for each task")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = write_model(Path(folder, "source"), "zh")
        built = vpack.build("zh", source=source, lexicon="none", graphs="stateless", output=Path(folder, "release"))
        torch.set_num_threads(arguments.threads)
        with threadpool_limits(arguments.threads):
            compare(built.output / built.manifest.graphs["stateless"].path, arguments.rounds)


if __name__ == "__main__":
    main()
