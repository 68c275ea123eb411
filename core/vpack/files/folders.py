"""Folders that appear whole or not at all.

Work is staged in a hidden folder beside the destination and moved into place with one rename. A stage is
locked while its process lives, so the next run can tell what a killed one left behind.
"""

import ctypes
import fcntl
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from vpack.errors import InputError
from vpack.files.hashes import list_files
from vpack.files.text import read_json

MANIFEST = "manifest.json"
REPORTS = ("report.json", "report.html")
_FORMAT_PREFIX = "vpack_"


@dataclass(frozen=True)
class Stage:
    """`folder` becomes the destination; `scratch` is on the same disk and is thrown away."""

    folder: Path
    scratch: Path


def check_destination(destination: Path, force: bool, keep: Iterable[Path] = ()) -> None:
    """Refuse a destination where writing would lose something. `keep` names the inputs of this run."""
    if not destination.exists():
        return
    if not destination.is_dir():
        raise InputError(f"{destination}: is a file; choose a folder with --output")
    if not (present := list_files(destination)) and not (destination / ".git").exists():
        return
    for path in keep:
        if path.resolve().is_relative_to(destination.resolve()):
            raise InputError(f"{destination}: holds the input {path}, so it is never replaced; choose another --output")
    try:
        manifest = read_json(destination / MANIFEST)
    except InputError:
        manifest = {}
    if not str(manifest.get("format")).startswith(_FORMAT_PREFIX) or not isinstance(manifest.get("files"), dict):
        raise InputError(
            f"{destination}: already exists, and vpack did not write it, so even --force leaves it alone; "
            "choose another --output or remove it yourself"
        )
    if not force:
        raise InputError(f"{destination}: already exists; pass --force to replace it, or choose another --output")
    known = {MANIFEST, *REPORTS, *manifest["files"]}
    for name in [*present, *([".git"] if (destination / ".git").exists() else [])]:
        if name not in known:
            raise InputError(
                f"{destination}: holds {name}, which vpack did not write and --force would delete; move it away first"
            )


@contextmanager
def staged_folder(destination: Path, force: bool = False, keep: Iterable[Path] = ()) -> Iterator[Stage]:
    """Yield a stage, and publish its folder as `destination` if the block ends without an error."""
    keep = tuple(keep)
    target = destination.resolve()
    new_parents = [parent for parent in target.parents if not parent.exists()]
    try:
        with ExitStack() as stack:
            stack.callback(_remove_empty, new_parents)
            target.parent.mkdir(parents=True, exist_ok=True)
            with locked(target.parent):
                _sweep(target)
                check_destination(destination, force, keep)
                root = Path(tempfile.mkdtemp(prefix=_stage_prefix(target), dir=target.parent))
                stack.enter_context(locked(root))
                stack.callback(_discard, root, target)
            stage = Stage(root / "new", root / "scratch")
            stage.folder.mkdir()
            stage.scratch.mkdir()
            yield stage
            _flush(stage.folder)
            with locked(target.parent):
                check_destination(destination, force, keep)  # another run may have published meanwhile
                _move_into_place(stage.folder, target)
    except OSError as error:
        raise InputError(
            f"{destination}: not written: {error.strerror or error}"
            f"{f' ({error.filename})' if error.filename else ''}; nothing was changed. "
            "Free some space or check the permissions, and run again"
        ) from error


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Hold a folder against other vpack runs. The system lets go if this process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _stage_prefix(target: Path) -> str:
    return f".{target.name}.vpack-stage-"


def _sweep(target: Path) -> None:
    for root in target.parent.glob(glob.escape(_stage_prefix(target)) + "*"):
        with suppress(BlockingIOError, FileNotFoundError), locked(root, wait=False):
            _discard(root, target)


def _discard(root: Path, target: Path) -> None:
    if (root / "old").exists() and not target.exists():  # stopped between the two renames
        (root / "old").rename(target)
    shutil.rmtree(root, ignore_errors=True)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _flush(folder: Path) -> None:
    """Reach the disk before the rename does; a full disk may only show here."""
    for path in [folder, *folder.rglob("*")]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _move_into_place(new: Path, target: Path) -> None:
    if target.exists():
        if _exchange(new, target):
            return
        target.rename(new.with_name("old"))
    new.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system or the file system cannot."""
    libc = ctypes.CDLL(None)
    swap, here = 2, -100  # RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS; AT_FDCWD
    if sys.platform == "darwin":
        return bool(libc.renamex_np(bytes(first), bytes(second), swap) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(here, bytes(first), here, bytes(second), swap) == 0
