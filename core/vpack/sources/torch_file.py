"""Files that `torch.save` wrote, read without running any code from them."""

import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from vpack.contracts.crashes import shortage
from vpack.errors import InputError
from vpack.files.text import require_file
from vpack.parallel import exclusive

_ZIP, _PICKLE = b"PK", b"\x80"


def read_torch(path: Path) -> dict[str, Any]:
    """The dict in a checkpoint. Only tensors and plain values are loaded, never a pickled object."""
    require_file(path)
    with path.open("rb") as file:
        start = file.read(2)
    if start == _ZIP:
        _check_archive(path)
    elif not start.startswith(_PICKLE):
        cause = "not a PyTorch checkpoint" if start else "empty"
        raise InputError(f"{path}: {cause}; give the file that torch.save wrote, or a bundle's folder")

    import torch  # seconds that a file refused above need not wait for

    try:
        with exclusive(), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if lack := shortage(error):
            raise lack from error
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(
                f"{path}: holds a pickled {found[1]}, and loading that could run code; "
                "save the checkpoint again with only tensors and plain values"
            ) from None
        raise InputError(f"{path}: truncated, or not a checkpoint of tensors and plain values; copy it again") from None
    if not isinstance(saved, dict):
        raise InputError(f"{path}: holds a {type(saved).__name__}, not a dict; is it the right file?")
    return saved


def _check_archive(path: Path) -> None:
    """Check the CRCs, which torch writes but does not read: a lone checkpoint has no other checksum."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        raise InputError(f"{path}: truncated: the archive's index is missing; copy it again") from None
    with archive:
        for entry in archive.infolist():
            if entry.compress_type != zipfile.ZIP_STORED:
                raise InputError(f"{path}: a compressed archive, not as torch.save writes one; unpack it first")
            try:
                with archive.open(entry) as file:
                    while entry.CRC and file.read(1 << 22):  # torch can be told to leave every CRC at 0
                        pass
            except (zipfile.BadZipFile, EOFError, ValueError, OSError, RuntimeError):
                raise InputError(f"{path}: damaged: {entry.filename} has a wrong checksum; copy it again") from None
