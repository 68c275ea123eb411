"""The cost of one keystroke on each graph: a 24-token context and 8 candidates of 1 to 6 tokens, zh-v1 shape.

These are figures of the portable runtime on one thread, not of Core ML or a device. Each call runs alone, as
an app would make it. The candidates share no tokens, which is the worst case for `rank`.

python benchmarks/keystroke.py [--rounds 15]
"""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import vpack
from common import ZH_V1, median_times, write_model
from vpack.graphs.engine import CallInputs, Engine, GraphRunner, engine_for

CONTEXT, LENGTHS = 24, (1, 2, 2, 3, 3, 4, 5, 6)


@dataclass(frozen=True)
class OneCallAtATime(GraphRunner):
    def run_many(self, role: str, calls: Sequence[CallInputs], usage: vpack.Usage | None = None) -> list[dict]:
        return [GraphRunner.run_many(self, role, [call], usage)[0] for call in calls]


def compare(release: vpack.Release, rounds: int) -> None:
    random = np.random.default_rng(0)
    context, *tails = (tuple(random.integers(300, ZH_V1.vocab_size, n).tolist()) for n in (CONTEXT, *LENGTHS))

    def keystroke(graph: str, cached: int) -> tuple[Engine, partial]:
        engine = engine_for(OneCallAtATime(**vars(release.runner(graph))))
        snapshot = release.engine(graph).prefill(vpack.Snapshot(), context[:cached])
        return engine, partial(engine.score, snapshot, context[cached:], tails)

    # With the context cached, the keystroke has added one token to it.
    ways = {"stateless": keystroke("stateless", 0)}
    for graph in ("kv", "batch", "rank"):
        ways |= {graph: keystroke(graph, 0), f"{graph}, context cached": keystroke(graph, CONTEXT - 1)}
    scores = [np.concatenate(run().tails) for _, run in ways.values()]
    np.testing.assert_allclose(scores, [scores[0]] * len(scores), atol=3e-4, rtol=3e-4)
    usages = [vpack.Usage(**vars(engine.usage)) for engine, _ in ways.values()]
    times = median_times([run for _, run in ways.values()], rounds)
    print("| graph | calls | multiply-adds | share | bytes in | bytes out | ms | speed-up |\n" + "|---" * 8 + "|")
    for name, usage, seconds in zip(ways, usages, times, strict=True):
        print(
            f"| {name} | {usage.calls} | {usage.multiply_adds / 1e9:.2f} G "
            f"| {usage.multiply_adds / usages[0].multiply_adds:.3f} | {usage.bytes_in / 1e3:,.0f} kB "
            f"| {usage.bytes_out / 1e3:,.0f} kB | {seconds * 1e3:.0f} | {times[0] / seconds:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = write_model(Path(folder, "source"), "zh")
        built = vpack.build(
            "zh", source=source, lexicon="none", graphs="stateless,kv,rank,batch", output=Path(folder, "release")
        )
        with threadpool_limits(1):
            compare(vpack.Release.open(built.output, "portable"), arguments.rounds)


if __name__ == "__main__":
    main()
