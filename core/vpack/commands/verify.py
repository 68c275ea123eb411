"""`verify`: check a release from its folder alone, or every release in a config's output folder."""

from dataclasses import dataclass
from pathlib import Path

from vpack.errors import CheckError, InputError, VpackError
from vpack.gates import GATES, run_gates
from vpack.io.folders import FAILED_SUFFIX, MANIFEST, PROBES, RELEASE_FORMAT, REPORTS, format_of
from vpack.release.folder import Release
from vpack.release.manifest import refused_models
from vpack.release.report import Gate


@dataclass(frozen=True)
class Verification:
    runtime: str
    gates: tuple[Gate, ...]
    not_run: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def verify(folder: Path | str, runtime: str | None = None) -> Verification:
    """Check a release. A failed check gives `passed` False; a folder that is not a release raises `InputError`."""
    release = Release.open(folder, runtime)
    gates = run_gates(release)  # stops at a failure, so a file with the wrong hash is never run
    waiting = [spec.name for spec in GATES if spec.judges is Release][len(gates) :]
    not_run = dict.fromkeys(waiting, "an earlier check failed")
    return Verification(release.runtime, gates, not_run | refused_models(release.manifest))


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
