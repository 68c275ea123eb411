"""The portable runtime against eager PyTorch, on one random model of the zh-v1 shape with INT8 weights.

python benchmarks/runtime.py [--threads 1] [--rounds 15]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from vpack import Decoder, ModelConfig, graph_signature, random_weights, trace_module
from vpack.compression.plain import round_plainly
from vpack.contracts.recipe import DEFAULT_RECIPE, Format
from vpack.coreml.convert import convert, name_by_content
from vpack.coreml.converted import variable_name
from vpack.coreml.save import PackageFunction, save_package
from vpack.graphs.modules import Stateless
from vpack.runtime import open_portable

ZH_V1 = ModelConfig(
    vocab_size=12288, context_length=128, d_model=384, n_layers=9, n_heads=6, n_kv_heads=6, head_dim=64, d_ff=960
)
TOKENS = (1, 4, 16, 48, 128)


def save_model(folder: Path) -> Path:
    weights, path = random_weights(ZH_V1), folder / "model.mlpackage"
    traced = trace_module(Stateless(Decoder(ZH_V1, weights)), graph_signature(ZH_V1, "stateless"))
    converted = convert(traced, name_by_content(weights), folder, short_passes=True)
    stored = Format.parse(DEFAULT_RECIPE)
    encoded = {name: round_plainly(weight, stored) for name, weight in weights.items() if weight.ndim == 2}
    save_package(path, [PackageFunction("main", converted)], weights, encoded, {})
    return path


def median_times(tasks: list[Callable[[], object]], rounds: int) -> list[float]:
    """Seconds for each task. They take turns, so that a busy moment slows them alike."""
    times: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds):
        for task, taken in zip(tasks, times, strict=True):
            task()  # wakes this task's threads, and lets the other's fall asleep
            start = time.perf_counter()
            task()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def compare(path: Path, rounds: int) -> None:
    (load,) = median_times([lambda: open_portable(path).function()], 3)
    print(f"opening the package and decoding its weights: {load * 1e3:.0f} ms\n")
    program = open_portable(path)
    weights = {name: np.array(program.constant(variable_name(name))) for name in ZH_V1.weight_shapes()}
    # PyTorch gets the decoded weights in memory from its own allocator, which is aligned as its BLAS likes.
    decoder = Decoder(ZH_V1, {name: torch.tensor(weight).numpy() for name, weight in weights.items()})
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
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(arguments.threads):
        compare(save_model(Path(folder)), arguments.rounds)


if __name__ == "__main__":
    main()
