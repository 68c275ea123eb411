"""vpack's own formats and the hooks' answers, validated by pydantic, with errors that name the key."""

import re
from collections.abc import Hashable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from vpack.errors import InputError

Record = TypeVar("Record")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Wrapped in a tuple so that a plain dataclass takes this config. An ignored key could change the arithmetic.
    return TypeAdapter(
        tuple[kind], config=ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    )


def parse_record(kind: type[Record], value: Any, origin: Path | str) -> Record:
    """Validate `value` and convert it to `kind`. Unknown keys are refused."""
    try:
        record: Record = _adapter(cast(Hashable, kind)).validate_python((value,))[0]
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][1:])) or "the top level"
        cause = {"missing": "is missing", "unexpected_keyword_argument": "is not a known key"}.get(
            first["type"], f"is wrong ({first['msg'].lower()})"
        )
        raise InputError(f"{origin}: {key} {cause}; correct it, or restore the file") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return record


def require_format(document: Mapping[str, Any], name: str, newest: int, origin: Path) -> None:
    if document.get("format") != name:
        raise InputError(f"{origin}: its format is {document.get('format')!r}, not {name!r}; check the path")
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{origin}: format_version is {version!r}, not a version; restore the file")
    if version > newest:
        raise InputError(
            f"{origin}: format version {version} is newer than this vpack reads (up to {newest}); upgrade vpack"
        )


def type_problem(kind: Any, value: object) -> str | None:
    """Say how a value violates a type annotation, if it does. Nothing is coerced; dataclass fields are not checked."""
    try:
        _adapter(kind).validate_python((value,), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{key!r}]" for key in first["loc"][1:] if key != "[key]")
        found = repr(first["input"]) if first["type"] == "literal_error" else f"of type {type(first['input']).__name__}"
        wanted = re.sub("^Input should be (an instance of |a valid )?", "", first["msg"]).replace(
            "tuple", "tuple or list"
        )
        return f"{place and f'at {place} '}is {found}; it must be {wanted}"
    return None
