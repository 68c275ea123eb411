"""The build cache: folders of files, checked against their hashes when read, with a cap on their total size.

A cache that cannot be read or written only costs time, so its errors never fail a build. The versions and code
hashes for a cache key are found without importing the code.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args

from platformdirs import user_cache_path

from vpack.backends.protocol import Backend
from vpack.config.settings import expand_home, parse_size
from vpack.errors import InputError
from vpack.io.folders import MANIFEST, locked, staged_folder
from vpack.io.hashes import (
    FileRecord,
    folder_problems,
    hash_file,
    inventory,
    linked_inventory,
    path_inside,
    sha256_json,
)
from vpack.io.reads import Reads, names_in, stamp, stamped
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json

FORMAT, VERSION = "vpack_cache_entry", 1
DEFAULT_SIZE = "5GB"
OPTIONAL = ("transformers",)
"""Libraries that can change a release, but need not be installed."""
_CONTENT = "content"
_STAGING_GRACE_SECONDS = 60
_MAX_HASHED_BYTES = 10_000_000  # a larger file beside a plugin is likely a checkpoint, too slow to hash each time

Level = Literal["graphs", "releases"]


@dataclass(frozen=True)
class CacheInfo:
    folder: Path
    entries: Mapping[str, int]
    """The number of entries at each level."""
    bytes: int
    limit: int


@dataclass(frozen=True)
class Entry:
    folder: Path
    files: Mapping[str, FileRecord]
    notes: Mapping[str, Any]

    @property
    def content(self) -> Path:
        """Return the folder of the entry's files, without checking their hashes."""
        return self.folder / _CONTENT

    def copy_to(self, destination: Path) -> bool:
        """Fill an empty folder, and say if it is intact. The copy is checked, so a concurrent eviction is harmless."""
        with suppress(OSError, InputError):
            for name in self.files:  # without file modes, which a cache restored by CI may have lost
                (copy := path_inside(destination, name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.content / name, copy)
            if self.files and not folder_problems(destination, self.files, unlisted=()):
                with suppress(OSError):
                    os.utime(self.folder)  # eviction is least recently used first
                return True
        shutil.rmtree(destination, ignore_errors=True)
        destination.mkdir()
        return False


@dataclass(frozen=True)
class Cache:
    root: Path
    limit: int

    @classmethod
    def from_environment(cls) -> Cache:
        root = os.environ.get("VPACK_CACHE_DIR") or user_cache_path("vpack")
        try:
            return cls(expand_home(root), parse_size(os.environ.get("VPACK_CACHE_SIZE") or DEFAULT_SIZE))
        except ValueError as error:
            raise InputError(f"VPACK_CACHE_SIZE: {error}") from None

    def find(self, level: Level, key: str) -> Iterator[Entry]:
        for folder in self._folders(level, f"{key}*"):
            with suppress(InputError, OSError):
                document = read_json(folder / MANIFEST)
                require_format(document, FORMAT, VERSION, folder)
                files = parse_record(dict[str, FileRecord], document.get("files"), folder)
                yield Entry(folder, files, parse_record(dict[str, Any], document.get("notes"), folder))

    def put(self, level: Level, key: str, fill: Callable[[Path], object], notes: Mapping[str, Any]) -> None:
        """Store the folder that `fill` makes, in place of any entry of this key."""
        with suppress(InputError, OSError):
            shutil.rmtree(self._level_folder(level) / key, ignore_errors=True)
            with staged_folder(self._level_folder(level) / key) as staging:
                fill(staging.folder / _CONTENT)
                files = inventory(staging.folder / _CONTENT)
                if sum(record.bytes for record in files.values()) > self.limit:
                    raise InputError("an entry over the cap would push out all the others, and then itself")
                document = {"format": FORMAT, "format_version": VERSION, "files": files, "notes": notes}
                (staging.folder / MANIFEST).write_bytes(json_bytes(document))
        self._shrink_to(self.limit)

    def info(self) -> CacheInfo:
        counts = {level: len(self._folders(level, "[!.]*")) for level in get_args(Level)}
        return CacheInfo(self.root, counts, sum(size for _, size in self._by_age()), self.limit)

    def clear(self) -> None:
        """Remove vpack's entries, and leave any other file in the folder."""
        self._shrink_to(-1)
        if left := sum(self.info().entries.values()):
            raise InputError(f"{self.root}: {left} entries could not be removed; check the permissions")

    def _level_folder(self, level: Level) -> Path:
        return self.root / f"vpack-{level}"

    def _folders(self, level: Level, pattern: str) -> list[Path]:
        with suppress(OSError):
            return sorted(self._level_folder(level).glob(pattern))
        return []

    def _by_age(self) -> list[tuple[Path, int]]:
        found = []
        for folder in (folder for level in get_args(Level) for folder in self._folders(level, "*")):
            with suppress(OSError):
                size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
                found.append((folder.stat().st_mtime, folder, size))
        return [(folder, size) for _, folder, size in sorted(found)]

    def _shrink_to(self, limit: int) -> None:
        folders = self._by_age()
        total = sum(size for _, size in folders)
        for folder, size in folders:
            # A staging folder is locked while it is written; an unlocked one was left by a killed run.
            with suppress(OSError):
                is_leftover = (
                    folder.name.startswith(".") and folder.stat().st_mtime < time.time() - _STAGING_GRACE_SECONDS
                )
                if total > limit or is_leftover:
                    with locked(folder, wait=False):
                        shutil.rmtree(folder)
                    total -= size


def cache_info() -> CacheInfo:
    """Return the cache's folder, entry counts and size."""
    return Cache.from_environment().info()


def clear_cache() -> CacheInfo:
    """Empty the cache, and return its state from before."""
    cache = Cache.from_environment()
    before = cache.info()
    cache.clear()
    return before


def building_libraries(backend: Backend) -> tuple[str, ...]:
    """List the distributions whose versions decide a release's bytes."""
    return ("vpack-coreml", *backend.libraries, "safetensors", "sentencepiece", "tokenizers")


def versions(distributions: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in distributions:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def code_hash(module: str) -> str:
    """Hash every file of a module's top-level package, or a one-file module and the files beside it."""
    if folders := package_folders(module):
        return sha256_json([linked_inventory(folder) for folder in folders])
    if (spec := _top_level(module)) is None:  # the import will report the error
        return ""
    # `watching` sees the files that Python opens, but not those that native code opens, so hash the neighbours.
    folder, beside = Path(spec.origin or "").parent, {}
    for name in names_in(folder):
        with suppress(OSError):
            if (path := folder / name).is_file():
                beside[name] = hash_file(path) if path.stat().st_size <= _MAX_HASHED_BYTES else stamp(path)
    return sha256_json(beside)


@cache
def own_code() -> tuple[str, Reads]:
    """Hash and stamp vpack's own code. Once is enough, as a process keeps running the code that it imported."""
    return code_hash("vpack"), stamped(path for folder in package_folders("vpack") for path in folder.rglob("*.py"))


def package_folders(module: str) -> list[Path]:
    """List the folders of a module's top-level package. A one-file module has none."""
    spec = _top_level(module)
    return [Path(folder).absolute() for folder in (spec and spec.submodule_search_locations) or ()]


def _top_level(module: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return find_spec(module.partition(".")[0])
    return None
