"""Run a saved package: a Core ML one with NumPy on any machine or with Core ML on a Mac, or a Core AI one."""

from pathlib import Path

from vpack.backends import backend_for
from vpack.backends.coreml.interpreter import ops
from vpack.backends.protocol import Program, Usage

__all__ = ["Usage", "open_package", "ops"]


def open_package(path: Path | str, runtime: str | None = None) -> Program:
    """Open a .mlpackage or .aimodel with the named runtime, or its default."""
    backend = backend_for(path)
    return backend.open(Path(path), backend.runtimes()[-1] if runtime is None else runtime)
