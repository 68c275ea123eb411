"""What the benchmarks share: full-size models with seeded weights, and ways to measure side by side."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

import vpack

ZH_V1 = vpack.ModelConfig(
    vocab_size=12288, context_length=128, d_model=384, n_layers=9, n_heads=6, n_kv_heads=6, head_dim=64, d_ff=960
)
JA_V2 = replace(ZH_V1, vocab_size=16384, d_model=320, n_layers=6, n_heads=5, n_kv_heads=5, d_ff=832)
SHAPES = {"ja": JA_V2, "zh": ZH_V1}
VPACK = (sys.executable, "-m", "vpack")


def write_model(folder: Path, lang: str, config: vpack.ModelConfig | None = None, seed: int = 0) -> Path:
    """An untrained model of the language's real architecture and size, with the starter's tokenizer."""
    starter, config = vpack.load_language(lang).load_bundle(vpack.Source()), config or SHAPES[lang]
    provenance = replace(starter.provenance, starter=False, version="benchmark", sha256="")
    weights = vpack.random_weights(config, seed)
    return vpack.write_bundle(
        folder, weights, config, starter.tokenizer, provenance=provenance, rules=starter.rules, original="unchecked"
    )


def median_times(tasks: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Seconds for each task. They take turns, so that a busy moment slows them alike."""
    times: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds):
        for task, taken in zip(tasks, times, strict=True):
            task()  # wakes this task's threads, and lets the other's fall asleep
            start = time.perf_counter()
            task()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float


def timed(command: Sequence[object], status: int = 0) -> float:
    """The seconds of a whole process."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != status:
        raise SystemExit(f"{command} exited with {result.returncode}:\n{result.stderr[-2000:]}")
    return time.perf_counter() - start


def peak_mib(command: Sequence[object]) -> float:
    """The most memory that a process and its workers hold together, a shared page counted once (PSS).

    Sampling costs processor time, so this is a run of its own, apart from the timed ones.
    """
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return peak / 2**20


def side_by_side(
    commands: Mapping[str, Sequence[object] | Callable[[], Sequence[object]]], rounds: int
) -> dict[str, Run]:
    """The median time and the peak memory of each command. They take turns. A function makes a new one for each run."""

    def prepared(name: str) -> Sequence[object]:
        return command() if callable(command := commands[name]) else command

    peaks = {name: peak_mib(prepared(name)) for name in commands}  # and the disk cache is warm after it
    times = [[timed(prepared(name)) for name in commands] for _ in range(rounds)]
    return {
        name: Run(statistics.median(column), peaks[name])
        for name, column in zip(commands, zip(*times, strict=True), strict=True)
    }
