"""Rows of JSON objects, from JSON Lines or a JSON array, each with the line that it starts on."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.files.text import read_lines, read_text, require_file, text_problem, text_start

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
    yield from _array_rows(path) if re.match(r"\s*\[\s*[{\]]", text_start(path)) else _line_rows(path)


def _line_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if problem := text_problem(line):
            yield Row(number, {}, problem)
        elif content := line.strip():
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
            row = _row(line, value)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "too deep or too long")
            raise InputError(f"{path}, line {where}: not valid JSON ({cause}); correct the array") from None
        yield row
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
