"""Typed access to a document in someone else's format, where unknown keys are none of our business."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vpack.errors import InputError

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
        fits = isinstance(value, (int, float) if kind is float else kind) and isinstance(value, bool) == (kind is bool)
        if not fits:
            raise self.error(f"{key} is {_SHORT.repr(value)}, but must be {_KINDS.get(kind, kind.__name__)}")
        return value  # type: ignore[no-any-return]

    def items(self, key: str, kind: type[Value]) -> list[Value]:
        """A list whose items are all of one kind."""
        table = Fields({f"[{at}]": item for at, item in enumerate(self.get(key, list))}, f"{self.origin}, under {key}")
        return [table.get(place, kind) for place in table.values]

    def expect(self, key: str, expected: Any, because: str = "it must be") -> None:
        """Refuse any value but `expected`. `because` leads up to it in the message: "the config gives"."""
        if (actual := self.get(key, type(expected))) != expected:
            raise self.error(f"{key} is {_SHORT.repr(actual)}, but {because} {_SHORT.repr(expected)}")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.origin}: {cause}; {self.remedy}")
