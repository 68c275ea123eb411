"""Small packages written by coremltools itself, and edits to them."""

import inspect
import shutil
from contextlib import contextmanager
from unittest import mock

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

from vpack.backends.coreml.compat import Model_pb2

MODEL = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def ints(*values):
    return np.array(values, np.int32)


def convert(body, inputs, target=ct.target.iOS18, **options):
    """`body` takes MIL variables. `inputs` gives each an example array, or a `ct.TensorType` if flexible."""
    described = [
        given if isinstance(given, ct.TensorType) else ct.TensorType(shape=given.shape, dtype=given.dtype.type)
        for given in inputs
    ]
    specs = []
    for name, tensor in zip(inspect.signature(body).parameters, described, strict=False):
        tensor.name = name
        shape = [size if isinstance(size, int) else get_new_symbol() for size in tensor.shape.symbolic_shape]
        specs.append(mb.TensorSpec(tuple(shape), tensor.dtype))
    program = mb.program(input_specs=specs, opset_version=target)(body)
    options = {"pass_pipeline": ct.PassPipeline.EMPTY, "compute_precision": ct.precision.FLOAT32} | options
    with mock.patch("gc.collect"):  # with torch loaded, a collection takes longer than these conversions
        return ct.convert(program, inputs=described, minimum_deployment_target=target, skip_model_load=True, **options)


def save(folder, body, *inputs, name="model", **options):
    path = folder / f"{name}.mlpackage"
    convert(body, inputs, **options).save(str(path))
    return path


def flexible(*shape, dtype=np.float32):
    """An input in whose shape a pair (low, high) is a range."""
    return ct.TensorType(shape=[ct.RangeDim(*size) if isinstance(size, tuple) else size for size in shape], dtype=dtype)


def sub_byte(values, kind):
    """An array that coremltools stores as `kind`, such as "uint4"."""
    return values.astype(types.nptype_from_builtin(types.string_to_builtin(kind)))


def quantized(weight, name="table"):
    """A matrix as INT8 with a scale for each row."""
    scale = np.abs(weight).max(axis=1, keepdims=True) / 127
    return mb.constexpr_blockwise_shift_scale(data=np.round(weight / scale).astype(np.int8), scale=scale, name=name)


TABLE = floats(96, 32)


def tied_model(ids):
    """A language model with no layers, whose compressed table is also its head."""
    table = quantized(TABLE)
    states = mb.mul(x=mb.gather(x=table, indices=ids), y=floats(32, seed=1))
    return mb.linear(x=states, weight=table, name="logits")


def save_tied(folder, name="model"):
    return save(folder, tied_model, flexible(1, (1, 8), dtype=np.int32), name=name)


def merge(folder, **packages):
    """A multifunction package, whose default is the first."""
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, path in packages.items():
        descriptor.add_function(str(path), "main", name)
    descriptor.default_function_name = next(iter(packages))
    ct.utils.save_multifunction(descriptor, str(folder / "merged.mlpackage"))
    return folder / "merged.mlpackage"


def copy(path, folder):
    return shutil.copytree(path, folder / path.name)


@contextmanager
def editing(path):
    """The package's Model message, written back afterwards."""
    model = Model_pb2.Model.FromString((path / MODEL).read_bytes())
    yield model
    (path / MODEL).write_bytes(model.SerializeToString())


def block_of(model, function="main"):
    body = model.mlProgram.functions[function]
    return body.block_specializations[body.opset]


def operation_of(model, kind):
    return next(operation for operation in block_of(model).operations if operation.type == kind)
