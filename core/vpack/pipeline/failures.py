"""The reports of a failed gate, kept beside the output that was not written."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vpack import host
from vpack.errors import CheckError, InputError
from vpack.files.folders import FAILED_SUFFIX, MANIFEST, REPORTS
from vpack.release.native_record import NATIVE_GATE
from vpack.release.report import REPORT, Report


def kept_failure(cause: str, outcome: str, report: Report, output: Path) -> CheckError:
    """Write the reports, and give the error to raise. Having no room for them must not hide the failure itself."""
    message = f"{cause}. {outcome}"
    if NATIVE_GATE in report.not_run and host.has_core_ml():  # it was planned as for a machine without Core ML
        report = replace(report, not_run={**report.not_run, NATIVE_GATE: "an earlier gate failed"})
    with suppress(OSError):
        remove_failure(output)
        (folder := _failure_folder(output)).mkdir(exist_ok=True)
        if not any((folder / name).exists() for name in (MANIFEST, *REPORTS)):
            report.write(folder)
            return CheckError(f"{message}; see {folder / 'report.html'}", folder / REPORT, cause)
    return CheckError(message, cause=cause)


def remove_failure(output: Path) -> None:
    """An earlier failure's reports would now mislead."""
    with suppress(OSError, InputError):
        if not Report.read(folder := _failure_folder(output)).passed:
            for name in REPORTS:
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def _failure_folder(output: Path) -> Path:
    whole = output if output.name not in ("", "..") else output.resolve()
    return whole.with_name(whole.name + FAILED_SUFFIX)
