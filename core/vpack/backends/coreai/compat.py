"""The private calls of coreai-core. Recheck these on each upgrade, and the IR's names in mlir.py and lint.py."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeAlias

import numpy as np
from coreai.authoring import AIModelAsset as AIModelAsset
from coreai.authoring import AIProgram, Context
from coreai.runtime import AIModelAssetMetadata, NDArray

# isort: split
# The dialect cannot be imported before coreai.authoring.
from coreai._compiler import ir as ir
from coreai._compiler._mlir_libs._coreaiIR._bindings.mlir import clone_module as clone_module
from coreai._compiler.dialects import coreai as _dialect
from coreai._compiler.passmanager import PassManager

from vpack.io.text import read_json
from vpack.parallel import shared
from vpack.types import Array

Node: TypeAlias = Any
"""One of MLIR's modules, operations, values, types or attributes."""

dialect: Any = _dialect
PROGRAM, HASH, METADATA = "main.mlirb", "main.hash", "metadata.json"
_NATIVE_LINE = re.compile(rb"^(ODIE \[default\]: Loading function |loc\(.*\): error: ).*\n", re.MULTILINE)


@contextmanager
def editing(context: Node | None = None) -> Iterator[None]:
    """Allow making and parsing IR on this thread: in a module's context, or else in a new one."""
    with context or Context()._mlir_context, ir.Location.unknown():
        yield


def module_of(program: AIProgram) -> Node:
    return program._module._mlir_module


def save_module(module: Node, path: Path, metadata: Mapping[str, str]) -> AIModelAsset:
    """Write a module as a .aimodel, with no date, and without the place in the source that each operation carries."""
    PassManager.parse("builtin.module(strip-debuginfo)", module.context).run(module.operation)
    given = AIModelAssetMetadata()
    for key, value in metadata.items():
        given.set_custom(key, value)
    asset = AIProgram._from_mlir_module(module).save_asset(path, given)
    # Apple's writer stamps the date, and gives the keys in another order each time. Its reader needs some date.
    document = read_json(path / METADATA) | {"creationDate": "20010101T000000Z"}
    (path / METADATA).write_text(json.dumps(document, indent=2, sort_keys=True) + "\n")
    return asset


def format_version(path: Path) -> int:
    """Give the major version of a package's format."""
    return int(read_json(path / METADATA)["assetVersion"].partition(".")[0])


def fix_shapes(module: Node, function: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Have Apple's compiler work out every shape for these inputs. It replaces the function with such a copy."""
    AIProgram._from_mlir_module(module).set_static_shape_config(function, {"fixed": dict(shapes)})


def fold_constants(module: Node) -> None:
    with AIProgram._from_mlir_module(module)._module:  # leaving it runs Apple's rewrites
        pass


async def call(function: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Call a loaded function. The runtime never frees a call's future, so the public call leaks every output."""
    arrays = {name: NDArray(each) for name, each in inputs.items()}  # these own the memory, so they outlive the call
    results = await function._function(inputs={name: each._tensor for name, each in arrays.items()}, state={})
    outputs = {name: np.array(NDArray._wrap(each).numpy(), order="C") for name, each in results.items()}
    results.clear()
    return outputs


@shared
@contextmanager
def without_native_log() -> Iterator[None]:
    """Drop Core AI's own lines from standard error. No setting turns them off."""
    with TemporaryFile() as caught:
        sys.stderr.flush()
        usual = os.dup(2)
        os.dup2(caught.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(usual, 2)
            os.close(usual)
            caught.seek(0)
            os.write(2, _NATIVE_LINE.sub(b"", caught.read()))
