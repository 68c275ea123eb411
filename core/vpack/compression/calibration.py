"""The tokens to calibrate on: a file's, the model's own samples, or a short file's filled up with samples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vpack.compression.job import CalibrationRecord, Job
from vpack.compression.samples import sample_passages
from vpack.compression.texts import HeldOut, read_excerpts
from vpack.compression.windows import Windows, pack
from vpack.contracts.progress import Step
from vpack.errors import InputError, counted
from vpack.files.hashes import sha256_bytes
from vpack.parallel import map_threads

WINDOW = 128
MIN_TOKENS, MAX_TOKENS = 2048, 24_576
# Sampling: rows to a task, tasks to a round, and rounds after which a model that repeats the gate is given up on.
_ROWS, _TASKS, _SPARE_ROUNDS = 48, 2, 4


@dataclass(frozen=True)
class Calibration:
    windows: Windows
    record: CalibrationRecord
    notes: tuple[str, ...]


def calibration_for(job: Job) -> Calibration:
    config, bos = job.bundle.config, job.bundle.tokenizer.special.bos
    if (length := min(WINDOW, config.context_length)) < 2:
        raise InputError("a context length of 1 leaves nothing to calibrate on; use a recipe with plain rounding")
    # Enough to estimate the widest input's correlations, and how often each token is likely.
    wanted = min(MAX_TOKENS, max(MIN_TOKENS, 16 * config.d_ff, config.vocab_size))
    passages, notes = _Passages(job), []
    if job.calibration is None:
        windows = pack(passages.sampled(length, wanted), bos, length, wanted // length)
    else:
        read = list(passages.read(read_excerpts(job.calibration), wanted))
        if not read:
            raise InputError(
                f"{job.calibration}: all of its text overlaps the quality gate's, which must stay unseen; "
                "give other text, or leave --calibration out"
            )
        if job.calibration.suffix.lower() in (".json", ".jsonl", ".csv", ".tsv"):
            notes.append("The calibration file was read as plain text, markup and all; plain sentences do better.")
        if (found := sum(map(len, read))) < MIN_TOKENS:
            notes.append(f"The calibration file has only {found:,} usable tokens; samples of the model fill it up.")
            read += passages.sampled(length, wanted - found)
        windows = pack(read, bos, length, wanted // length)
    if not windows.ids.size:
        raise InputError("the model's own samples are empty or repeat the quality gate's texts; give --calibration")
    notes += [
        f"{counted(count, f'calibration {kind}')} overlapped the quality gate's texts, and "
        f"{'were' if count > 1 else 'was'} left out."
        for kind, count in passages.dropped.items()
        if count
    ]
    digest = sha256_bytes(np.stack(windows).astype("<i4"))
    record = CalibrationRecord("samples" if job.calibration is None else "file", windows.ids.size, digest)
    return Calibration(windows, record, tuple(notes))


class _Passages:
    """Token ids of passages that do not overlap the gate's texts."""

    def __init__(self, job: Job) -> None:
        self._job, self._held_out, self._tokenizer = job, HeldOut(job.held_out), job.bundle.tokenizer
        self.dropped = {"line": 0, "sample": 0}

    def read(self, excerpts: list[str], tokens: int) -> Iterator[list[int]]:
        """For a model with a BOS token each line is a passage; for others the lines are running text."""
        for excerpt in excerpts:
            lines = [line for line in excerpt.split("\n") if self._keep("line", line)]
            if lines and self._tokenizer.special.bos is None:
                lines = ["\n".join(lines) + "\n"]
            for ids in filter(None, map(self._tokenizer.encode, lines)):
                tokens -= len(ids)
                yield ids
            if tokens <= 0:
                return

    def sampled(self, length: int, tokens: int) -> Iterator[list[int]]:
        rows, done = min(_ROWS, -(-tokens // (_TASKS * length))), 0
        for turn in range(-(-tokens // (_TASKS * rows * length)) + _SPARE_ROUNDS):
            self._job.progress(Step("Sampling calibration text", done, tokens))
            seeds = range(turn * _TASKS, (turn + 1) * _TASKS)
            for batch in map_threads(lambda seed: sample_passages(self._job.bundle, rows, length, seed), seeds):
                for ids in batch:
                    if self._keep("sample", self._tokenizer.decode(ids)):
                        done += len(ids) + (self._tokenizer.special.bos is not None)
                        yield ids
            if done >= 0.9 * tokens:  # a few dropped samples are not worth another round
                return

    def _keep(self, kind: str, text: str) -> bool:
        overlaps = self._held_out.overlaps(text)
        self.dropped[kind] += overlaps
        return not overlaps
