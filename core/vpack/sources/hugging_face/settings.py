"""A config.json that remembers which settings were read, so that none is dropped unseen."""

import json
import math
from collections.abc import Container, Mapping
from typing import Any, NoReturn, TypeVar

from vpack.errors import InputError

Value = TypeVar("Value")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", list: "a list"}


class Settings:
    """Errors name the setting but not the file: the caller adds that."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()

    def optional(self, key: str, kind: type[Value], absent: Value | None = None) -> Value | None:
        """A setting for which null has a meaning of its own. `absent` stands in where the key is missing."""
        self._read.add(key)
        value: Any = self._values.get(key, absent)
        if kind is float and type(value) is int and abs(value) < 1 << 63:
            value = float(value)
        finite = not isinstance(value, float) or math.isfinite(value)
        if value is not None and (type(value) is not kind or not finite):
            raise InputError(f"{self._shown(key)}; it must be {_KINDS.get(kind, 'an object')}")
        return value

    def get(self, key: str, kind: type[Value], default: Value | None = None) -> Value:
        """A setting that is required unless it has a default."""
        if (value := self.optional(key, kind)) is not None:
            return value
        if default is None:
            raise InputError(f"{self._prefix}{key} is missing; restore the config that came with the weights")
        return default

    def size(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, int, default)) < 1:
            raise InputError(f"{self._shown(key)}; it must be 1 or more")
        return value

    def choice(self, key: str, choices: Mapping[str, Value], default: str | None = None) -> Value:
        if (value := self.get(key, str, default)) not in choices:
            self.refuse(key, f"vpack supports {', '.join(choices)}")
        return choices[value]

    def fixed(self, key: str, supported: Any) -> None:
        """A setting that may be present only with the one value that vpack implements."""
        self._read.add(key)
        if self._values.get(key) not in (None, supported):
            self.refuse(key, f"vpack supports only {json.dumps(supported)}")

    def section(self, key: str) -> "Settings | None":
        values = self.optional(key, dict)
        return Settings(values, f"{self._prefix}{key}.") if values else None

    def refuse(self, key: str, reason: str) -> NoReturn:
        raise InputError(f"{self._shown(key)}, which is not supported; {reason}")

    def refuse_unread(self, inert: Container[str] = ()) -> None:
        for key, value in self._values.items():
            if value is not None and key not in self._read and key not in inert and not key.startswith("_"):
                raise InputError(
                    f"{self._shown(key)}, a setting that vpack does not know and that may change the arithmetic; "
                    "if it does not, remove it from a local copy of the model"
                )

    def _shown(self, key: str) -> str:
        text = json.dumps(self._values.get(key), ensure_ascii=False)
        return f"{self._prefix}{key} is {text if len(text) <= 80 else text[:77] + '...'}"
