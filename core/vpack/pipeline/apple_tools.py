"""The part of a build that depends on the machine: compiling with Xcode, and the gate on Core ML."""

from collections.abc import Callable

from vpack.config.settings import Settings
from vpack.contracts.progress import Progress
from vpack.coreml.compile import find_compiler, require_xcrun
from vpack.files.folders import Stage
from vpack.plugins.language import Language


def require_apple_tools(settings: Settings) -> None:
    """Refuse, before any work, a build that demands what this machine lacks."""
    if settings.require_compiled:
        require_xcrun()


def finish_with_apple_tools(
    stage: Stage, language: Callable[[], Language], settings: Settings, progress: Progress
) -> None:
    """Compile a staged release that has passed the portable gates, where Xcode is at hand."""
    if not settings.no_compile and find_compiler():
        from vpack.pipeline.compile_stage import compile_stage

        compile_stage(stage, language(), settings.destination, progress)
