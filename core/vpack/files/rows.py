"""Rows of JSON objects, from JSON Lines or a JSON array, each with the line that it starts on."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from vpack.errors import InputError
from vpack.files.text import encoding_of, read_text, require_file

MAX_LINE_CHARACTERS = 1_000_000
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    """A JSON object, or the `problem` of a line that holds none."""

    line: int
    fields: dict[str, Any]
    problem: str | None = None


def read_rows(path: Path) -> Iterator[Row]:
    """Every row of a file. JSON Lines are streamed, and a bad line does not stop the ones after it."""
    require_file(path)
    with path.open("rb") as file:
        encoding = encoding_of(file.read(2))
    with path.open(encoding=encoding, errors="surrogateescape" if encoding == "utf-8-sig" else "surrogatepass") as text:
        try:
            is_array = re.match(r"\s*\[\s*[{\]]", text.read(4096))
            text.seek(0)
            yield from _array_rows(path) if is_array else _line_rows(text, path)
        except UnicodeDecodeError:
            raise InputError(f"{path}: its UTF-16 text is cut short; save the file again, as UTF-8") from None


def _line_rows(file: TextIO, path: Path) -> Iterator[Row]:
    for number in count(1):
        if not (line := file.readline(MAX_LINE_CHARACTERS + 1)):
            return
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters; put one row on each line"
            )
        if _SURROGATE.search(line):
            yield Row(number, {}, "not UTF-8 text; save the file as UTF-8")
        elif content := line.strip().lstrip("\ufeff"):  # joined files have a byte order mark at each joint
            try:
                yield _row(number, json.loads(content))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too deep or too long")
                yield Row(number, {}, f"not valid JSON ({cause}); put one whole JSON object on each line")


def _array_rows(path: Path) -> Iterator[Row]:
    text, decoder = read_text(path), json.JSONDecoder()

    def skip_space(start: int) -> int:
        return _SPACE.match(text, start).end()  # type: ignore[union-attr]

    line, counted, at = 1, 0, skip_space(text.index("[") + 1)
    while not text.startswith("]", at):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "too deep or too long")
            raise InputError(f"{path}, line {where}: not valid JSON ({cause}); correct the array") from None
        yield _row(line, value)
        at = skip_space(at)
        at = skip_space(at + text.startswith(",", at))
    if text[at + 1 :].strip():
        line += text.count("\n", counted, skip_space(at + 1))
        raise InputError(f"{path}, line {line}: more text after the JSON array; keep one array, or use JSON Lines")


def _row(line: int, value: Any) -> Row:
    if not isinstance(value, dict):
        return Row(line, {}, f"holds a JSON {type(value).__name__}, not an object; write each row as {{...}}")
    if _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        return Row(line, {}, "holds half of a surrogate pair, which is not text; correct the \\u escape")
    return Row(line, value)
