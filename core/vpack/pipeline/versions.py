"""The versions and code that a result depends on, found without importing any of it."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from vpack.files.hashes import hash_file, linked_inventory, sha256_json
from vpack.files.reads import Reads, names_in, stamp, stamped

DISTRIBUTION = "vpack-coreml"
CONVERTING = ("coremltools", "numpy", "protobuf", "torch")
BUILDING = (DISTRIBUTION, *CONVERTING, "safetensors", "sentencepiece", "tokenizers")
OPTIONAL = ("transformers",)
_MAX_HASHED_BYTES = 10_000_000  # a larger neighbour is likely a checkpoint, and would slow every rebuild


def versions(distributions: Iterable[str]) -> dict[str, str]:
    """Those that are installed."""
    found = {}
    for name in distributions:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def code_hash(module: str) -> str:
    """Hash every file of the top-level package that holds a module, or a one-file module with the files beside it."""
    if folders := package_folders(module):
        return sha256_json([linked_inventory(folder) for folder in folders])
    if (spec := _top_level(module)) is None:  # loading it will say why
        return ""
    # Data that Python opens is watched wherever it lies. This is for the data that native code opens.
    folder, beside = Path(spec.origin or "").parent, {}
    for name in names_in(folder):
        with suppress(OSError):
            if (path := folder / name).is_file():
                beside[name] = hash_file(path) if path.stat().st_size <= _MAX_HASHED_BYTES else stamp(path)
    return sha256_json(beside)


@cache
def own_code() -> tuple[str, Reads]:
    """vpack's own hash and files. It is hashed once, as a process goes on running the code that it has imported."""
    return code_hash("vpack"), stamped(path for folder in package_folders("vpack") for path in folder.rglob("*.py"))


def package_folders(module: str) -> list[Path]:
    """The folders of the top-level package that holds a module. A module that is one file has none."""
    spec = _top_level(module)
    return [Path(folder).absolute() for folder in (spec and spec.submodule_search_locations) or ()]


def _top_level(module: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return find_spec(module.partition(".")[0])
    return None
