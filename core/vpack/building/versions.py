"""The versions of what decides a release's bytes. They are found without importing the libraries."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from vpack.backends.protocol import Backend
from vpack.io.hashes import hash_file, sha256_json


def building_libraries(backend: Backend) -> tuple[str, ...]:
    return ("vpack-coreml", *backend.libraries, "safetensors", "sentencepiece", "tokenizers")


def versions(distributions: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in distributions:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


@cache
def own_code_hash() -> str:
    """Hash vpack's source, which a checkout changes without a new version."""
    return sha256_json([hash_file(path) for path in sorted(Path(__file__).parents[1].rglob("*.py")) if path.is_file()])
