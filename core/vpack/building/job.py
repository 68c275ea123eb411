"""One build's settings and early checks, and its outcome: a release, or the report of a failed gate."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vpack.backends.protocol import Backend
from vpack.building.cache import Cache
from vpack.config.settings import Settings
from vpack.errors import CheckError, InputError
from vpack.io.folders import FAILED_SUFFIX, MANIFEST, REPORTS
from vpack.messages import Progress
from vpack.plugins.language import Language, language_for
from vpack.release.manifest import Manifest
from vpack.release.report import REPORT, Check, Gate, Report
from vpack.types import FixtureTexts


@dataclass(frozen=True)
class Built:
    output: Path
    manifest: Manifest
    report: Report
    up_to_date: bool = False
    """Whether this release was already at the output, so that nothing was written."""


class BuildJob:
    """One build, which has passed the checks that need no model. `texts` are those of a release of the same model."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        language: Language | None = None,
        texts: FixtureTexts | None = None,
    ) -> None:
        self.settings, self.progress, self.backend = settings, progress, settings.parsed_backend
        self.language, self.texts = language or language_for(settings.lang, settings.source is not None), texts
        require_inputs(settings)
        self.backend.require_platform()
        if settings.require_compiled:
            require_compiler_and_core_ml(self.backend)
        self.cache = None if settings.no_cache else Cache.from_environment()
        self.will_compile = settings.require_compiled or (not settings.no_compile and bool(find_compiler(self.backend)))


def require_inputs(settings: Settings) -> None:
    for key, path in settings.inputs.items():
        if not path.exists():
            remedy = "write paths with '/'" if "\\" in str(path) else f"check the path given as the {key}"
            if key == "source" and path.name.lower() == "starter":
                remedy = "for the starter model, give no source"
            elif key == "source" and len(path.parts) == 2 and not path.parent.exists():
                remedy += f", or write hf:{path} for a Hugging Face model"
            raise InputError(f"{path}: no such file or folder; {remedy}")
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: not a regular file or a folder; save the {key} to a file first")


def find_compiler(backend: Backend) -> str | None:
    return backend.compiler.find() if backend.compiler else None


def require_compiler_and_core_ml(backend: Backend) -> None:
    tools = {"Core ML": "native" in backend.runtimes(), "Xcode": find_compiler(backend)}
    if lacking := [name for name, found in tools.items() if not found]:
        raise InputError(
            f"--require-compiled needs Core ML and Xcode, and this machine has no {' or '.join(lacking)} that vpack "
            "can use; leave it out here, and give it to `vpack compile` on macOS 15 or later with Xcode 16 or later"
        )


class GateFailedError(CheckError):
    """A failed gate, with the report that `publish` writes beside the output."""

    def __init__(self, gate: Gate, so_far: Report) -> None:
        first, *others = gate.failures or [Check("any", error="the gate made no check")]
        more = f" ({len(others)} more of its checks failed)" if others else ""
        super().__init__(f"the {gate.name} gate failed in {first}{more}")
        self.so_far = so_far


def write_failure_report(cause: str, outcome: str, report: Report, output: Path) -> CheckError:
    """Write the reports, and return the error to raise. A full disk must not hide the failure itself."""
    message = f"{cause}. {outcome}"
    with suppress(OSError):
        remove_failure(output)
        (folder := _failure_folder(output)).mkdir(parents=True, exist_ok=True)
        if not any((folder / name).exists() for name in (MANIFEST, *REPORTS)):
            report.write(folder)
            return CheckError(f"{message}; see {folder / 'report.html'}", folder / REPORT, cause)
    return CheckError(message, cause=cause)


def remove_failure(output: Path) -> None:
    """Delete the reports of an earlier failed build, which would mislead."""
    with suppress(OSError, InputError):
        if not Report.read(folder := _failure_folder(output)).passed:
            for name in REPORTS:
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()


def _failure_folder(output: Path) -> Path:
    whole = output if output.name not in ("", "..") else output.resolve()
    return whole.with_name(whole.name + FAILED_SUFFIX)
