"""Core ML's protobuf messages, without the seconds that `import coremltools` takes.

coremltools' `__init__` imports torch. Its generated modules import only each other, by relative name, so they
load just as well under a private package. Protobuf keeps one class for each message, whichever module asks
first, so these messages and those of `coremltools.proto` are interchangeable.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, TypeAlias

Message: TypeAlias = Any
"""One of the generated messages, which have no type stubs."""

_PACKAGE = "_vpack_coreml_proto"


def _mount() -> None:
    found = find_spec("coremltools")
    if found is None or found.origin is None:
        raise ModuleNotFoundError("No module named 'coremltools'", name="coremltools")
    spec = ModuleSpec(_PACKAGE, loader=None, is_package=True)
    spec.submodule_search_locations = [str(Path(found.origin).parent / "proto")]
    sys.modules.setdefault(_PACKAGE, module_from_spec(spec))


_mount()
Model_pb2: Any = import_module(f"{_PACKAGE}.Model_pb2")
MIL_pb2: Any = import_module(f"{_PACKAGE}.MIL_pb2")
FeatureTypes_pb2: Any = import_module(f"{_PACKAGE}.FeatureTypes_pb2")
