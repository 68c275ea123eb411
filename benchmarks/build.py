"""A checked build against an unchecked one (textbook.py), and the commands that should feel instant.

python benchmarks/build.py [--rounds 3] [--lang zh]
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from itertools import count
from pathlib import Path

from common import SHAPES, VPACK, side_by_side, timed, write_model


def against_textbook(folder: Path, lang: str, rounds: int) -> None:
    source, seeds = write_model(folder / lang, lang), count(1)

    def new_checkpoint() -> list[object]:
        shutil.rmtree(source)
        write_model(source, lang, seed=next(seeds))
        return build_command(folder, lang)

    timed(build_command(folder, lang))  # so the shape is known to the cache
    runs = side_by_side(
        {
            "textbook": [sys.executable, Path(__file__).with_name("textbook.py"), source, folder / "textbook"],
            "a new checkpoint": new_checkpoint,
            "--no-cache": [*build_command(folder, lang), "--no-cache"],
        },
        rounds,
    )
    for name, run in runs.items():
        ratios = f"{run.seconds / runs['textbook'].seconds:.2f} | {run.peak_mib / runs['textbook'].peak_mib:.2f}"
        print(f"| {lang} | {name} | {run.seconds:.1f} | {run.peak_mib:.0f} | {ratios} |")


def build_command(folder: Path, lang: str) -> list[object]:
    graphs = ("--graphs", "stateless,kv", "--lexicon", "none")  # what the textbook build makes
    return [
        *VPACK,
        "build",
        "--lang",
        lang,
        "--source",
        folder / lang,
        *graphs,
        "--output",
        folder / "release",
        "--force",
    ]


def quick_commands(folder: Path, lang: str) -> None:
    (config := folder / "typo.toml").write_text('[targets.a]\nlang = "zh"\nrecipie = "fp32"\n')
    timed(build_command(folder, lang))
    print("\n| whole process | seconds |\n|---|---|")
    for name, command, status in (
        ("vpack --help", [*VPACK, "--help"], 0),
        ("vpack plugins list", [*VPACK, "plugins", "list"], 0),
        ("a config error", [*VPACK, "build", "--config", config], 2),
        ("vpack score", [*VPACK, "score", folder / "release", "--context", "今天", "天气", "田七"], 0),
    ):
        print(f"| {name} | {statistics.median(timed(command, status) for _ in range(7)):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lang", choices=SHAPES, action="append")
    arguments = parser.parse_args()
    languages = arguments.lang or list(SHAPES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["VPACK_CACHE_DIR"] = str(folder / "cache")
        (folder / "textbook").mkdir()
        print("| shape | build | seconds | MiB | time ratio | memory ratio |\n|---|---|---|---|---|---|")
        for lang in languages:
            against_textbook(folder, lang, arguments.rounds)
        quick_commands(folder, languages[-1])


if __name__ == "__main__":
    main()
