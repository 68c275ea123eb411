"""The cache: folders of files, each checked against its hashes when read, and together held under a size.

A cache that cannot be read or written only costs time, so no error leaves this module while building.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from vpack.config.settings import expand_home, parse_size
from vpack.errors import InputError
from vpack.files.folders import MANIFEST, locked, staged_folder
from vpack.files.hashes import FileRecord, folder_problems, inventory, path_inside
from vpack.files.records import parse_record, require_format
from vpack.files.text import json_bytes, read_json

FORMAT, VERSION = "vpack_cache_entry", 1
DEFAULT_SIZE = "5GB"
_CONTENT = "content"
_STAGE_GRACE_SECONDS = 60

Level = Literal["graphs", "releases"]


@dataclass(frozen=True)
class CacheInfo:
    folder: Path
    entries: Mapping[str, int]
    """How many there are of each level."""
    bytes: int
    limit: int


@dataclass(frozen=True)
class Entry:
    folder: Path
    files: Mapping[str, FileRecord]
    notes: Mapping[str, Any]

    @property
    def content(self) -> Path:
        """Its files as they are, unchecked."""
        return self.folder / _CONTENT

    def copy_to(self, destination: Path) -> bool:
        """Fill an empty folder. The copy is what gets checked, so an eviction meanwhile does no harm."""
        with suppress(OSError, InputError):
            for name in self.files:  # without their modes, which a cache restored by CI may have lost
                (copy := path_inside(destination, name)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.content / name, copy)
            if self.files and not folder_problems(destination, self.files, unlisted=()):
                with suppress(OSError):
                    os.utime(self.folder)  # the least recently used goes first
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
        """VPACK_CACHE_DIR moves it, and VPACK_CACHE_SIZE caps it."""
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        root = os.environ.get("VPACK_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or usual, "vpack")
        try:
            return cls(expand_home(root), parse_size(os.environ.get("VPACK_CACHE_SIZE") or DEFAULT_SIZE))
        except ValueError as error:
            raise InputError(f"VPACK_CACHE_SIZE: {error}") from None

    def find(self, level: Level, key: str) -> Iterator[Entry]:
        """The readable entries whose names start with the key."""
        for folder in self._folders(level, f"{key}*"):
            with suppress(InputError, OSError):
                document = read_json(folder / MANIFEST)
                require_format(document, FORMAT, VERSION, folder)
                files = parse_record(dict[str, FileRecord], document.get("files"), folder)
                yield Entry(folder, files, parse_record(dict[str, Any], document.get("notes"), folder))

    def put(self, level: Level, key: str, fill: Callable[[Path], object], notes: Mapping[str, Any]) -> None:
        """Store the folder that `fill` makes, in place of any entry of this key."""
        with suppress(InputError, OSError):
            shutil.rmtree(self._shelf(level) / key, ignore_errors=True)
            with staged_folder(self._shelf(level) / key) as stage:
                fill(stage.folder / _CONTENT)
                files = inventory(stage.folder / _CONTENT)
                if sum(record.bytes for record in files.values()) > self.limit:
                    raise InputError("an entry over the cap would push out all the others, and then itself")
                document = {"format": FORMAT, "format_version": VERSION, "files": files, "notes": notes}
                (stage.folder / MANIFEST).write_bytes(json_bytes(document))
        self._shrink_to(self.limit)

    def info(self) -> CacheInfo:
        counts = {level: len(self._folders(level, "[!.]*")) for level in get_args(Level)}
        return CacheInfo(self.root, counts, sum(size for _, size in self._by_age()), self.limit)

    def clear(self) -> None:
        """Remove vpack's entries, and nothing else that the folder may hold."""
        self._shrink_to(-1)
        if left := sum(self.info().entries.values()):
            raise InputError(f"{self.root}: {left} entries could not be removed; check the permissions")

    def _shelf(self, level: Level) -> Path:
        return self.root / f"vpack-{level}"

    def _folders(self, level: Level, pattern: str) -> list[Path]:
        with suppress(OSError):
            return sorted(self._shelf(level).glob(pattern))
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
            # A stage is locked while it is written; one that is not was left by a killed run.
            with suppress(OSError):
                is_leftover = (
                    folder.name.startswith(".") and folder.stat().st_mtime < time.time() - _STAGE_GRACE_SECONDS
                )
                if total > limit or is_leftover:
                    with locked(folder, wait=False):
                        shutil.rmtree(folder)
                    total -= size


def cache_info() -> CacheInfo:
    """Where the cache is, and what it holds."""
    return Cache.from_environment().info()


def clear_cache() -> CacheInfo:
    """Empty the cache, and return what it held."""
    cache = Cache.from_environment()
    held = cache.info()
    cache.clear()
    return held
