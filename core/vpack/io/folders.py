"""Write folders atomically.

Work goes into a hidden staging folder beside the destination, and is moved into place with one rename. The staging
folder is locked while its process lives, so the next run can tell what a killed one left behind.
"""

import ctypes
import errno
import fcntl
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.io.hashes import is_os_metadata, walk_files
from vpack.io.text import read_json

MANIFEST, PROBES = "manifest.json", "probes.json"
LEXICON_TABLE, LEXICON_LICENCE = "lexicon.table", "lexicon-licence.txt"
REPORTS = ("report.json", "report.html")
FAILED_SUFFIX = ".failed"
"""Added to an output's name, for the folder with the reports of a failed gate."""
RELEASE_FORMAT = "vpack_release"
"""The only kind of folder that has reports."""
SWIFT_FORMAT = "vpack_swift_package"
# What may be in a folder besides the files that its manifest lists. Swift's tools make these two folders.
_UNLISTED = {RELEASE_FORMAT: REPORTS, SWIFT_FORMAT: (".build", ".swiftpm")}
_FORMAT_PREFIX = "vpack_"
# How network and shared file systems say that they cannot lock or flush a folder.
_UNSUPPORTED = (errno.EBADF, errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


class OutputExistsError(InputError):
    """The destination is a folder that vpack wrote, in the format being written; only `force` replaces it."""


@dataclass(frozen=True)
class Staging:
    """`folder` becomes the destination; `scratch` is on the same disk and is thrown away."""

    folder: Path
    scratch: Path


@contextmanager
def staged_folder(
    destination: Path, force: bool = False, keep: Iterable[Path] = (), kind: str | None = None
) -> Iterator[Staging]:
    """Yield a staging folder, and publish it as `destination` if the block ends without an error."""
    keep = tuple(keep)
    target = _real(destination)
    _check_place(destination, target, ())
    new_parents = [parent for parent in target.parents if not parent.exists()]
    try:
        with ExitStack() as stack:
            stack.callback(remove_empty, new_parents)
            target.parent.mkdir(parents=True, exist_ok=True)
            with locked(target.parent):
                _remove_stale_staging(target)
                check_destination(destination, force, keep, kind)
                root = Path(tempfile.mkdtemp(prefix=_staging_prefix(target), dir=target.parent))
                stack.enter_context(locked(root))
                stack.callback(_remove_staging, root, target)
            staging = Staging(root / "new", root / "scratch")
            staging.folder.mkdir()
            staging.scratch.mkdir()
            yield staging
            _fsync_tree(staging.folder)
            with locked(target.parent):
                check_destination(destination, force, keep, kind)  # another run may have published meanwhile
                _move_into_place(staging.folder, target)
    except OSError as error:
        raise InputError(
            f"{destination}: not written: {error.strerror or error}"
            f"{f' ({error.filename})' if error.filename else ''}; nothing was changed. "
            "Free some space or check the permissions, and run again"
        ) from error


def format_of(folder: Path) -> object:
    return _hashed_manifest(folder).get("format")


def check_destination(destination: Path, force: bool, keep: Iterable[Path] = (), kind: str | None = None) -> None:
    """Refuse a destination where writing would lose something.

    `keep` lists the inputs of this run. `kind` is the format being written; a folder of another is never replaced.
    """
    target, inputs = _real(destination), {_real(path): path for path in keep}
    _check_place(destination, target, inputs)
    if not target.exists() or next(walk_files(target, is_os_metadata), None) is None:
        return
    for real, path in inputs.items():
        if real.is_relative_to(target):
            raise InputError(f"{destination}: holds the input {path}, so it is never replaced; choose another --output")
    manifest = _hashed_manifest(target)
    if not (found := str(manifest.get("format"))).startswith(_FORMAT_PREFIX):
        raise InputError(
            f"{destination}: already exists, and vpack did not write it, so even --force leaves it alone; "
            f"choose another --output, such as {destination / 'new'}"
        )
    if kind not in (None, found):
        actual, wanted = (str(name).removeprefix(_FORMAT_PREFIX).replace("_", " ") for name in (found, kind))
        raise InputError(
            f"{destination}: holds a vpack {actual}, and even --force does not replace that with a vpack {wanted}; "
            "choose another --output or remove it yourself"
        )
    if not force:
        raise OutputExistsError(
            f"{destination}: already exists; pass --force (force=True) to replace it, or choose another --output"
        )
    unlisted = (MANIFEST, *_UNLISTED.get(found, ()))
    for name in walk_files(target, is_os_metadata):
        if name not in manifest["files"] and name.partition("/")[0] not in unlisted:
            raise InputError(
                f"{destination}: holds {name}, which vpack did not write, and would delete with the folder; "
                "move it away first"
            )


def _check_place(destination: Path, target: Path, inputs: Collection[Path]) -> None:
    """Refuse a place that a folder cannot be renamed to, or that is inside a folder with a hashed manifest."""
    for path in (target, *target.parents):
        if path.exists() and not path.is_dir():
            raise InputError(f"{destination if path == target else path}: is a file; choose a folder with --output")
    if _real(Path()).is_relative_to(target):
        raise InputError(
            f"{destination}: is or holds the working directory, and an output is replaced as a whole; "
            "run vpack from outside it"
        )
    if target.is_mount():
        raise InputError(f"{destination}: is a mount point, which cannot be replaced whole; name a folder inside it")
    for parent in target.parents:
        if (manifest := _hashed_manifest(parent)) and (
            parent in inputs or str(manifest.get("format")).startswith(_FORMAT_PREFIX)
        ):
            raise InputError(
                f"{destination}: lies inside {parent}, which would then fail the check against its {MANIFEST}; "
                "choose an --output outside it"
            )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _hashed_manifest(folder: Path) -> dict[str, Any]:
    with suppress(InputError, OSError):
        if isinstance((manifest := read_json(folder / MANIFEST)).get("files"), dict):
            return manifest
    return {}


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Lock a folder against other vpack runs. The OS releases the lock if this process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            # Without locks the renames are still safe, but an abandoned staging folder cannot be detected.
            if not wait or error.errno not in _UNSUPPORTED:
                raise
        yield
    finally:
        os.close(descriptor)


def _staging_prefix(target: Path) -> str:
    return f".{target.name}.vpack-stage-"


def _remove_stale_staging(target: Path) -> None:
    for root in target.parent.glob(glob.escape(_staging_prefix(target)) + "*"):
        with suppress(OSError), locked(root, wait=False):
            _remove_staging(root, target)


def _remove_staging(root: Path, target: Path) -> None:
    if (root / "old").exists() and (root / "new").exists() and not target.exists():  # stopped between two renames
        (root / "old").rename(target)
    shutil.rmtree(root, ignore_errors=True)


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _fsync_tree(folder: Path) -> None:
    """Flush the files before the rename; a full disk may only show here."""
    for path in [folder, *folder.rglob("*")]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


def _move_into_place(new: Path, target: Path) -> None:
    if target.exists():
        if _exchange(new, target):
            return
        target.rename(new.with_name("old"))
    new.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically. Return False if the OS or the file system cannot."""
    libc = ctypes.CDLL(None)
    swap, cwd = 2, -100  # RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS; AT_FDCWD
    if sys.platform == "darwin":
        return bool(libc.renamex_np(bytes(first), bytes(second), swap) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(cwd, bytes(first), cwd, bytes(second), swap) == 0
