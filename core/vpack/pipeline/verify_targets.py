"""Verify every release in a config's output folder."""

from pathlib import Path

from vpack.errors import CheckError, InputError, VpackError
from vpack.files.folders import FAILED_SUFFIX, MANIFEST, RELEASE_FORMAT, REPORTS, format_of
from vpack.pipeline.verify import Verification, verify
from vpack.release.probes import PROBES


def verify_targets(folder: Path | str, runtime: str | None = None) -> dict[str, Verification | VpackError]:
    """Verify each release in a folder, and give the results by folder name.

    A release that cannot be opened gives its error, and a failed build's `NAME.failed` a `CheckError`.
    """
    if not (targets := target_folders(Path(folder))):
        raise InputError(f"{folder}: holds no release; give the folder that `vpack build --config` wrote")
    return {target.name: _verify(target, runtime) for target in targets}


def target_folders(folder: Path) -> list[Path]:
    """List the releases and failed builds in a folder that is no release itself. A damaged release counts."""
    if not folder.is_dir() or format_of(folder) == RELEASE_FORMAT:
        return []
    marks = (*REPORTS, PROBES)
    return [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".")
        and (format_of(path) == RELEASE_FORMAT or any((path / mark).exists() for mark in marks))
    ]


def _verify(folder: Path, runtime: str | None) -> Verification | VpackError:
    if folder.suffix == FAILED_SUFFIX and not (folder / MANIFEST).exists():
        report, page = (folder / name for name in REPORTS)
        return CheckError(f"the last build of {folder.stem} failed a gate; see {page}, and build it again", report)
    try:
        return verify(folder, runtime)
    except VpackError as error:
        return error
