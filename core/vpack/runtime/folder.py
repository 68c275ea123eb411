"""The files of a .mlpackage: finding its model, mapping its weights, and copying it for Apple's tools."""

import json
import mmap
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vpack.contracts.arrays import Array
from vpack.contracts.resources import PACKAGE_SUFFIX
from vpack.errors import InputError, PackageError
from vpack.runtime.values import ValueType, from_bytes

MAX_MANIFEST_BYTES = 1_000_000
MAX_MODEL_BYTES = 64_000_000

_LFS_POINTER = b"version https://git-lfs"
_FILE_HEADER = struct.Struct("<II56x")  # blob count, format version
_BLOB_HEADER = struct.Struct("<IIQQ")  # sentinel, element type, bytes of data, offset of the data
FORMAT_VERSION = 2
SENTINEL = 0xDEADBEEF


class UnusableError(PackageError):
    """A fault whose message has its own remedy, as the package is not simply damaged."""


def find_model(package: Path) -> str:
    """The path within the package of the root model that its Manifest.json names."""
    if not package.exists():
        raise UnusableError("no such package; give the path of a .mlpackage folder")
    if not package.is_dir():
        raise UnusableError("this is a file; give the path of a .mlpackage folder")
    if not os.path.lexists(package / "Manifest.json"):
        if package.suffix.lower() == ".mlmodelc" or (package / "coremldata.bin").exists():
            raise UnusableError("this is a compiled model; give the .mlpackage that it was compiled from")
        raise UnusableError("there is no Manifest.json; give the path of a .mlpackage folder")
    try:
        manifest = json.loads(read_file(package, "Manifest.json", MAX_MANIFEST_BYTES))
    except (ValueError, RecursionError) as error:
        raise PackageError(f"Manifest.json is not JSON ({error})") from None
    try:
        return "Data/" + str(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    except (KeyError, IndexError, TypeError):
        raise PackageError("Manifest.json names no root model") from None


def read_file(package: Path, name: str, limit: int) -> bytes:
    """The bytes of a file of the package."""
    path = _locate(package, name)
    if (size := path.stat().st_size) > limit:
        raise UnusableError(f"{name} has {size:,} bytes; vpack reads at most {limit:,}")
    return path.read_bytes()


@contextmanager
def temporary_copy(package: Path) -> Iterator[Path]:
    """A copy to give to Apple's tools, whose library replaces the Manifest.json of each package that it opens."""
    with tempfile.TemporaryDirectory(prefix="vpack-copy-") as folder:
        copy = Path(folder, package.stem + PACKAGE_SUFFIX)
        try:
            shutil.copytree(package, copy, symlinks=True, copy_function=shutil.copyfile)
        except OSError as error:
            raise InputError(
                f"{package}: cannot be copied to {copy.parents[1]} for Apple's tools; "
                "free some space there or set TMPDIR, and check that its files can be read"
            ) from error
        yield copy


def _locate(package: Path, name: str) -> Path:
    if not name.isprintable():
        raise PackageError(f"{name!r} is not a file name")
    path = Path(os.path.realpath(package / name))
    if not path.is_relative_to(os.path.realpath(package)):
        raise UnusableError(f"{name!r} leads outside the package; use a copy that has real files, not links")
    if not path.is_file():
        raise PackageError(f"the file {name!r} is missing")
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UnusableError(f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    return path


class WeightFile:
    """A file of blobs, mapped read-only for as long as an array from it lives."""

    def __init__(self, package: Path, name: str) -> None:
        self.name = name
        self._seen: set[int] = set()
        self._claimed = 0
        path = _locate(package, name)
        self.size = path.stat().st_size
        if self.size < _FILE_HEADER.size:
            raise PackageError(f"{name} is cut short at {self.size} bytes")
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _, version = _FILE_HEADER.unpack_from(self._map)
        if version != FORMAT_VERSION:
            raise PackageError(f"{name} has format version {version}, not {FORMAT_VERSION}")

    def blob(self, offset: int, declared: ValueType) -> Array:
        """The stored form of the blob whose header is at `offset`."""
        if offset + _BLOB_HEADER.size > self.size:
            raise PackageError(f"{self.name} ends at byte {self.size:,}, before the blob at {offset:,}")
        sentinel, code, size, start = _BLOB_HEADER.unpack_from(self._map, offset)
        if sentinel != SENTINEL:
            raise PackageError(f"{self.name} has no blob at byte {offset:,}")
        if code != declared.element.blob_code:
            raise PackageError(f"the blob at byte {offset:,} of {self.name} does not hold {declared}")
        if start + size > self.size:
            raise PackageError(f"{self.name} ends at byte {self.size:,}, but a blob runs to {start + size:,}")
        if offset not in self._seen:
            self._seen.add(offset)
            self._claimed += size
        if self._claimed > self.size:
            raise PackageError(f"the blobs of {self.name} overlap")
        return from_bytes(memoryview(self._map)[start : start + size], declared)

    def release(self) -> None:
        """Stop counting the pages read so far against this process. They come back when next read."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
