"""A traced module through coremltools, and back as a program that is the same bytes every time."""

import logging
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from vpack.contracts.arrays import Array, Weights
from vpack.contracts.graph import Axis, TracedGraph
from vpack.coreml.converted import WEIGHT_PREFIX, Converted, blob_of, main_block, rename_variables, variable_name
from vpack.errors import PackageError
from vpack.files.hashes import sha256_bytes, sha256_json
from vpack.parallel import is_worker
from vpack.runtime.package import DATE_KEY, Package
from vpack.runtime.quiet import quiet_coremltools
from vpack.runtime.schema import Message

# The passes of coremltools' default list that change anything in vpack's own graphs, in their order there.
# A test holds the result equal to that of the whole list, which a plugin's graph gets.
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
_log = logging.getLogger(__name__)


def tensor_hash(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}:{sha256_bytes(np.ascontiguousarray(array).reshape(-1))}"


def name_by_content(weights: Weights) -> dict[str, str]:
    """Each distinct tensor's hash, with the first name that it has."""
    return {tensor_hash(weights[name]): name for name in reversed(list(weights))}


def fingerprint(traced: TracedGraph, weights: Weights, names: Mapping[str, str]) -> str:
    """A hash of all that a conversion reads: the operations, their tensors, and the signature."""
    import torch

    graph = torch._C._jit_pass_canonicalize(traced.module.inlined_graph, False)
    # Source locations and the tracer's counter of class names differ from run to run.
    code = re.sub(r"___torch_mangle_\d+\.", "", graph.str(False))
    constants = (node.output().toIValue() for node in graph.findAllNodes("prim::Constant"))
    tensors = (*traced.module.parameters(), *traced.module.buffers(), *filter(torch.is_tensor, constants))
    hashed = {
        (weights[name].ctypes.data, weights[name].shape, weights[name].strides): key for key, name in names.items()
    }
    arrays = (tensor.detach().numpy() for tensor in tensors)
    hashes = [hashed.get((array.ctypes.data, array.shape, array.strides)) or tensor_hash(array) for array in arrays]
    return sha256_json([code, hashes, traced.signature, names])


def convert(
    traced: TracedGraph,
    names: Mapping[str, str],
    scratch: Path,
    short_passes: bool = False,
    default_sizes: Mapping[str, int] | None = None,
) -> Converted:
    """Convert to an ML Program for iOS 18 in FP32. `names` is from `name_by_content`.

    `default_sizes` gives the default of flexible axes by name; one past its range becomes the range's end.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        _run_coremltools(traced, folder / "converted.mlpackage", short_passes, default_sizes or {})
        return _without_weights(Package(folder / "converted.mlpackage"), names)
    finally:
        shutil.rmtree(folder)


def import_coremltools() -> Any:
    """coremltools, without its log lines, and without two imports of a second each that converting never uses."""
    with quiet_coremltools(), ExitStack() as stack:
        if "transformers" not in sys.modules:  # it only tries whether this imports
            sys.modules["transformers"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "transformers")
        if is_worker():  # which ends with the conversion, so nobody can miss the training tools
            sys.modules.setdefault("coremltools.optimize.torch", ModuleType("coremltools.optimize.torch"))
        import coremltools

    return coremltools


def _run_coremltools(traced: TracedGraph, path: Path, short_passes: bool, default_sizes: Mapping[str, int]) -> None:
    ct = import_coremltools()
    signature = traced.signature
    ranges = {
        size: ct.RangeDim(
            size.low, size.high, default=min(default_sizes.get(size.name, size.low), size.high or math.inf)
        )
        for tensor in signature.inputs
        for size in tensor.shape
        if isinstance(size, Axis)
    }
    inputs = [
        ct.TensorType(tensor.name, [ranges.get(size, size) for size in tensor.shape], np.dtype(tensor.dtype).type)  # type: ignore[arg-type]
        for tensor in signature.inputs
    ]
    with quiet_coremltools(), _temporary_files_in(path.parent):
        try:
            ct.convert(
                traced.module,
                source="pytorch",
                inputs=inputs,
                outputs=[ct.TensorType(tensor.name) for tensor in signature.outputs],
                minimum_deployment_target=ct.target.iOS18,
                compute_precision=ct.precision.FLOAT32,
                pass_pipeline=ct.PassPipeline([f"common::{name}" for name in SHORT_PASSES]) if short_passes else None,
                package_dir=str(path),
                skip_model_load=True,
            )
        except OSError:
            raise
        except Exception as error:
            _log.debug("coremltools failed", exc_info=True)
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if shutil.disk_usage(path.parent).free < 1 << 20:  # its native writer does not pass the cause on
                raise OSError("No space left on device") from error
            raise PackageError(f"coremltools could not convert it ({cause}); --verbose shows its log") from error


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """coremltools keeps its temporary packages until exit, and for ever if it is killed."""
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual


def _without_weights(package: Package, names: Mapping[str, str]) -> Converted:
    """Lift the blobs out, and replace the date and the names that come from coremltools' global counters."""
    model: Message = type(package.spec)()
    model.CopyFrom(package.spec)
    model.description.metadata.userDefined.pop(DATE_KEY, None)
    block, constants, renamed, placed = main_block(model), {}, {}, set()
    for index, operation in enumerate(block.operations):
        label = f"{operation.type}_{index}"
        if value := blob_of(operation):
            data = package.value(value)
            if weight := names.get(key := tensor_hash(data)):
                key = WEIGHT_PREFIX + weight
                label = variable_name(weight) + (f"_{index}" if weight in placed else "")
                placed.add(weight)
            else:
                key = sha256_bytes(key.encode())
                constants[key] = data.tobytes()
            value.blobFileValue.fileName, value.blobFileValue.offset = key, 0
        operation.attributes["name"].immediateValue.tensor.strings.values[:] = [label]
        for place, output in enumerate(operation.outputs):
            if output.name not in block.outputs:
                renamed[output.name] = label if len(operation.outputs) == 1 else f"{label}_{place}"
    rename_variables(model, renamed)
    return Converted(model.SerializeToString(deterministic=True), constants)
