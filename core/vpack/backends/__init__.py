"""The back ends: one folder for each package format, behind the `Backend` protocol."""

from pathlib import Path

from vpack.backends.coreml import CoreML
from vpack.backends.protocol import Backend

DEFAULT_BACKEND: Backend = CoreML()
BACKENDS = (DEFAULT_BACKEND,)
MODEL_SUFFIXES = tuple(suffix for each in BACKENDS for suffix in (each.package_suffix, each.compiled_suffix))


def backend_for(path: str | Path) -> Backend:
    """Choose the back end by a package's suffix. Any other path goes to the default one, which reports the error."""
    return next((each for each in BACKENDS if Path(path).suffix == each.package_suffix), DEFAULT_BACKEND)
