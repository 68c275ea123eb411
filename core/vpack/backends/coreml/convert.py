"""Convert a traced module with coremltools, to a program that has the same bytes every time.

The result is a model of one function, `main`, in which each blob's file name says where its data comes from:
`weight:NAME` for one of the bundle's tensors, or else a key of `Converted.constants`.
"""

import logging
import math
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from vpack.backends.coreml.apple_tools import TARGET
from vpack.backends.coreml.compat import (
    SHORT_PASSES,
    Message,
    Model_pb2,
    adjusted_converter,
    free_input_names,
    import_coremltools,
)
from vpack.backends.coreml.package import DATE_KEY, Package
from vpack.backends.protocol import Converted
from vpack.backends.quiet import quiet_converter
from vpack.errors import PackageError, first_line
from vpack.io.hashes import sha256_bytes
from vpack.model.weights import tensor_hash
from vpack.types import LINEAR, LOOKUP, Axis, TracedGraph

_log = logging.getLogger(__name__)
WEIGHT_PREFIX = "weight:"
_USES = {"linear.weight": LINEAR, "gather.x": LOOKUP}


def convert(
    traced: TracedGraph, names: Mapping[str, str], scratch: Path, short_passes: bool, default_sizes: Mapping[str, int]
) -> Converted:
    """Convert to an ML Program for the target. `names` is from `name_by_content`.

    `default_sizes` gives the default size of flexible axes by name, capped at each axis's upper bound.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        _run_coremltools(traced, path := Path(folder, "converted.mlpackage"), short_passes, default_sizes)
        return _without_weights(Package(path), names)


def _run_coremltools(traced: TracedGraph, path: Path, short_passes: bool, default_sizes: Mapping[str, int]) -> None:
    ct = import_coremltools()
    free_input_names(traced)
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
    with quiet_converter(), adjusted_converter(path.parent):
        try:
            ct.convert(
                traced.module,
                source="pytorch",
                inputs=inputs,
                outputs=[ct.TensorType(tensor.name) for tensor in signature.outputs],
                minimum_deployment_target=ct.target[f"iOS{TARGET.minimum_ios}"],
                compute_precision=ct.precision.FLOAT32,
                pass_pipeline=ct.PassPipeline([f"common::{name}" for name in SHORT_PASSES]) if short_passes else None,
                package_dir=str(path),
                skip_model_load=True,
            )
        except OSError:
            raise
        except Exception as error:
            _log.debug("coremltools failed", exc_info=True)
            cause = f"{type(error).__name__}: {first_line(error)}"
            if shutil.disk_usage(path.parent).free < 1 << 20:  # coremltools' native writer hides this cause
                raise OSError("No space left on device") from error
            raise PackageError(f"coremltools could not convert it ({cause}); --verbose shows its log") from error


def _without_weights(package: Package, names: Mapping[str, str]) -> Converted:
    """Take the blobs out, drop the date, and replace the names that come from coremltools' global counters."""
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


def main_block(model: Message) -> Message:
    function = model.mlProgram.functions["main"]
    return function.block_specializations[function.opset]


def blob_of(operation: Message) -> Message | None:
    """Return the value of a `const` that is stored in a weight file, or None for any other operation."""
    if operation.type == "const" and operation.attributes["val"].HasField("blobFileValue"):
        return operation.attributes["val"]
    return None


def weight_of(operation: Message) -> str | None:
    """Return the name of the bundle's weight that a `const` stands for, or None."""
    source: str = value.blobFileValue.fileName if (value := blob_of(operation)) else ""
    return source.removeprefix(WEIGHT_PREFIX) if source.startswith(WEIGHT_PREFIX) else None


def variable_name(weight: str) -> str:
    """Turn a weight's name into a valid MIL identifier."""
    return re.sub(r"\W|^(?=\d)", "_", weight, flags=re.ASCII)


def arguments(operation: Message) -> Iterator[tuple[str, Message]]:
    """Yield (parameter, binding) for each variable that the operation reads."""
    for parameter, bound in operation.inputs.items():
        yield from ((parameter, binding) for binding in bound.arguments if binding.name)


def rename_variables(model: Message, names: Mapping[str, str]) -> None:
    for operation in main_block(model).operations:
        for holder in (*operation.outputs, *(binding for _, binding in arguments(operation))):
            holder.name = names.get(holder.name, holder.name)
    for declared in (*model.mlProgram.functions["main"].inputs, *model.description.input):
        declared.name = names.get(declared.name, declared.name)


def weight_uses(functions: Iterable[Converted]) -> dict[str, set[str]]:
    """Tell how each weight is used: as LINEAR, as LOOKUP, or as another parameter, such as `matmul.y`."""
    uses = defaultdict(set)
    for function in functions:
        operations = main_block(Model_pb2.Model.FromString(function.program)).operations
        weights = {operation.outputs[0].name: name for operation in operations if (name := weight_of(operation))}
        for operation in operations:
            for parameter, binding in arguments(operation):
                if binding.name in weights:
                    uses[weights[binding.name]].add(_USES.get(use := f"{operation.type}.{parameter}", use))
    return dict(uses)
