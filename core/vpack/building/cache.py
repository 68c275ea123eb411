"""The cache of converted functions: a folder for each, checked against its hashes when read, with a cap on the total.

Nothing else is cached, since no one can know all that a plugin's answers depend on. A cache that cannot be read or
written only costs time, so its errors never fail a build.
"""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from vpack.backends.protocol import Converted
from vpack.config.settings import expand_home, parse_size
from vpack.errors import InputError
from vpack.io.folders import MANIFEST, locked, staged_folder
from vpack.io.hashes import list_files, sha256_bytes
from vpack.io.text import json_bytes, read_json

FORMAT, VERSION = "vpack_cache_entry", 2
DEFAULT_SIZE = "5GB"
_PROGRAM = "program"
_STAGING_GRACE_SECONDS = 60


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

    @property
    def entries(self) -> Path:
        """A folder of vpack's own, as the root may be one that the user keeps other files in."""
        return self.root / "vpack-graphs"

    def get(self, key: str) -> Converted | None:
        folder = self.entries / key
        with suppress(InputError, OSError):
            contents = {name: (folder / name).read_bytes() for name in list_files(folder) if name != MANIFEST}
            if read_json(folder / MANIFEST) == _manifest(contents) and _PROGRAM in contents:
                with suppress(OSError):
                    os.utime(folder)  # the least recently used entry is the first to go
                return Converted(contents.pop(_PROGRAM), contents)
        return None

    def put(self, key: str, converted: Converted) -> None:
        contents = {_PROGRAM: converted.program, **converted.constants}
        if sum(map(len, contents.values())) > self.limit:  # it would push out all the others, and then itself
            return
        with suppress(InputError, OSError):
            shutil.rmtree(self.entries / key, ignore_errors=True)  # a damaged one
            with staged_folder(self.entries / key) as staging:
                for name, content in (contents | {MANIFEST: json_bytes(_manifest(contents))}).items():
                    (staging.folder / name).write_bytes(content)
        self.shrink_to(self.limit)

    def sizes(self) -> dict[Path, int]:
        """Give the bytes of each entry and staging folder, the least recently used first."""
        found = []
        with suppress(OSError):
            for folder in self.entries.iterdir():
                with suppress(OSError):  # another run may remove it meanwhile
                    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
                    found.append((folder.stat().st_mtime, folder, size))
        return {folder: size for _, folder, size in sorted(found)}

    def shrink_to(self, limit: int) -> None:
        sizes = self.sizes()
        total = sum(sizes.values())
        for folder, size in sizes.items():
            # A staging folder is locked while it is written; an unlocked one was left by a killed run.
            with suppress(OSError):
                is_leftover = is_staging(folder) and folder.stat().st_mtime < time.time() - _STAGING_GRACE_SECONDS
                if total > limit or is_leftover:
                    with locked(folder, wait=False):
                        shutil.rmtree(folder)
                    total -= size


def is_staging(folder: Path) -> bool:
    return folder.name.startswith(".")


def _manifest(contents: dict[str, bytes]) -> dict[str, object]:
    hashes = {name: sha256_bytes(content) for name, content in contents.items()}
    return {"format": FORMAT, "format_version": VERSION, "files": hashes}
