"""The versions and code that a result depends on, found without importing any of it."""

from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from vpack.files.hashes import hash_file, list_files, sha256_json

DISTRIBUTION = "vpack-coreml"
CONVERTING = ("coremltools", "numpy", "protobuf", "torch")
BUILDING = (DISTRIBUTION, *CONVERTING, "safetensors", "sentencepiece", "tokenizers")
OPTIONAL = ("transformers",)


def versions(distributions: Iterable[str]) -> dict[str, str]:
    """Those that are installed."""
    found = {}
    for name in distributions:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def code_hash(module: str) -> str:
    """One hash for every file, data included, of the top-level package that holds a module."""
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        spec = None
    if spec is None:  # loading it will say why
        return ""
    if spec.submodule_search_locations is None:
        return hash_file(Path(spec.origin or "")).sha256
    return sha256_json(
        [
            (name, hash_file(folder / name))
            for folder in map(Path, spec.submodule_search_locations)
            for name in list_files(folder)
            if "__pycache__" not in name and (folder / name).is_file()
        ]
    )
