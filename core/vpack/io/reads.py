"""Track which files a piece of code reads, and whether any has changed since.

Python's audit events report each file that is opened, so no reader has to list its own. A change shows in the
file's stamp even after it is undone, since no program can set a file's ctime back.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeAlias

from vpack.errors import InputError
from vpack.io.hashes import is_ignored_file

Stamp: TypeAlias = tuple[int, int, int, int]

_SYSTEM = ("/dev/fd/", "/proc/", "/sys/")
_CODE = (".py", ".pyc")
_FINDERS = ("_frozen_importlib_external", "_bootstrap_external", "importlib.metadata")
_WRITING = os.O_WRONLY | os.O_CREAT
_watchers: ContextVar[tuple[Reads, ...]] = ContextVar("watchers", default=())


@dataclass
class Reads:
    """Each file and folder as it was when first seen."""

    files: dict[Path, Stamp] = field(default_factory=dict)
    folders: dict[Path, list[str]] = field(default_factory=dict)
    """The names in each folder that was listed or read from: a reader may have looked there for an absent file."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commit that each hub model's name resolved to."""
    conflicts: list[str] = field(default_factory=list)
    """What was seen twice, in different states."""
    written: set[Path] = field(default_factory=set)
    """Files that the code wrote itself, such as temporary ones, which are not inputs."""

    def add_file(self, path: Path) -> None:
        if path in self.written:
            return
        self.add_folder(path.parent)
        if current := stamp(path):
            self.update(Reads(files={path: current}))

    def add_folder(self, folder: Path) -> None:
        if folder not in self.folders:
            self.folders[folder] = names_in(folder)

    def update(self, later: Reads) -> None:
        self.conflicts += later.conflicts
        self.conflicts += (str(path) for path, new in later.files.items() if self.files.setdefault(path, new) != new)
        self.conflicts += (hub for hub, new in later.revisions.items() if self.revisions.setdefault(hub, new) != new)
        for folder, names in later.folders.items():
            self.folders.setdefault(folder, names)

    def outside(self, folder: Path) -> Reads:
        files = {path: seen for path, seen in self.files.items() if not path.is_relative_to(folder)}
        folders = {path: names for path, names in self.folders.items() if not path.is_relative_to(folder)}
        return Reads(files, folders, self.revisions, self.conflicts)

    def changed(self) -> list[str]:
        return self.conflicts + [str(path) for path, seen in self.files.items() if stamp(path) != seen]


def stamp(path: Path) -> Stamp | None:
    """Return a fingerprint that changes when the file is written or replaced, or None if it is no regular file.

    A write that keeps the size can be missed within one tick of the file system's clock.
    """
    with suppress(OSError, ValueError):
        if S_ISREG((status := path.stat()).st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def stamped(paths: Iterable[Path]) -> Reads:
    return Reads({path.absolute(): seen for path in paths if (seen := stamp(path))})


def names_in(folder: Path) -> list[str]:
    """List a folder without its hidden and ignored files. The names of folders end in a slash."""
    with suppress(OSError, ValueError), unwatched(), os.scandir(folder) as entries:
        shown = (entry for entry in entries if entry.name[0] != "." and entry.name != "__pycache__")
        return sorted(entry.name + "/" * os.path.isdir(entry) for entry in shown if not is_ignored_file(entry.name))  # noqa: PTH112
    return []


@contextmanager
def _watched_by(watchers: tuple[Reads, ...]) -> Iterator[None]:
    token = _watchers.set(watchers)
    try:
        yield
    finally:
        _watchers.reset(token)


@contextmanager
def watching() -> Iterator[Reads]:
    """Record what this thread reads through Python, except the code of installed libraries."""
    _install_hook()
    with _watched_by((*_watchers.get(), reads := Reads())):
        yield reads


@contextmanager
def unwatched() -> Iterator[None]:
    with _watched_by(()):
        yield


def report(reads: Reads) -> None:
    """Add reads that raise no audit event to each active `watching` block."""
    for watcher in _watchers.get():
        watcher.update(reads)


@contextmanager
def unchanged(places: Iterable[Path] = ()) -> Iterator[Reads]:
    """Raise if a file read in the block changed meanwhile, since its hash might not match the bytes that were read.

    Files in or beside `places` are stamped beforehand, since native code may read them before Python opens them.
    """
    patterns = [
        (place, ("*", "*/*")) if place.is_dir() else (place.parent, ("*",)) for place in map(Path.absolute, places)
    ]
    with unwatched():
        before = {path: stamp(path) for folder, globs in patterns for each in globs for path in folder.glob(each)}
    with watching() as reads:
        yield reads
    reads.update(Reads(files={path: seen for path in reads.files if (seen := before.get(path))}))
    require_unchanged(reads)


def require_unchanged(reads: Reads) -> None:
    if changed := reads.changed():
        raise InputError(f"{changed[0]}: changed while vpack was reading it; run again once nothing is writing to it")


@cache
def _install_hook() -> None:
    """Install the audit hook once, as it cannot be removed. It does nothing outside `watching`."""
    libraries = (f"{Path(os.__file__).parent}/", f"{Path(__file__).parents[1]}/")

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not _watchers.get() or isinstance(arguments[0], int):
            return
        name = os.fsdecode(arguments[0] or ".")
        is_installed = name.startswith(libraries) or "-packages/" in name
        if name.startswith(_SYSTEM) or (is_installed and (name.endswith(_CODE) or "-info/" in name)):
            return
        # Skip reads made for imports and stack traces, which depend on what ran before.
        caller = str((sys._getframe().f_back or sys._getframe()).f_globals.get("__name__"))
        if caller in ("tokenize", "zipimport") or (event != "open" and (is_installed or caller.endswith(_FINDERS))):
            return
        with suppress(OSError):  # the working directory may be gone
            for reads in _watchers.get():
                if event != "open":
                    reads.add_folder(Path(name).absolute())
                elif arguments[2] & _WRITING:
                    reads.written.add(Path(name).absolute())
                else:
                    reads.add_file(_source_of(Path(name).absolute()))

    sys.addaudithook(hook)


def _source_of(path: Path) -> Path:
    """Map a .pyc, which Python opens in place of the source, to its .py file."""
    return path.parents[1] / f"{path.name.partition('.')[0]}.py" if path.parent.name == "__pycache__" else path
