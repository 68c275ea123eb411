"""A saved .mlpackage, read and checked."""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError

from vpack.backends.coreml.compat import Message, Model_pb2
from vpack.backends.coreml.description import Interface, read_interface
from vpack.backends.coreml.mil import Block, Reader
from vpack.backends.coreml.weight_file import WeightFile
from vpack.errors import PackageError
from vpack.io.hashes import is_safe_path
from vpack.io.text import is_lfs_pointer
from vpack.types import Array, Signature

MAX_WEIGHT_FILES = 64
MAX_MANIFEST_BYTES = 1_000_000
MAX_MODEL_BYTES = 64_000_000
DATE_KEY = "com.github.apple.coremltools.conversion_date"
"""Where coremltools puts the date, in the metadata."""
_MODEL_FOLDER = "@model_path/"


class UnusableError(PackageError):
    """An error that names its own remedy, since copying or building the package again would not help."""


class Package:
    """An ML Program package. Opening it checks its whole structure, and reads none of its weights."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self.weight_files: dict[str, WeightFile] = {}
        with self._errors_with_path():
            model = find_model(self.path)
            data = read_file(self.path, model, MAX_MODEL_BYTES)
            self.model_bytes = len(data)
            self.spec: Message = _parse(model, data)
            self._reader = Reader(_WeightFiles(self.path, posixpath.dirname(model), self.weight_files).open)
            description, program = self.spec.description, self.spec.mlProgram
            self.functions: Mapping[str, Block] = {
                name: self._reader.function(program.functions[name]) for name in sorted(program.functions)
            }
            described = {function.name: function for function in description.functions}
            self.default_function: str = description.defaultFunctionName if described else "main"
            described = described or {"main": description}
            if missing := sorted(described.keys() - self.functions.keys()):
                raise PackageError(f"the program has no function {missing[0]!r}")
            if self.default_function not in described:
                raise PackageError(f"the default function {self.default_function!r} is not described")
            self.interfaces: Mapping[str, Interface] = {
                name: read_interface(message, self.functions[name]) for name, message in described.items()
            }
        self.signatures: Mapping[str, Signature] = {name: each.signature for name, each in self.interfaces.items()}
        self.metadata: Mapping[str, str] = dict(sorted(description.metadata.userDefined.items()))

    def value(self, message: Message) -> Array:
        """Read a MIL Value as a read-only array. A blob of whole bytes is memory-mapped, not copied."""
        with self._errors_with_path():
            return self._reader.constant(message).array()

    @contextmanager
    def _errors_with_path(self) -> Iterator[None]:
        try:
            yield
        except UnusableError as error:
            raise PackageError(f"{self.path}: {error}") from None
        except PackageError as error:
            raise PackageError(f"{self.path}: {error}; copy or build the package again") from None
        except OSError as error:
            raise PackageError(f"{self.path}: cannot read {error.filename}: {error.strerror}") from error


class _WeightFiles:
    """Opens each weight file once. It is separate from `Package`, so that no reference cycle keeps the files mapped."""

    def __init__(self, package: Path, folder: str, opened: dict[str, WeightFile]) -> None:
        self._package, self._folder, self._opened = package, folder, opened

    def open(self, name: str) -> WeightFile:
        if name not in self._opened:
            if not name.startswith(_MODEL_FOLDER):
                raise PackageError(f"the weight file {name!r} is not under {_MODEL_FOLDER}")
            if not is_safe_path(relative := name.removeprefix(_MODEL_FOLDER)):
                raise PackageError(f"the weight file {name!r} is not a plain path inside the package")
            if len(self._opened) == MAX_WEIGHT_FILES:
                raise PackageError(f"there are more than {MAX_WEIGHT_FILES} weight files")
            path = f"{self._folder}/{relative}"
            self._opened[name] = WeightFile(_locate(self._package, path), path)
        return self._opened[name]


def find_model(package: Path) -> str:
    """Return the path, within the package, of the root model that Manifest.json names."""
    if not package.exists():
        raise UnusableError("no such package; give the path of a .mlpackage folder")
    if not package.is_dir():
        raise UnusableError("this is a file; give the path of a .mlpackage folder")
    if not os.path.lexists(package / "Manifest.json"):
        if package.suffix.lower() == ".mlmodelc" or (package / "coremldata.bin").exists():
            raise UnusableError("this is a compiled model; give the .mlpackage that it was compiled from")
        raise UnusableError("there is no Manifest.json; give the path of a .mlpackage folder")
    try:
        manifest = json.loads(read_file(package, "Manifest.json", MAX_MANIFEST_BYTES))
    except (ValueError, RecursionError) as error:
        raise PackageError(f"Manifest.json is not JSON ({error})") from None
    try:
        return "Data/" + str(manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"])
    except (KeyError, IndexError, TypeError):
        raise PackageError("Manifest.json names no root model") from None


def read_file(package: Path, name: str, limit: int) -> bytes:
    path = _locate(package, name)
    if (size := path.stat().st_size) > limit:
        raise UnusableError(f"{name} has {size:,} bytes; vpack reads at most {limit:,}")
    return path.read_bytes()


def _parse(name: str, data: bytes) -> Message:
    try:
        spec = Model_pb2.Model.FromString(data)
    except DecodeError:
        raise PackageError(f"{name} is cut short, or is not a Core ML model") from None
    kind = spec.WhichOneof("Type")
    if kind is None:
        raise PackageError(f"{name} holds no model")
    if kind != "mlProgram":
        raise UnusableError(f'this is a {kind}, not an ML Program; convert with convert_to="mlprogram"')
    return spec


def _locate(package: Path, name: str) -> Path:
    if not name.isprintable():
        raise PackageError(f"{name!r} is not a file name")
    path = Path(os.path.realpath(package / name))
    if not path.is_relative_to(os.path.realpath(package)):
        raise UnusableError(f"{name!r} leads outside the package; use a copy that has real files, not links")
    if not path.is_file():
        raise PackageError(f"the file {name!r} is missing")
    if is_lfs_pointer(path):
        raise UnusableError(f"{name} is a Git LFS pointer; fetch the file with `git lfs pull`")
    return path
