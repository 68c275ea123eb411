"""Values into `Settings`, with an error that says where the wrong one was written."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from vpack.config.settings import NAME_KEYS, Limits, Settings
from vpack.errors import InputError, suggest

KeyPath = tuple[str, ...]

_KNOWN_KEYS: dict[KeyPath, Any] = {
    (): Settings.model_fields,
    ("limits",): Limits.model_fields,
    ("resource_names",): NAME_KEYS,
}
_EXPECTED = {
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "string_type": "text in quotes",
    "path_type": "a path in quotes",
    "dict_type": "a table",
    "model_type": "a table",
}


def as_flag(key: KeyPath) -> str:
    return "--" + ".".join(key).replace("_", "-") if key else ""


def make_settings(values: Mapping[str, Any], locate: Callable[[KeyPath], str] = as_flag) -> Settings:
    """`locate` names the place of a key, or with no key that of the settings as a whole."""
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    key = tuple(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden" or "[key]" in error["loc"]:
        cause = f"unknown key {key[-1]!r}; {suggest(key[-1], _KNOWN_KEYS[key[:-1]])}"
    elif error["type"] == "missing":
        cause = "is missing; name the language, as `vpack plugins list` shows it"
    elif error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
    elif key[0] == "overrides" and len(key) > 1 and isinstance(error["input"], dict):
        cause = 'is a table, as TOML splits a key at its dots; put the whole pattern in quotes: "a.b.*" = "int8-b32"'
    elif expected := _EXPECTED.get(error["type"]):
        cause = f"is {error['input']!r}; it must be {expected}"
    else:
        cause = f"is {error['input']!r}; {error['msg'].replace('Input should', 'it must')}"
    raise InputError(f"{place}: {cause}" if (place := locate(key)) else cause)
