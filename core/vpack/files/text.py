"""Text and JSON files: read as people save them, written one way."""

import codecs
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from vpack.errors import InputError

MAX_TEXT_BYTES = 64_000_000
_LFS_POINTER = b"version https://git-lfs"


def require_file(path: Path) -> None:
    """Refuse a path that is missing, not a regular file, or a Git LFS pointer in place of its file."""
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file; give the path of the file itself")
    with path.open("rb") as file:
        if file.read(64).removeprefix(codecs.BOM_UTF8).startswith(_LFS_POINTER):
            raise InputError(f"{path}: a Git LFS pointer, not the file itself; run `git lfs pull`")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    require_file(path)
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {limit:,}; is it the right file?")
    return path.read_bytes()


def encoding_of(start: bytes) -> str:
    """The codec for a file that starts with these bytes: UTF-8, unless a byte order mark says UTF-16."""
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text, without a byte order mark and with every line ending as a line feed."""
    data = read_bytes(path, limit)
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    """The JSON object in a file."""
    try:
        value = json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}); if the file was cut short, copy it again"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply or holds an absurd number; is it the right file?") from None
    if not isinstance(value, dict):
        raise InputError(f"{path}: holds a JSON {type(value).__name__}, not an object; is it the right file?")
    return value


def to_plain(value: Any) -> Any:
    """The `default` of `json.dumps` for vpack's values: dataclasses, paths and NumPy's types."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def json_text(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False, default=to_plain)


def json_bytes(value: Any) -> bytes:
    return (json_text(value) + "\n").encode()
