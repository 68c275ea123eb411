"""The private calls of coremltools and TorchScript. Recheck these on each upgrade, and those in ../fingerprint.py."""

from __future__ import annotations

import ctypes
import re
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from vpack.backends.coreml.apple_tools import temporary_copy
from vpack.backends.quiet import quiet_converter
from vpack.processes import is_worker
from vpack.types import TracedGraph

Message: TypeAlias = Any
"""One of Core ML's protobuf messages, which have no type stubs."""

# The passes of coremltools' default list that change anything in vpack's own graphs, in their order there.
# A test checks that the whole list gives the same result. A plugin's graph gets the whole list.
SHORT_PASSES = (
    "cast_optimization",
    "noop_elimination",
    "const_elimination",
    "fuse_transpose_matmul",
    "remove_redundant_ops",
    "guard_negative_gather_indices",
    "const_elimination",
    "dead_code_elimination",
    "const_deduplication",
    "remove_redundant_ops",
    "topological_reorder",
    "dead_code_elimination",
)
_LOAD_WARNING_FILTER = ("ignore", re.compile("You will not be able to run predict"), RuntimeWarning, None, 0)
_PROTO_PACKAGE = "_vpack_coreml_proto"
_import_lock = threading.Lock()
_kept_lock = threading.Lock()
_kept: list[object] = []
# A reference that is never dropped, since Core ML may still use the last inputs while the interpreter shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))


def _load_proto_modules(*names: str) -> list[Any]:
    """Import Core ML's protobuf modules without the seconds that `import coremltools` takes.

    They import only each other, by relative name, so they load just as well under a private package. Protobuf keeps
    one class for each message, so these messages and those of `coremltools.proto` are interchangeable.
    """
    found = find_spec("coremltools")
    if found is None or found.origin is None:
        raise ModuleNotFoundError("No module named 'coremltools'", name="coremltools")
    spec = ModuleSpec(_PROTO_PACKAGE, loader=None, is_package=True)
    spec.submodule_search_locations = [str(Path(found.origin).parent / "proto")]
    sys.modules.setdefault(_PROTO_PACKAGE, module_from_spec(spec))
    return [import_module(f"{_PROTO_PACKAGE}.{name}") for name in names]


Model_pb2, MIL_pb2, FeatureTypes_pb2 = _load_proto_modules("Model_pb2", "MIL_pb2", "FeatureTypes_pb2")


def import_coremltools() -> Any:
    """Import coremltools without its log lines, and without two imports of a second each that vpack never uses.

    Silencing it swaps standard error for the whole process, so only the first call does that.
    """
    with _import_lock, ExitStack() as stack:
        if "coremltools" not in sys.modules:
            stack.enter_context(quiet_converter())
            if "transformers" not in sys.modules:  # coremltools only checks that it is installed
                sys.modules["transformers"] = None  # type: ignore[assignment]
                stack.callback(sys.modules.pop, "transformers")
            if is_worker():  # in the main process, the caller's own code may need coremltools' training tools
                sys.modules.setdefault("coremltools.optimize.torch", ModuleType("coremltools.optimize.torch"))
        import coremltools
    return coremltools


@contextmanager
def adjusted_converter(scratch: Path) -> Iterator[None]:
    """Work round three habits of coremltools 9.0 while it converts. Conversions in one process take turns."""
    from unittest.mock import patch  # it loads asyncio, which scoring does not need

    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.frontend.torch import ops
    from coremltools.converters.mil.mil.passes.pass_pipeline import PASS_REGISTRY, PassPipelineManager

    def cast(context: Any, node: Any, dtype: type, dtype_name: str, usual: Any = ops._cast) -> None:
        """Convert `int(size)`, as in `width // heads`. NumPy 2.4 refuses its `int` of an array of one element."""
        given = context[node.inputs[0]]
        if given.can_be_folded_to_const() and given.shape and given.val.size == 1:
            context.add(Builder.const(val=dtype(given.val.item()), name=node.name), node.name)
        else:
            usual(context, node, dtype, dtype_name)

    def apply_passes(program: Any, pipeline: Any) -> None:
        """Do not validate and print the program between passes, a third of the time. The exporter validates it."""
        for name in pipeline.passes:
            PASS_REGISTRY[name].set_options(pipeline.get_options(name))
            PASS_REGISTRY[name](program)

    with (
        patch.object(ops, "_cast", cast),
        patch.object(PassPipelineManager, "apply_pipeline", staticmethod(apply_passes)),
        patch.object(tempfile, "tempdir", str(scratch)),  # it deletes its files only at exit, and never if killed
    ):
        yield


def free_input_names(traced: TracedGraph) -> None:
    """Rename traced values that are named like an input, which coremltools would otherwise define twice."""
    taken = {tensor.name for tensor in traced.signature.inputs}
    for value in (value for node in traced.module.graph.nodes() for value in node.outputs()):
        if (name := value.debugName().partition(".")[0]) in taken:
            value.setDebugName(f"local_{name}")


def load_ml_model(package: Path, options: Mapping[str, Any]) -> Any:
    """Load a package with Core ML, and raise if it refuses. `MLModel` itself only warns, and raises in `predict`."""
    # Loading compiles the package into a folder of Core ML's own, so the copy can go afterwards.
    with temporary_copy(package) as copy, _ignore_load_warning():
        model = import_coremltools().models.MLModel(str(copy), **options)
    if model.__proxy__ is None:
        cause = model._framework_error or "the package is too new for this macOS, or coremltools is damaged"
        raise RuntimeError(str(cause).replace(str(copy), str(package)))
    return model


@contextmanager
def _ignore_load_warning() -> Iterator[None]:
    """Ignore MLModel's warning about a failed load. `warnings.catch_warnings` would not be thread-safe."""
    filters: Any = warnings.filters
    filters.insert(0, _LOAD_WARNING_FILTER)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_LOAD_WARNING_FILTER)


def keep_alive(arrays: Iterable[object]) -> None:
    """Take a reference to the arrays that Core ML was given, and free the earlier ones that nobody else refers to.

    Core ML retains a call's inputs for about a second after it, and then releases them on a thread of its own, without
    the GIL. If that frees an array, Python's heap is corrupted (coremltools pull requests 2827 and 2829).
    """
    with _kept_lock:
        _kept.append(object())  # a sentinel, with the reference count of an object that only this list has
        counts = [sys.getrefcount(item) for item in _kept]
        _kept[:] = [*(item for item, count in zip(_kept, counts, strict=True) if count > counts[-1]), *arrays]
