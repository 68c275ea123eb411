"""Plain text as passages: its lines, with long ones cut to the length of a message."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from vpack.errors import InputError
from vpack.io.text import read_lines, text_problem

# A long line is cut after a sentence's end, or else before a space, or else anywhere.
_PASSAGE = re.compile(r".{1,400}\Z|.{100,399}(?:[。！？]|[.!?](?= ))|.{100,400}(?= )|.{400}", re.DOTALL)


def read_passages(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_lines(path), 1):
        if problem := text_problem(line):
            raise InputError(f"{path}, line {number}: {problem}")
        # Keyboards type composed characters, and macOS may have decomposed them.
        yield from filter(None, map(str.strip, _PASSAGE.findall(unicodedata.normalize("NFC", line))))
