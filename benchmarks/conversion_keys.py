"""What a key costs while a reading is typed: the calls, and the Swift library's own time, beside Python's.

Model calls are left out of the times. Each reading is typed key by key, and after every tenth key one is deleted and
typed again. Then readings are joined into longer and longer ones, which are converted at once. It needs Linux, and
`swift` and `vpack` on PATH.

python benchmarks/conversion_keys.py [--keys 600] RELEASE=CASES...
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from threadpoolctl import threadpool_limits

import vpack
from swift_library import TimedRunner, figures, swift_benchmark
from vpack.clients.swift.contents import RELEASES

LENGTHS, REPEATS = (25, 50, 100, 200), 3


def keystrokes(cases: Sequence[vpack.Case]) -> Iterator[dict]:
    for case in cases:
        for end in range(1, len(case.reading) + 1):
            for length in (end, end - 1, end) if end % 10 == 0 else (end,):
                yield {"text": case.context, "reading": case.reading[:length], "candidates": []}


def in_python(folder: Path, typed: Sequence[dict]) -> list[float]:
    converter, own = vpack.Release.open(folder).converter(), []
    runner = converter.engine.runner = TimedRunner(**vars(converter.engine.runner))
    for each in typed:
        runner.seconds.clear()
        start = time.perf_counter()
        converter.convert(each["reading"], each["text"])
        own.append(time.perf_counter() - start - sum(runner.seconds))
    return own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", nargs="+", metavar="RELEASE=CASES")
    parser.add_argument("--keys", type=int, default=600)
    arguments = parser.parse_args()
    pairs = [tuple(map(Path, pair.split("="))) for pair in arguments.pairs]
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        package = vpack.swift(list(dict(pairs)), Path(name, "Models"))
        benchmark, listed = swift_benchmark(Path(name)), Path(name, "keystrokes.json")

        def in_swift(folder: Path, typed: Sequence[dict]) -> dict[str, list[float]]:
            listed.write_text(json.dumps(typed))
            return figures([*benchmark, "type", package.output / RELEASES / folder.name, listed, Path(name, "none")])

        for folder, path in pairs:
            cases = list(vpack.load_language(vpack.Manifest.read(folder).language).load_cases(path))
            typed = list(islice(keystrokes(cases[::7]), arguments.keys))
            ours, theirs = in_swift(folder, typed), statistics.mean(in_python(folder, typed))
            mean, slow = statistics.mean(ours["own"]), statistics.quantiles(ours["own"], n=20)[-1]
            print(
                f"{folder.name}, {path.name}: {statistics.mean(ours['calls']):.2f} calls; Swift {1e3 * mean:.2f} ms, "
                f"{mean / theirs:.2f} of Python's; 95% {1e3 * slow:.2f} ms; grew by {max(ours['bytes']) / 1e6:.1f} MB"
            )
            joined = "".join(case.reading for case in cases)
            starts = [(length, 1000 * repeat + 7 * length) for length in LENGTHS for repeat in range(REPEATS)]
            at_once = [{"text": "", "reading": joined[at : at + length], "candidates": []} for length, at in starts]
            own = iter(in_swift(folder, at_once)["own"])
            each = [statistics.mean(islice(own, REPEATS)) / length for length in LENGTHS]
            print("  at once, ms a key:", *(f"{1e3 * one:.2f} at {n};" for n, one in zip(LENGTHS, each, strict=True)))


if __name__ == "__main__":
    main()
