"""A config.json that tracks which settings were read, so that an unknown one is never silently ignored."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from vpack.errors import InputError
from vpack.io.fields import Fields, Value
from vpack.messages import shortened


@dataclass(frozen=True)
class ConfigFields(Fields):
    remedy: str = "restore the config that came with the weights"
    read: set[str] = field(default_factory=set)

    def optional(self, key: str, kind: type[Value]) -> Value | None:
        self.read.add(key)
        value: Any = super().optional(key, kind)
        if kind is float and value is not None and not abs(value) <= sys.float_info.max:
            raise self.error(f"{self._shown(key)}, but must be a finite number")
        return float(value) if kind is float and value is not None else value  # type: ignore[return-value]

    def get(self, key: str, kind: type[Value], default: Value | None = None) -> Value:
        return default if default is not None and self.optional(key, kind) is None else super().get(key, kind)

    def nullable(self, key: str, absent: int | None) -> int | None:
        """Read a number for which null has a meaning of its own. `absent` is the default for a missing key."""
        return self.optional(key, int) if key in self.values else absent

    def size(self, key: str, default: int | None = None) -> int:
        if (value := self.get(key, int, default)) < 1:
            raise self.error(f"{self._shown(key)}, but must be 1 or more")
        return value

    def choice(self, key: str, choices: Mapping[str, Value], default: str | None = None) -> Value:
        if (value := self.get(key, str, default)) not in choices:
            self.refuse(key, f"vpack supports {', '.join(choices)}")
        return choices[value]

    def fixed(self, key: str, supported: Any) -> None:
        if self.optional(key, object) not in (None, supported):
            self.refuse(key, f"vpack supports only {json.dumps(supported)}")

    def section(self, key: str) -> ConfigFields | None:
        values = self.optional(key, dict)
        return ConfigFields(values, f"{self.origin}, under {key}") if values else None

    def refuse(self, key: str, reason: str) -> NoReturn:
        raise InputError(f"{self.origin}: {self._shown(key)}, which is not supported; {reason}")

    def refuse_unread(self, is_harmless: Callable[[str, Any], bool] = lambda key, value: False) -> None:
        for key, value in self.values.items():
            if value is not None and key not in self.read and not key.startswith("_") and not is_harmless(key, value):
                raise InputError(
                    f"{self.origin}: {self._shown(key)}, a setting that vpack does not know and that may change the "
                    "arithmetic; if it does not, remove it from a local copy of the model"
                )

    def _shown(self, key: str) -> str:
        return f"{key} is {shortened(json.dumps(self.values.get(key), ensure_ascii=False), 80)}"
