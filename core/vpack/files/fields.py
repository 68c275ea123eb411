"""Typed access to a document in someone else's format, where unknown keys are none of our business."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vpack.errors import InputError
from vpack.files.rows import Row, read_rows

Value = TypeVar("Value")

_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list", dict: "a table"}
_SHORT = reprlib.Repr()
_SHORT.maxstring, _SHORT.maxdict = 80, 8


@dataclass(frozen=True)
class Fields:
    """A table of values. Errors name `origin` and the key, and end with `remedy`. Dots in a key go down a level."""

    values: Mapping[str, Any]
    origin: Path | str
    remedy: str = "correct it, or restore the file"

    def get(self, key: str, kind: type[Value]) -> Value:
        if (value := self.optional(key, kind)) is None:
            raise self.error(f"{key} is missing")
        return value

    def optional(self, key: str, kind: type[Value]) -> Value | None:
        """The value, or None where it is missing or null. A whole number will do for a float."""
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
        """A list whose items are all of one kind."""
        items = {f"item {number}": item for number, item in enumerate(self.get(key, list), 1)}
        return [Fields(items, f"{self.origin}, under {key}", self.remedy).get(name, kind) for name in items]

    def tables(self, key: str) -> list[Fields]:
        """A list of tables, each of which names its place in its errors."""
        items = enumerate(self.list_of(key, dict), 1)
        return [Fields(item, f"{self.origin}, item {number} of {key}", self.remedy) for number, item in items]

    def expect(self, key: str, expected: Any, because: str = "it must be") -> None:
        """Refuse any value but `expected`. `because` leads up to it in the message: "the config gives"."""
        if (actual := self.get(key, type(expected))) != expected:
            raise self.error(f"{key} is {_SHORT.repr(actual)}, but {because} {_SHORT.repr(expected)}")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.origin}: {cause}; {self.remedy}")


def read_tables(path: Path) -> Iterator[Fields]:
    """Each object of a JSON Lines file or a JSON array. The first bad row is refused, by its line."""
    return (row_fields(row, path) for row in read_rows(path))


def row_fields(row: Row, path: Path) -> Fields:
    """A row that could not be read is refused, by its line."""
    origin = f"{path}, line {row.line}"
    if row.problem:
        raise InputError(f"{origin}: {row.problem}")
    return Fields(row.fields, origin)
