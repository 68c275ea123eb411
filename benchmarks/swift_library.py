"""The Swift library's own work for a keystroke, and the cost of opening a tokenizer, each beside Python's.

Model calls are left out on both sides. A ranking has 8 candidates after a context of 24 tokens or so, which grows by a
character each time. With a word list, completing is also timed with a typo in each long word, and with 10,000 words of
a user's. It needs Linux, `swift` and `vpack` on PATH, and the `hf` extra for GPT-2's tokenizer.

python benchmarks/swift_library.py [--keystrokes 200] [RELEASE...]     (default: the zh-v1 shape, on each graph)
"""

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path

from huggingface_hub import hf_hub_download
from threadpoolctl import threadpool_limits

import vpack
from common import write_model
from vpack.clients.swift.contents import RELEASES
from vpack.clients.swift.tokenizer_table import tokenizer_table
from vpack.graphs.engine import GraphRunner, engine_for
from vpack.release.probes import read_probes

CONTEXT, CANDIDATES, OPENINGS = 24, 8, 9
PACKAGE = """// swift-tools-version: 6.0
import PackageDescription
let models = Target.Dependency.product(name: "VPackModels", package: "Models")
let package = Package(
    name: "App", dependencies: [.package(path: "../Models")],
    targets: [.executableTarget(name: "Benchmark", dependencies: [models])])
"""
OPEN_IN_PYTHON = """import json, sys, time, psutil, tokenizers
memory, start = psutil.Process().memory_info().rss, time.perf_counter()
(tokenizer := tokenizers.Tokenizer.from_file(sys.argv[1])).encode("I'll see you tomorrow, 今天的天气")
print(json.dumps({"seconds": [time.perf_counter() - start], "bytes": [psutil.Process().memory_info().rss - memory]}))
"""


@dataclass(frozen=True)
class TimedRunner(GraphRunner):
    seconds: list[float] = field(default_factory=list)

    def run_many(self, *arguments: object) -> list[dict]:
        start, outputs = time.perf_counter(), super().run_many(*arguments)
        self.seconds.append(time.perf_counter() - start)
        return outputs


def figures(command: Sequence[object]) -> dict[str, list[float]]:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def keystrokes(release: vpack.Release) -> Iterator[dict]:
    """Type on from 22 to 26 tokens, again and again. The candidates have 1 to 6 tokens."""
    rng, tokenizer = random.Random(0), release.tokenizer
    text = " ".join(read_probes(release.root).texts.quality)
    while True:
        start = rng.randrange(len(text) - 400)
        for end in count(start + 1):
            if (length := len(tokenizer.encode(text[start:end]))) > CONTEXT + 2:
                break
            if length >= CONTEXT - 2:
                candidates = set[str]()
                while len(candidates) < CANDIDATES:
                    ids = tokenizer.encode(text[(at := rng.randrange(len(text) - 40)) : at + 40])
                    candidates.add(tokenizer.decode(ids[: rng.randint(1, 6)]).replace("\ufffd", "?") or "?")
                yield {"text": text[start:end], "candidates": sorted(candidates)}


def with_typos(typed: dict) -> dict:
    return typed | {"text": re.sub(r"\b(\w\w)(\w)(\w)", r"\1\3\2", typed["text"])}


def many_names() -> vpack.UserWords:
    rng, words = random.Random(0), vpack.UserWords()
    syllables = [consonant + vowel for consonant in "bcdfghjklmnprstvwz" for vowel in "aeiou"]
    for _ in range(10_000):
        words.add("".join(rng.choices(syllables, k=rng.randint(3, 4))).title())
    return words


def in_python(release: vpack.Release, graph: str, typed: Sequence[dict], words: vpack.UserWords) -> list[float]:
    engine = engine_for(runner := TimedRunner(**vars(release.runner(graph))))
    scorer, own = vpack.Scorer(engine, release.encoder), []
    completer = vpack.Completer(engine, release.encoder, release.lexicon, words)
    for each in typed:
        runner.seconds.clear()
        start = time.perf_counter()
        scorer.score(each["text"], each["candidates"]) if each["candidates"] else completer.complete(each["text"])
        own.append(time.perf_counter() - start - sum(runner.seconds))
    return own[1:]


