"""Plain text as passages: its lines, with long ones cut to the length of a message."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from vpack.errors import InputError
from vpack.io.text import read_chunks, text_problem

# A long line is cut after a sentence's end, or else before a space, or else anywhere.
_PASSAGE = re.compile(r".{1,400}\Z|.{100,399}(?:[。！？]|[.!?](?= ))|.{100,400}(?= )|.{400}", re.DOTALL)


def read_passages(path: Path) -> Iterator[str]:
    """Stream the passages. A line may have any length, as only its last passage is kept from chunk to chunk."""
    last, rest = 1, ""
    for chunk in read_chunks(path):
        # Joined files keep their byte order marks. Keyboards type composed characters, and macOS may decompose them.
        lines = unicodedata.normalize("NFC", rest + chunk.replace("\ufeff", "")).split("\n")
        first, last = last, last + len(lines) - 1
        for number, line in enumerate(lines, first):
            if problem := text_problem(line):
                raise InputError(f"{path}, line {number}: {problem}")
            passages = _PASSAGE.findall(line)
            rest = passages.pop() if passages and number == last else ""
            yield from filter(None, map(str.strip, passages))
