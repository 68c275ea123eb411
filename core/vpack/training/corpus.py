"""The text to train on: its passages in a mixed order, and those that are held out.

The passages are copied to a temporary file and read back one at a time, so memory does not grow with the text.
"""

import hashlib
import math
import os
import random
import struct
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from typing import IO

import numpy as np

from vpack.errors import InputError
from vpack.io.passages import read_passages
from vpack.io.text import require_file
from vpack.messages import Progress, Step, counted, size_text

MIN_BYTES, MIN_PASSAGES = 10_000, 10
MAX_BYTES = 100_000_000_000
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.05, 400
_HELD_OUT_FROM = 4_000_000
"""The bytes among whose distinct passages they are drawn, so that a common line is no likelier than a rare one."""
_GOLDEN = (5**0.5 - 1) / 2


def check_texts(paths: Sequence[Path]) -> None:
    if not paths:
        raise InputError("no text to train on; give a file with --text")
    for path in paths:
        require_file(path)
    if (size := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
        raise InputError(f"--text has {size_text(size)}, over the limit of {size_text(MAX_BYTES)}; give a part of it")


@contextmanager
def open_corpus(
    paths: Sequence[Path], seed: int, folder: Path, progress: Progress, earlier: Collection[str] = ()
) -> Iterator["Corpus"]:
    """Read the files, keeping the copy in `folder`: the system's temporary folder may itself be in memory.

    `earlier` is the held-out text of the model that training goes on from.
    """
    with tempfile.TemporaryFile(dir=folder) as text, tempfile.TemporaryFile(dir=folder) as ends:
        yield Corpus(paths, seed, text, ends, progress, frozenset(earlier))


class Corpus:
    def __init__(
        self,
        paths: Sequence[Path],
        seed: int,
        text: IO[bytes],
        ends: IO[bytes],
        progress: Progress,
        earlier: frozenset[str],
    ) -> None:
        self._seed, self._text, self._ends = seed, text, ends
        self.count = self.size = 0
        """Of the passages, and of their bytes."""
        digest, again = hashlib.sha256(), set[str]()
        ends.write(bytes(8))
        for path in paths:
            passages, before = read_passages(path), self.count
            while lines := list(islice(passages, 10_000)):
                again |= earlier.intersection(lines)
                chunk = [line.encode() for line in lines]
                if self.size > MIN_BYTES:  # a text that is refused for being short shows no progress
                    progress(Step("Reading the text", detail=size_text(self.size)))
                ends.write((self.size + np.cumsum([*map(len, chunk)], dtype=np.int64)).tobytes())
                self.count, self.size = self.count + len(chunk), self.size + text.write(b"".join(chunk))
                digest.update(b"\n".join([*chunk, b""]))
            if self.count == before:
                raise InputError(f"{path}: holds no text; check the file, or leave it out")
        text.flush()
        ends.flush()
        self.sha256 = digest.hexdigest()

        self._unseen = frozenset[str]()
        distinct = list(dict.fromkeys(self.sample(_HELD_OUT_FROM)))
        if self.size < MIN_BYTES or len(distinct) < MIN_PASSAGES:
            raise InputError(
                f"{', '.join(map(str, paths))}: too little text: {self.size:,} bytes in "
                f"{counted(len(distinct), 'different line')}; training needs at least {MIN_BYTES:,} bytes in "
                f"{MIN_PASSAGES} different lines, and a useful model about 5 MB"
            )
        wanted = min(_MAX_HELD_OUT, max(1, int(_HELD_OUT_SHARE * len(distinct))))
        # If those lines are here again, the model was trained on the others, and they would flatter it.
        was_seen = len(earlier) / 2 < len(again) < len(distinct) / 2
        self.held_out = sorted(again) if was_seen else random.Random(seed).sample(distinct, wanted)
        """`passages` gives none of these, in whichever file they occur again."""
        self._unseen = frozenset(self.held_out)

    def passages(self, start: int = 0) -> Iterator[tuple[int, str]]:
        """Yield passages without end, each with the `start` that would go on after it.

        A pass visits each passage once, in strides of the golden ratio of their number. That needs no table, and
        any stretch of it draws evenly on all the files.
        """
        stride = next(stride for stride in count(int(self.count * _GOLDEN)) if math.gcd(stride, self.count) == 1)
        for turn in count(start // self.count):
            first = random.Random(f"{self._seed} {turn}").randrange(self.count)
            for place in range(max(start, turn * self.count), (turn + 1) * self.count):
                index = (first + place * stride) % self.count
                begin, end = struct.unpack("qq", os.pread(self._ends.fileno(), 16, 8 * index))
                if (passage := os.pread(self._text.fileno(), end - begin, begin).decode()) not in self._unseen:
                    yield place + 1, passage

    def sample(self, size: int) -> list[str]:
        """Give about `size` bytes of the first pass, or all of it."""
        found = []
        for place, passage in self.passages():
            if place > self.count or size <= 0:
                break
            found.append(passage)
            size -= len(passage.encode())
        return found
