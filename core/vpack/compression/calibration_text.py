"""Calibration files, and the guard that keeps the quality gate's texts out of calibration."""

import io
import random
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from vpack.errors import InputError
from vpack.io.text import read_text

# Lengths in UTF-8 bytes, which carry about as much text in any script: 32 are six English words, or 11 kanji.
_SHARED_RUN, _SHORTEST_QUOTE = 32, 12
_EXCERPT = 1000  # characters


class HeldOut:
    """Tells whether a text overlaps the given ones, whatever its letter case, width of characters and spacing."""

    def __init__(self, texts: Sequence[str]) -> None:
        whole = [_normalized(text) for text in texts]
        self._lines = {_normalized(line) for text in texts for line in text.splitlines()} - {b""}
        self._runs = {text[at : at + _SHARED_RUN] for text in whole for at in range(len(text) - _SHARED_RUN + 1)}
        self._short = [text for text in whole if _SHORTEST_QUOTE <= len(text) < _SHARED_RUN]
        self._all = b"\n".join(whole)

    def overlaps(self, text: str) -> bool:
        """Tell whether the text is a held-out line, contains or is part of a held-out text, or shares a long run."""
        query = _normalized(text)
        return (
            query in self._lines
            or (_SHORTEST_QUOTE <= len(query) < _SHARED_RUN and query in self._all)
            or any(query[at : at + _SHARED_RUN] in self._runs for at in range(len(query) - _SHARED_RUN + 1))
            or any(short in query for short in self._short)
        )


def read_excerpts(path: Path) -> list[str]:
    """Split a file into runs of non-blank lines, shuffled with a fixed seed so that the first few span the file."""
    excerpts, lines, size = [], [], 0
    for piece in _pieces(read_text(path)):
        lines.append(piece)
        if (size := size + len(piece)) >= _EXCERPT:
            excerpts.append("\n".join(lines))
            lines, size = [], 0
    excerpts += ["\n".join(lines)] if lines else []
    if not excerpts:
        raise InputError(f"{path}: holds no text; give a file of ordinary text, or leave --calibration out")
    random.Random(0).shuffle(excerpts)
    return excerpts


def _pieces(text: str) -> Iterator[str]:
    for line in map(str.rstrip, io.StringIO(text)):
        for start in range(0, len(line), 4 * _EXCERPT):
            # Files that were joined keep their byte order marks; macOS may decompose accents and kana.
            if piece := unicodedata.normalize("NFC", line[start : start + 4 * _EXCERPT].replace("\ufeff", "")):
                yield piece


def _normalized(text: str) -> bytes:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).encode(errors="replace")
