"""Read text and JSON in the encodings and line endings that editors save, and write JSON in one form."""

import codecs
import dataclasses
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import webencodings

from vpack.errors import InputError

MAX_TEXT_BYTES = 64_000_000
MAX_LINE_CHARACTERS = 1_000_000
_CHUNK_BYTES = 1 << 16
_LINE_ENDING = re.compile(r"\r\n?|\n")

# Undecodable bytes become a lone surrogate, which valid text never has, so a reader can name the line and go on.
_UNDECODED = "\udcff"
codecs.register_error("vpack.mark", lambda error: (_UNDECODED, cast(UnicodeDecodeError, error).end))
_NOT_UTF8 = "not UTF-8 text, or cut short in the middle of a character; save the file as UTF-8"
_HAS_NUL = "holds a NUL byte, as UTF-32, unmarked UTF-16 and binary files do; save the file as UTF-8"


def _decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode as UTF-8, unless a byte order mark says UTF-16. Every text file goes through here."""
    texts: Iterator[str] = webencodings.iter_decode(chunks, "utf-8", "vpack.mark")[0]
    return texts


def text_problem(text: str) -> str | None:
    """Say why a decoded file or line is not text, with the remedy."""
    if "\0" in text:
        return _HAS_NUL
    return _NOT_UTF8 if _UNDECODED in text else None


def text_start(path: Path, size: int = 4096) -> str:
    """Decode the first `size` bytes, unchecked, to detect a file's format."""
    return "".join(_decode(islice(_byte_chunks(path, size), 1)))


def _byte_chunks(path: Path, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from iter(partial(file.read, size), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be unpacked ({error}); copy it again, or rename it if it is plain") from None


def is_utf16(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def is_lfs_pointer(path: Path) -> bool:
    return text_start(path, 64).startswith("version https://git-lfs")


def require_file(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file; check the path")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file; give the path of the file itself")
    if is_lfs_pointer(path):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself; run `git lfs pull`")


def require_no_workbook(path: Path) -> None:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: a workbook, which vpack does not read; save or export the sheet as CSV, in UTF-8")


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    require_file(path)
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{path}: {size:,} bytes is over the limit of {limit:,}; is it the right file?")
    return path.read_bytes()


def decode_text(data: bytes, path: Path) -> str:
    """Decode a file's bytes, keeping its line endings."""
    texts = []
    for text in _decode(data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES)):
        texts.append(text)
        if (problem := text_problem(text)) == _HAS_NUL:
            # In the wrong encoding, half of a character can look like a line ending, so no line is named.
            raise InputError(f"{path}: {problem}")
        if problem:
            before = "".join(texts).partition(_UNDECODED)[0]
            raise InputError(f"{path}, line {len(_LINE_ENDING.findall(before)) + 1}: {problem}")
    return "".join(texts)


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read the file's text, without a byte order mark and with every line ending as a line feed."""
    return _LINE_ENDING.sub("\n", decode_text(read_bytes(path, limit), path))


def read_chunks(path: Path) -> Iterator[str]:
    """Stream the text, unchecked, with a line feed for every line ending, and one at the end."""
    require_file(path)
    # A NUL on the first line means that the whole file is in the wrong encoding.
    if "\0" in _LINE_ENDING.split(text_start(path).lstrip())[0]:
        raise InputError(f"{path}: {_HAS_NUL}")
    endings = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(endings.decode, chain(_decode(_byte_chunks(path)), ["\n"]))


def read_lines(path: Path) -> Iterator[str]:
    """Stream the lines, without their endings. Check each with `text_problem`: a bad one does not stop the others."""
    number, rest = 0, ""
    for text in read_chunks(path):
        *lines, rest = (rest + text).split("\n")
        for line in lines if len(rest) <= MAX_LINE_CHARACTERS else [*lines, rest]:
            number += 1
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters; put one row on each line"
                )
            yield line.lstrip("\ufeff")  # concatenated files keep each part's byte order mark


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream the lines that are not blank, each with its number. One that is not text is refused."""
    for number, line in enumerate(read_lines(path), 1):
        if problem := text_problem(line):
            raise InputError(f"{path}, line {number}: {problem}")
        if line and not line.isspace():
            yield number, line


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}); correct it, or copy it again if cut short"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply or holds an absurd number; is it the right file?") from None


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    """Read the JSON object in a file."""
    value = parse_json(read_text(path, limit), path)
    if not isinstance(value, dict):
        raise InputError(f"{path}: holds a JSON {type(value).__name__}, not an object; is it the right file?")
    return value


def to_plain(value: Any) -> Any:
    """Convert a dataclass, a path or a NumPy value for JSON; the `default` of `json.dumps`."""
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
