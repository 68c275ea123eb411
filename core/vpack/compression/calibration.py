"""Calibration tokens: from a file, from seeded samples of the model, or from a short file topped up with samples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vpack.compression.calibration_text import HeldOut, read_excerpts
from vpack.compression.job import CalibrationRecord, CompressionJob
from vpack.compression.reading_prompts import prompt_rows
from vpack.compression.sampling import sample_passages
from vpack.errors import InputError
from vpack.io.hashes import sha256_bytes
from vpack.messages import Step, counted
from vpack.parallel import map_threads
from vpack.types import Array

WINDOW = 128
MIN_TOKENS, MAX_TOKENS = 2048, 24_576
# For sampling: rows in a task, tasks in a round, and extra rounds allowed to replace samples that were dropped.
_ROWS, _TASKS, _SPARE_ROUNDS = 48, 2, 4
_SLOW_SAMPLING = 1e12  # multiply-adds, which take about a minute


class Windows(NamedTuple):
    ids: Array
    positions: Array
    """Both int64 [rows, length]. Each passage starts at position 0."""


@dataclass(frozen=True)
class Calibration:
    windows: Windows
    record: CalibrationRecord
    notes: tuple[str, ...]


def calibration_for(job: CompressionJob) -> Calibration:
    config, bos = job.bundle.config, job.bundle.tokenizer.special.bos
    if (length := min(WINDOW, config.context_length)) < 2:
        raise InputError("a context length of 1 leaves nothing to calibrate on; use a recipe with plain rounding")
    # Enough tokens to estimate the Hessian of the widest layer, and how likely each token of the vocabulary is.
    wanted = min(MAX_TOKENS, max(MIN_TOKENS, 16 * config.d_ff, config.vocab_size))
    passages, notes = _Passages(job), []
    if job.calibration is None:
        windows = pack(passages.sampled(length, wanted), bos, length, wanted // length)
        if wanted * sum(weight.size for weight in job.bundle.weights.values()) > _SLOW_SAMPLING:
            notes.append(
                "The model wrote its own calibration text, which is slow at its size. "
                f"--calibration with about {max(wanted // 2, MIN_TOKENS):,} tokens of ordinary text is quicker."
            )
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
    text_tokens = windows.ids.size
    if job.readings:
        windows = _with_prompts(job, windows)
    notes += [
        f"{counted(count, f'calibration {kind}')} overlapped the quality gate's texts, and "
        f"{'were' if count > 1 else 'was'} left out."
        for kind, count in passages.dropped.items()
        if count
    ]
    digest = sha256_bytes(np.stack(windows).astype("<i4"))
    source: Literal["file", "samples"] = "samples" if job.calibration is None else "file"
    record = CalibrationRecord(source, windows.ids.size, digest, windows.ids.size - text_tokens)
    return Calibration(windows, record, tuple(notes))


def _with_prompts(job: CompressionJob, text: Windows) -> Windows:
    """Add one row of reading prompts for every three rows of text. Their contexts are cut from the text."""
    rows, length = text.ids.shape
    job.progress(Step("Sampling conversions"))
    passages = np.split(text.ids.ravel(), np.flatnonzero(text.positions.ravel() == 0)[1:])
    added = prompt_rows(job.bundle, job.readings, [part.tolist() for part in passages], -(-rows // 3), length)
    return Windows(*map(np.concatenate, zip(text, added, strict=True)))


def pack(passages: Iterable[Sequence[int]], bos: int | None, length: int, rows: int) -> Windows:
    """Pack passages into up to `rows` full rows. Without a BOS token they are running text, cut only at row ends."""
    ids: list[int] = []
    positions: list[int] = []
    for passage in passages:
        for index, token in enumerate(passage):
            begins = index == 0
            while bos is not None and (begins or len(ids) % length == 0):
                ids.append(bos)
                positions.append(0)
                begins = False
            positions.append(positions[-1] + 1 if len(ids) % length else 0)
            ids.append(token)
        if len(ids) >= rows * length:
            break
    size = min(rows, len(ids) // length) * length
    return Windows(*(np.array(part[:size], np.int64).reshape(-1, length) for part in (ids, positions)))


class _Passages:
    """Token ids of passages that do not overlap the gate's texts."""

    def __init__(self, job: CompressionJob) -> None:
        self._job, self._held_out, self._tokenizer = job, HeldOut(job.held_out), job.bundle.tokenizer
        self.dropped = {"line": 0, "sample": 0}

    def read(self, excerpts: list[str], tokens: int) -> Iterator[list[int]]:
        """Tokenize excerpts. With a BOS token each line is a passage; without one the lines are running text."""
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
