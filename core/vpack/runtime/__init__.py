"""Run a saved Core ML package: with NumPy on any machine, or with Core ML on a Mac."""

from pathlib import Path

from vpack.backends import backend_for
from vpack.backends.coreml import CoreML
from vpack.backends.coreml.interpreter import PortableProgram
from vpack.backends.coreml.package import Package
from vpack.backends.protocol import Function, Program, Usage, WeightPool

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
    return CoreML().runtimes()


def default_runtime() -> str:
    """Return "native" where there is Core ML, else "portable"."""
    return available_runtimes()[-1]


def open_package(path: Path, runtime: str | None = None, *, pool: WeightPool | None = None) -> Program:
    """Open a .mlpackage or .aimodel with the named runtime, or its default. Only the portable one uses `pool`."""
    backend = backend_for(path)
    return backend.open(path, backend.runtimes()[-1] if runtime is None else runtime, pool)


def open_portable(path: Path, *, pool: WeightPool | None = None) -> PortableProgram:
    """Open a .mlpackage with the portable runtime, which can also give its weights back."""
    return PortableProgram(Package(path), pool)


def open_compiled(mlmodelc: Path, package: Path) -> Program:
    """Open a compiled model with Core ML. Its signatures come from the package that it was compiled from."""
    return CoreML().open(package, "native", compiled=mlmodelc)
