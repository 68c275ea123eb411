"""`vpack evaluate` on the zh-v1 shape: the time for a file of cases, and the memory for a tenth of it and for all.

python benchmarks/evaluate.py CASES.jsonl [--graph rank] [--release DIR]
"""

import argparse
import os
import tempfile
from pathlib import Path

from common import VPACK, peak_mib, timed, write_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--graph", default="rank")
    parser.add_argument("--release", type=Path, help="use this release instead of building one")
    arguments = parser.parse_args()
    lines = [line for line in arguments.cases.read_bytes().splitlines(keepends=True) if line.strip()]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if (release := arguments.release) is None:
            source, release = write_model(work / "source", "zh"), work / "release"
            timed(
                [
                    *VPACK,
                    "build",
                    "--lang",
                    "zh",
                    "--lexicon=none",
                    "--source",
                    source,
                    "--graphs",
                    arguments.graph,
                    "--output",
                    release,
                ]
            )
        cases = work / "cases.jsonl"
        command = [*VPACK, "evaluate", release, "--cases", cases, "--graph", arguments.graph]
        command += ["--output", work / "scores", "--force"]
        print(f"{'cases':>8}{'seconds':>10}{'CPU seconds':>14}{'peak MiB':>10}")
        for count in (max(1, len(lines) // 10), len(lines)):
            cases.write_bytes(b"".join(lines[:count]))
            before, seconds, after = os.times(), timed(command), os.times()
            processor = after.children_user + after.children_system - before.children_user - before.children_system
            print(f"{count:>8,}{seconds:>10.1f}{processor:>14.1f}{peak_mib(command):>10.0f}", flush=True)


if __name__ == "__main__":
    main()