def compare_keystrokes(
    benchmark: list[object], folder: Path, model: Path, graphs: dict[str, str | None], total: int
) -> None:
    release = vpack.Release.open(folder)
    if release.lexicon.has_words:
        graphs = graphs | dict.fromkeys(("typos", "own words"), graphs["complete"])
    for task, graph in graphs.items():
        if graph is None:
            continue
        typed = list(islice(keystrokes(release), total))
        typed = typed if task == "rank" else [each | {"candidates": []} for each in typed]
        typed = list(map(with_typos, typed)) if task == "typos" else typed
        (listed := model / "keystrokes.json").write_text(json.dumps(typed))
        (words := many_names() if task == "own words" else vpack.UserWords()).save(saved := model / "words.json")
        ours = figures([*benchmark, "type", model, listed, saved])
        mean, theirs = statistics.mean(ours["own"]), statistics.median(in_python(release, graph, typed, words))
        median, slow = statistics.median(ours["own"]), statistics.quantiles(ours["own"], n=20)[-1]
        print(
            f"{folder.name:<14}{task:<10}{graph:<11}{statistics.mean(ours['calls']):6.1f}{1e3 * median:10.2f}"
            f"{1e3 * mean:10.2f}{1e3 * slow:10.2f}{1e3 * theirs:11.2f}{median / theirs:7.2f}"
        )


def compare_opening(benchmark: list[object], scratch: Path) -> None:
    file = Path(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    (table := scratch / "gpt2.table").write_bytes(tokenizer_table(tokenizer := vpack.load_tokenizer(file)))
    commands = {"Swift": [*benchmark, "open", table], "tokenizers": [sys.executable, "-c", OPEN_IN_PYTHON, file]}
    runs = [{name: figures(command) for name, command in commands.items()} for _ in range(OPENINGS)]
    print(f"\nOpening a tokenizer of {tokenizer.vocab_size:,} tokens and encoding a line, in a new process")
    for key, unit, scale in (("seconds", "ms", 1e3), ("bytes", "MB resident", 1e-6)):
        ours, theirs = (scale * statistics.median(run[name][key][0] for run in runs) for name in commands)
        print(f"  {ours:.1f} {unit}, {ours / theirs:.2f} of the tokenizers library's {theirs:.1f}")


def swift_benchmark(scratch: Path) -> list[object]:
    """Build the Swift half against the package `Models` in the folder, and give its command."""
    shutil.copytree(Path(__file__).with_name("swift"), scratch / "App/Sources/Benchmark")
    (scratch / "App/Package.swift").write_text(PACKAGE)
    place = ["--package-path", scratch / "App", "-c", "release"]
    subprocess.run(["swift", "build", *place], check=True, stdout=sys.stderr)
    return ["swift", "run", *place, "--skip-build", "Benchmark"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("releases", nargs="*", type=Path)
    parser.add_argument("--keystrokes", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, releases = Path(name), arguments.releases
        if not releases:
            source = write_model(scratch / "source", "zh")
            releases = [
                vpack.build("zh", source=source, lexicon="none", graphs=graph, output=scratch / f"zh-{graph}").output
                for graph in ("rank", "batch", "stateless")
            ]
        package = vpack.swift(releases, scratch / "Models")
        benchmark = swift_benchmark(scratch)
        print("release       task      graph       calls  Swift ms   mean ms    95% ms  Python ms  ratio")
        with threadpool_limits(1):
            for each in package.models:
                folder = next(folder for folder in releases if folder.name == each.name)
                graphs = {"rank": each.ranking_graph, "complete": each.completion_graph}
                compare_keystrokes(
                    benchmark, folder, package.output / RELEASES / each.name, graphs, arguments.keystrokes
                )
        compare_opening(benchmark, scratch)


if __name__ == "__main__":
    main()
