"""SHA-256 of files and folders, and the checking of a folder against its list of files."""

import codecs
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.io.text import json_text, require_file

_OS_METADATA = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", ".directory"}
_TOOL_METADATA = {".git", ".gitattributes", ".cache"}
_MAX_DIAGNOSED_BYTES = 64_000_000


@dataclass(frozen=True)
class FileRecord:
    """A file's size and hash. Never add a field: a package's stored hash is the hash of these records."""

    bytes: int
    sha256: str


def sha256_bytes(data: Any) -> str:
    """Hash bytes, or any contiguous buffer."""
    return hashlib.sha256(data).hexdigest()


def sha256_json(value: Any) -> str:
    return sha256_bytes(json_text(value, indent=None).encode(errors="surrogatepass"))


def hash_file(path: Path) -> FileRecord:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
        return FileRecord(file.tell(), digest.hexdigest())


def is_os_metadata(name: str) -> bool:
    """Recognise a file that a file manager or an archiver leaves behind, and that is safe to delete."""
    return name.lower() in _OS_METADATA or name.startswith("._")


def is_ignored_file(name: str) -> bool:
    """Recognise a file that is not part of a folder's content: OS metadata, or Git's or a download tool's."""
    return is_os_metadata(name) or name.lower() in _TOOL_METADATA


def walk_files(folder: Path, skip: Callable[[str], bool] = is_ignored_file, below: str = "") -> Iterator[str]:
    """Yield the relative path of everything below a folder, except folders. Symlinks are not followed."""
    for entry in list(os.scandir(folder / below)):
        if not skip(entry.name):
            path = below + entry.name
            yield from walk_files(folder, skip, path + "/") if entry.is_dir(follow_symlinks=False) else (path,)


def list_files(folder: Path) -> list[str]:
    return sorted(walk_files(folder))


def folder_bytes(folder: Path) -> int:
    return sum((folder / name).lstat().st_size for name in walk_files(folder))


def inventory(folder: Path) -> dict[str, FileRecord]:
    return {name: hash_file(folder / name) for name in list_files(folder)}


def sha256_folder(folder: Path) -> str:
    return sha256_json(inventory(folder))


def is_safe_path(path: str) -> bool:
    """Check that this is a relative path, with `/` between its parts, that stays inside its folder."""
    return all(part not in ("", ".", "..") for part in path.split("/")) and not any(
        character in "\\:" or character < " " for character in path
    )


def is_safe_name(name: str) -> bool:
    """Check that a file name is not hidden, and is safe in a shell, in Xcode and on any file system."""
    return (
        re.fullmatch(r"\w[\w.+-]*(?<!\.)", name) is not None and len(name.encode()) <= 200 and not is_ignored_file(name)
    )


def path_inside(folder: Path, relative: str) -> Path:
    """Join a path from a manifest to its folder. Raise if it leads outside, directly or through a symlink."""
    if not is_safe_path(relative) or not Path(os.path.realpath(folder / relative)).is_relative_to(folder.resolve()):
        raise InputError(f"{folder}: the path {relative!r} leads outside the folder; do not trust this copy")
    return folder / relative


def check_file(path: Path, sha256: str, listed_in: str, size: int | None = None) -> FileRecord:
    """Hash a file, and raise with the likely cause if it differs from `sha256`, which `listed_in` gives for it."""
    require_file(path)
    actual = hash_file(path)
    if actual.sha256 == sha256.lower() and size in (None, actual.bytes):
        return actual
    if actual.sha256 == sha256.lower():
        raise InputError(f"{path}: has {actual.bytes:,} bytes, but {listed_in} says {size:,}; restore that file")
    if cause := _resave_change(path, sha256.lower()):
        raise InputError(
            f"{path}: differs from what {listed_in} hashed only in {cause}; restore the original bytes "
            "(with Git, mark the file `-text` in .gitattributes and check it out again)"
        )
    if size is not None and actual.bytes < size:
        raise InputError(
            f"{path}: truncated: {actual.bytes:,} bytes of the {size:,} that {listed_in} lists; copy it again"
        )
    raise InputError(
        f"{path}: wrong checksum: its SHA-256 is {actual.sha256}, but {listed_in} lists {sha256}; "
        "copy the original file again"
    )


def _resave_change(path: Path, sha256: str) -> str | None:
    """Say what an editor or Git changed, if undoing that alone gives the expected hash."""
    if path.stat().st_size > _MAX_DIAGNOSED_BYTES:
        return None
    data = path.read_bytes()
    bare = data.removeprefix(codecs.BOM_UTF8)
    if sha256_bytes(bare) == sha256:
        return "a byte order mark at its start"
    unix = bare.replace(b"\r\n", b"\n")
    if sha256 in (sha256_bytes(unix), sha256_bytes(unix.replace(b"\n", b"\r\n"))):
        return "its line endings" + (" and a byte order mark" if bare != data else "")
    return None


def folder_problems(folder: Path, listed: Mapping[str, FileRecord], unlisted: tuple[str, ...]) -> list[str]:
    """Describe every file that is missing, changed or extra. Files named in `unlisted` may be there or not."""
    problems = []
    for name, record in listed.items():
        path = folder / name
        if not is_safe_path(name):
            problems.append(f"{folder}: the path {name!r} leads outside the folder; do not trust this copy")
        elif not path.exists():
            problems.append(f"{path}: missing, though the manifest lists it; copy the whole folder again")
        else:
            try:
                check_file(path, record.sha256, "the manifest", record.bytes)
            except InputError as error:
                problems.append(str(error))
    extra = (name for name in list_files(folder) if name not in listed and name not in unlisted)
    return problems + [f"{folder / name}: extra file, not in the manifest; move it elsewhere" for name in extra]
