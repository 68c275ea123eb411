"""The memory estimate of each function of the zh-v1 shape, against the portable runtime's measured peak.

The peak is tracemalloc's over one call and its inputs, on one thread. It is not a Core ML or device figure.

python benchmarks/memory.py [RELEASE]
"""

import argparse
import tempfile
import tracemalloc
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import vpack
from common import write_model
from vpack.backends.protocol import Function
from vpack.runtime import open_package

ROWS, SHORT, LONG = 16, 8, 16  # 256 row-tokens is the most that Vime puts in a call of `score`


def measured_peak(function: Function, shapes: Mapping[str, tuple[int, ...]]) -> int:
    """Zeros are a valid call of every function."""
    tracemalloc.start()
    specs = function.signature.inputs
    function.run({spec.name: np.zeros(shapes.get(spec.name, spec.shape), spec.dtype) for spec in specs})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(folder: Path) -> None:
    memories = {Path(package.path): package.memory for package in vpack.inspect(folder)}
    per_row_token = []
    print("| function | typical, MB | measured | largest, MB | measured | typical multiply-adds |\n" + "|---" * 6 + "|")
    for graph, entry in vpack.Release.open(folder).manifest.graphs.items():
        program, memory = open_package(folder / entry.path, "portable"), memories[folder / entry.path]
        for role, name in entry.functions.items():
            function, estimate = program.function(name), memory.functions[name]
            calls = (estimate.typical, estimate.largest)
            cells = (f"{call.peak / 1e6:.2f} | {measured_peak(function, call.shapes) / 1e6:.2f}" for call in calls)
            work = f"{estimate.typical.multiply_adds / 1e6:,.0f} M"
            print(f"| `{graph if role == 'main' else role}` | {' | '.join(cells)} | {work} |")
            if role == "score":
                short, long = (
                    measured_peak(function, estimate.typical.shapes | dict.fromkeys(("input_ids", "targets"), shape))
                    for shape in ((ROWS, SHORT), (ROWS, LONG))
                )
                per_row_token.append((long - short) / (ROWS * (LONG - SHORT)) / 1024)
    for memory in list(memories.values())[:1]:
        print(f"\nweights: {memory.stored / 1e6:.2f} MB as stored, {memory.decoded / 1e6:.2f} MB as decoded")
    for size in per_row_token:
        print(f"score: {size:.1f} KiB measured for each row-token, from {ROWS * SHORT} to {ROWS * LONG} of them")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, nargs="?", help="measure this release, and build none")
    release = parser.parse_args().release
    with tempfile.TemporaryDirectory() as folder:
        if release is None:
            source, graphs = write_model(Path(folder, "source"), "zh"), "stateless,kv,rank,batch"
            release = vpack.build(
                "zh", source=source, lexicon="none", graphs=graphs, output=Path(folder, "release")
            ).output
        with threadpool_limits(1):
            compare(release)


if __name__ == "__main__":
    main()
