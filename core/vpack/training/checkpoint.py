"""The state of an unfinished run, in a folder beside its output."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.io.folders import locked, remove_empty
from vpack.io.records import require_format
from vpack.sources.weights import read_torch

FORMAT, VERSION = "vpack_checkpoint", 1
_HASHED = ("--text", "--from")
_SUFFIX, _FILE, _NEXT = ".training", "checkpoint.pt", "checkpoint.next"


def has_checkpoint(output: Path) -> bool:
    return (_folder_for(output) / _FILE).exists()


def _folder_for(output: Path) -> Path:
    return Path(os.path.realpath(output) + _SUFFIX)


@contextmanager
def working_folder(output: Path) -> Iterator[Path]:
    """Make and lock the folder. It is removed at the end, unless it holds a checkpoint."""
    if (folder := _folder_for(output)).is_file():
        raise InputError(f"{folder}: is a file, where the run would be saved; move it, or choose another --output")
    try:
        with ExitStack() as stack:
            made = [path for path in (folder, *folder.parents) if path == folder or not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # a file system may have no locks
                try:
                    stack.enter_context(locked(folder, wait=False))
                except BlockingIOError:
                    raise InputError(
                        f"{output}: another run is training it; wait, or choose another --output"
                    ) from None
            stack.callback(remove_empty, made)
            yield folder
    except OSError as error:
        raise InputError(
            f"{folder}: not written: {error.strerror or error}. Training keeps a copy of the text and its checkpoint "
            "there; free some space or check the permissions, and run again"
        ) from error


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    settings: Mapping[str, object]
    """All that decides the run's result, each under the name by which the user knows it."""

    def read(self) -> dict[str, Any]:
        """Give what a run with these settings saved, or nothing. No flag gives up another run's work."""
        if not (path := self.folder / _FILE).exists():
            return {}
        afresh = f"delete {self.folder} to start again"
        try:
            saved = read_torch(path)
        except InputError:
            raise InputError(f"{path}: the saved run is damaged; {afresh}") from None
        require_format(saved, FORMAT, VERSION, path)
        changed = {name: old for name, old in saved["settings"].items() if self.settings.get(name) != old}
        if changed:
            others = " and ".join(
                f"no {name}" if old is None else f"another {name}" if name in _HASHED else f"{name} {old}"
                for name, old in changed.items()
            )
            raise InputError(f"{self.folder}: an unfinished run that had {others}; repeat its command, or {afresh}")
        return saved

    def write(self, **state: object) -> None:
        """Replace the checkpoint at once, so that a kill leaves the earlier one."""
        import torch

        # Through memory, as torch hides the cause of a failed write.
        head = {"format": FORMAT, "format_version": VERSION, "settings": dict(self.settings)}
        torch.save(head | state, content := io.BytesIO())
        try:
            with (self.folder / _NEXT).open("wb") as file:
                file.write(content.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            (self.folder / _NEXT).replace(self.folder / _FILE)
        finally:
            (self.folder / _NEXT).unlink(missing_ok=True)

    def remove(self) -> None:
        for name in (_FILE, _NEXT):
            (self.folder / name).unlink(missing_ok=True)
