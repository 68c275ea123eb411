"""The part of a build that depends on the machine: compiling with Xcode, and the gate on Core ML.

A rebuild from the cache passes through here, so whatever needs NumPy is imported only when it is used.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vpack import host
from vpack.config.settings import Settings
from vpack.contracts.progress import Progress
from vpack.coreml.compile import find_compiler
from vpack.errors import InputError
from vpack.files.folders import Stage
from vpack.plugins.language import Language
from vpack.release.manifest import Manifest
from vpack.release.report import Report


def require_apple_tools(settings: Settings) -> None:
    """Refuse, before any work, a build that needs what this machine lacks."""
    host.require_supported_platform()
    if settings.require_compiled:
        require_xcode_and_core_ml()


def require_xcode_and_core_ml() -> None:
    """Refuse `require_compiled` on a machine that cannot meet it."""
    if lacking := [name for name, found in (("Core ML", host.has_core_ml()), ("Xcode", find_compiler())) if not found]:
        raise InputError(
            f"--require-compiled needs Core ML and Xcode, and this machine has no {' or '.join(lacking)} that vpack "
            "can use; leave it out here, and give it to `vpack compile` on macOS 15 or later with Xcode 16 or later"
        )


def will_compile(settings: Settings) -> bool:
    return settings.require_compiled or (not settings.no_compile and bool(find_compiler()))


def finish_with_apple_tools(
    stage: Stage, language: Callable[[], Language], settings: Settings, progress: Progress
) -> None:
    """Compile a staged release that has passed the portable gates, and gate it on Core ML, as far as is possible."""
    if will_compile(settings):
        from vpack.pipeline.compile_stage import compile_stage

        compile_stage(stage, language(), settings.destination, progress, settings.require_compiled)
    elif host.has_core_ml():
        _gate_packages(stage.folder, settings.destination, progress)


def _gate_packages(root: Path, output: Path, progress: Progress) -> None:
    """Only the report records this gate, so that no hashed file depends on whether the machine has Core ML."""
    from vpack.pipeline.native_gate import pass_native_gate

    started = time.perf_counter()
    report = pass_native_gate(root, Manifest.read(root), Report.read(root), output, progress)
    timings = {**report.timings, "Replaying the probes on Core ML": round(time.perf_counter() - started, 3)}
    replace(report, timings=timings).write(root)
