"""Notice an input that is written while vpack reads it, as its hash would then be of other bytes than were used."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from vpack.errors import InputError

Stamps: TypeAlias = Mapping[Path, tuple[int, ...] | None]


def stamps_of(paths: Iterable[Path]) -> Stamps:
    return {path.absolute(): _stamp(path) for path in paths}


def stamps_near(places: Iterable[Path]) -> Stamps:
    """Stamp what a reader may open when it is given these: the files beside a file, or two levels of a folder."""
    near = ((*place.glob("*"), *place.glob("*/*")) if place.is_dir() else place.parent.glob("*") for place in places)
    return stamps_of(path for paths in near for path in paths)


def require_unchanged(before: Stamps, read: Iterable[Path] | None = None) -> None:
    """Raise if a stamped file has changed. `read` narrows that to the files that were used."""
    for path in before if read is None else before.keys() & {Path(path).absolute() for path in read}:
        if _stamp(path) != before[path]:
            raise InputError(f"{path}: changed while vpack was reading it; run again once nothing is writing to it")


def _stamp(path: Path) -> tuple[int, ...] | None:
    """A change shows even after it is undone, since no program can set a file's ctime back."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None
