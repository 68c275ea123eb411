"""Typed fields and files of rows, for JSON in other projects' formats. Unknown keys are ignored.

vpack's own formats go through pydantic, in records.py.
"""

from __future__ import annotations

import json
import re
import reprlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vpack.errors import InputError
from vpack.io.text import parse_json, read_lines, read_text, require_file, text_problem, text_start

Value = TypeVar("Value")

_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list", dict: "a table"}
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxdict = 80, 8
_NEXT_ITEM = re.compile(r"[^\s,]")
_OPEN_OBJECT = re.compile(r"(\s*+)\{(?![^\r\n]*\} *[\r\n])")  # one that does not end on its first line
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Fields:
    """A JSON object. Errors name `origin` and the key, and end with `remedy`. A dotted key reads a nested value."""

    values: Mapping[str, Any]
    origin: Path | str
    remedy: str = "correct it, or restore the file"

    def get(self, key: str, kind: type[Value]) -> Value:
        if (value := self.optional(key, kind)) is None:
            raise self.error(f"{key} is missing")
        return value

    def optional(self, key: str, kind: type[Value]) -> Value | None:
        """Return the value, or None if it is missing or null. An int is accepted as a float."""
        parent, _, name = key.rpartition(".")
        value: Any = ((self.optional(parent, dict) or {}) if parent else self.values).get(name)
        if value is None:
            return None
        fits = isinstance(value, (int, float) if kind is float else kind) and not (
            isinstance(value, bool) and kind in (int, float)
        )
        if not fits:
            raise self.error(f"{key} is {_SHORT.repr(value)}, but must be {_KINDS.get(kind, kind.__name__)}")
        return value  # type: ignore[no-any-return]

    def list_of(self, key: str, kind: type[Value]) -> list[Value]:
        """Return a list whose items are all of one kind."""
        items = {f"item {number}": item for number, item in enumerate(self.get(key, list), 1)}
        return [Fields(items, f"{self.origin}, under {key}", self.remedy).get(name, kind) for name in items]

    def tables(self, key: str) -> list[Fields]:
        """Return a list of objects, each of which names its position in its errors."""
        items = enumerate(self.list_of(key, dict), 1)
        return [Fields(item, f"{self.origin}, item {number} of {key}", self.remedy) for number, item in items]

    def expect(self, key: str, expected: Any, because: str = "it must be") -> None:
        """Refuse any value but `expected`. `because` precedes it in the message, such as "the config gives"."""
        if (actual := self.get(key, type(expected))) != expected:
            raise self.error(f"{key} is {_SHORT.repr(actual)}, but {because} {_SHORT.repr(expected)}")

    def refuse_wrapper(self, key: str) -> None:
        """Refuse an object that only holds the rows, such as {"rows": [...]}. `key` is one that every row has."""
        for name, value in () if key in self.values else self.values.items():
            if _holds(value, key):
                raise InputError(
                    f"{self.origin}: has no {key} of its own, but wraps rows in {_SHORT.repr(name)}; "
                    "save the rows alone, as a JSON array or one on each line"
                )

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.origin}: {cause}; {self.remedy}")


@dataclass(frozen=True)
class Row:
    """A JSON object, or the `problem` of a line that is not one."""

    line: int
    fields: dict[str, Any]
    problem: str | None = None


def read_tables(path: Path) -> Iterator[Fields]:
    """Yield each object of a JSON Lines file or a JSON array. The first bad row raises, with its line number."""
    return (row_fields(row, path) for row in read_rows(path))


def row_fields(row: Row, path: Path) -> Fields:
    origin = f"{path}, line {row.line}"
    if row.problem:
        raise InputError(f"{origin}: {row.problem}")
    return Fields(row.fields, origin)


def read_rows(path: Path) -> Iterator[Row]:
    """Yield every row of a file. JSON Lines are streamed, and a bad line does not stop the ones after it."""
    require_file(path)
    if re.match(r"\s*\[\s*[{\]]", start := text_start(path)):
        yield from _array_rows(path)
        return
    if opening := _OPEN_OBJECT.match(start):
        with suppress(InputError):  # if the file is not one object, its first line is merely long or broken
            parse_json(text := read_text(path), path)
            yield _row(len(f"{opening[1]}.".splitlines()), text)
            return
    for number, line in enumerate(read_lines(path), 1):
        if problem := text_problem(line):
            yield Row(number, {}, problem)
        elif content := line.strip():
            yield _row(number, content)


def _array_rows(path: Path) -> Iterator[Row]:
    text, decoder = read_text(path), json.JSONDecoder()
    line, start, end = 1, 0, text.index("[") + 1
    for _ in range(len(parse_json(text, path))):
        counted, start = start, next(_NEXT_ITEM.finditer(text, end)).start()
        line, end = line + text.count("\n", counted, start), decoder.raw_decode(text, start)[1]
        yield _row(line, text[start:end])


def _row(line: int, text: str) -> Row:
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        has_surrogate = _SURROGATE.search(json.dumps(value, ensure_ascii=False))
    except KeyError as error:
        return Row(line, {}, f"the key {error} is given twice; remove one")
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too long")
        return Row(line, {}, f"not valid JSON ({cause}); put one whole JSON object on each line")
    if not isinstance(value, dict):
        return Row(line, {}, f"holds a JSON {type(value).__name__}, not an object; write each row as {{...}}")
    if has_surrogate:
        return Row(line, {}, "holds half of a surrogate pair, which is not text; correct the \\u escape")
    return Row(line, value)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """json would keep a repeated key's last value, and lose the others."""
    if len(values := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


def _holds(value: object, key: str, depth: int = 4) -> bool:
    """Tell whether a value has the key somewhere in it. Of a list, only the first item is searched."""
    if isinstance(value, list) and value:
        value = value[0]
    if not (isinstance(value, dict) and depth):
        return False
    return key in map(str.lower, value) or any(_holds(inner, key, depth - 1) for inner in value.values())
