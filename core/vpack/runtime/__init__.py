"""Run a saved package: with NumPy on any machine, or with Core ML on a Mac."""

from pathlib import Path

from vpack import host
from vpack.errors import InputError, suggest
from vpack.runtime import native
from vpack.runtime.package import Package
from vpack.runtime.portable import PortableProgram
from vpack.runtime.protocol import Function, Program, Usage
from vpack.runtime.weights import WeightPool

__all__ = [
    "Function",
    "Package",
    "PortableProgram",
    "Program",
    "Usage",
    "WeightPool",
    "available_runtimes",
    "default_runtime",
    "open_compiled",
    "open_package",
    "open_portable",
]


def available_runtimes() -> tuple[str, ...]:
    """The runtimes that work on this machine."""
    return ("portable", "native") if host.has_core_ml() else ("portable",)


def default_runtime() -> str:
    """Core ML where there is one, else the portable runtime."""
    return "native" if host.has_core_ml() else "portable"


def open_package(path: Path, runtime: str | None = None, *, pool: WeightPool | None = None) -> Program:
    """Open a .mlpackage with the named runtime, or the default one. Only the portable one uses `pool`."""
    runtime = default_runtime() if runtime is None else runtime
    if runtime == "portable":
        return open_portable(path, pool=pool)
    if runtime == "native":
        return native.NativeProgram(path)
    raise InputError(f"there is no runtime {runtime!r}; {suggest(runtime, ('portable', 'native'))}")


def open_portable(path: Path, *, pool: WeightPool | None = None) -> PortableProgram:
    """Open a .mlpackage with the portable runtime, which can also give its weights back."""
    return PortableProgram(Package(path), pool)


def open_compiled(mlmodelc: Path, package: Path) -> Program:
    """Open a compiled model with Core ML. Its signatures come from the package that it was compiled from."""
    return native.NativeProgram(package, mlmodelc)
