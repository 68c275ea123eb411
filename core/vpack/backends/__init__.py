"""The back ends: one folder for each package format, behind the `Backend` protocol."""

import re
from pathlib import Path

from vpack.backends.coreai import CoreAI
from vpack.backends.coreml import CoreML
from vpack.backends.protocol import Backend
from vpack.errors import InputError, suggest

DEFAULT_BACKEND: Backend = CoreML()
BACKENDS: tuple[Backend, ...] = (DEFAULT_BACKEND, CoreAI())
MODEL_SUFFIXES = (
    *(each.package_suffix for each in BACKENDS),
    *(each.compiler.suffix for each in BACKENDS if each.compiler),
)


def backend_named(name: str) -> Backend:
    """Find a back end by its name or its title, in any letter case."""
    known = {each.name: each for each in BACKENDS}
    if (word := re.sub(r"[\s_-]", "", name).lower()) not in known:
        raise InputError(f"unknown back end {name!r}; {suggest(word, known)}")
    return known[word]


def backend_for(path: str | Path) -> Backend:
    """Choose the back end by a package's suffix. Any other path goes to the default one, which reports the error."""
    return next((each for each in BACKENDS if Path(path).suffix == each.package_suffix), DEFAULT_BACKEND)
