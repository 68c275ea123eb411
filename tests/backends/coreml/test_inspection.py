import json
from dataclasses import asdict

import coremltools as ct
import coremltools.optimize.coreml as optimize
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from support.cli import invoke
from support.programs import TABLE, convert, floats, merge, save, save_tied
from vpack.backends.coreml.inspection import inspect_package
from vpack.backends.protocol import TensorInfo
from vpack.errors import PackageError
from vpack.runtime import open_package
from vpack.types import Axis, TensorSpec


def inspected(model, folder):
    """A sound package from anyone must come out as JSON, with no error."""
    model.save(str(folder / "model.mlpackage"))
    info = inspect_package(folder / "model.mlpackage")
    assert json.loads(json.dumps(asdict(info), allow_nan=False))["bytes"] == info.bytes
    assert [finding for finding in info.findings if finding.severity == "error"] == []
    return info


def test_functions_operations_and_tensors(tmp_path):
    tied = save_tied(tmp_path)
    path = merge(tmp_path, second=tied, first=tied)
    info = inspect_package(path)
    assert info.bytes == sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    assert (info.default_function, {function.name for function in info.functions}) == ("second", {"first", "second"})
    function = info.functions[0]
    assert function.inputs == (TensorSpec("ids", "int32", (1, Axis("", 1, 8))),)
    assert (function.opset, function.operations["linear"], function.operations["gather"]) == ("CoreML8", 1, 1)
    assert info.tensors[0] == TensorInfo(
        name="table",
        dtype="float32",
        shape=(96, 32),
        encoding="int8, blockwise_shift_scale",
        bytes=96 * 32 + 96 * 4,
        bits_per_weight=9.0,
        functions=("first", "second"),
        used_by=("gather", "linear"),
    )
    assert "compute-units" in {finding.rule for finding in info.findings}


def test_a_finding_in_several_functions_is_printed_once(tmp_path):
    one = save(tmp_path, lambda x: mb.tanh(x=x), floats(4))
    printed = invoke("inspect", merge(tmp_path, first=one, second=one)).stdout.splitlines()
    [line] = [line for line in printed if "untried-operation" in line]
    assert line.endswith("(in first, second)")
    assert "Function second, for iOS 18" in printed


def test_an_fp16_image_classifier_for_ios_15(tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    model = ct.convert(
        torch.jit.trace(module, torch.zeros(1, 3, 8, 6)),
        inputs=[ct.ImageType("picture", (1, 3, 8, 6))],
        classifier_config=ct.ClassifierConfig(list("abcd")),
        minimum_deployment_target=ct.target.iOS15,
        skip_model_load=True,
    )
    info = inspected(model, tmp_path)
    (function,) = info.functions
    assert function.inputs == (TensorSpec("picture", "image", (8, 6)),)
    assert {spec.dtype for spec in function.outputs} == {"string", "dictionary"}
    assert (info.tensors[0].encoding, info.tensors[0].bits_per_weight) == ("float16", 16)
    with pytest.raises(PackageError, match="only arrays, and 'picture' is image"):
        open_package(tmp_path / "model.mlpackage", "portable").function()


def test_a_state(tmp_path):
    specs = [mb.TensorSpec((2, 3), types.fp16), mb.StateTensorSpec((2, 3), types.fp16)]

    @mb.program(input_specs=specs, opset_version=ct.target.iOS18)
    def program(x, total):
        return mb.coreml_update_state(state=total, value=mb.add(x=x, y=mb.read_state(input=total)))

    model = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    assert inspected(model, tmp_path).functions[0].states == (TensorSpec("total", "float16", (2, 3)),)
    with pytest.raises(PackageError, match="no states, such as 'total'"):
        open_package(tmp_path / "model.mlpackage", "portable").function()


def test_nested_blocks(tmp_path):
    def body(x):
        def branch():
            again = lambda count, y: (mb.add(x=count, y=1), mb.linear(x=y, weight=floats(32, 32)))  # noqa: E731
            return mb.while_loop(_cond=lambda count, _: mb.less(x=count, y=3), _body=again, loop_vars=(0, x))[1]

        return mb.cond(pred=mb.greater(x=mb.reduce_sum(x=x), y=0.0), _true_fn=branch, _false_fn=lambda: mb.relu(x=x))

    info = inspected(convert(body, [floats(1, 32)]), tmp_path)
    assert {"cond", "while_loop", "linear", "relu"} <= set(info.functions[0].operations)
    assert info.tensors[0].shape == (32, 32)


@pytest.mark.parametrize(
    ("target", "compress", "config", "encoding", "bits"),
    [
        ("iOS16", "linear_quantize_weights", optimize.OpLinearQuantizerConfig(), "int8, affine_dequantize", 9.25),
        ("iOS16", "palettize_weights", optimize.OpPalettizerConfig("uniform", 4), "uint8, lut_to_dense", 4.17),
        ("iOS18", "palettize_weights", optimize.OpPalettizerConfig("uniform", 6), "uint6, lut_to_dense", 6.67),
        ("iOS18", "prune_weights", optimize.OpMagnitudePrunerConfig(0.75), "uint1, sparse_to_dense", 9.0),
    ],
)
def test_the_bits_of_any_compression(tmp_path, target, compress, config, encoding, bits):
    model = convert(lambda x: mb.linear(x=x, weight=TABLE), [floats(1, 32)], target=ct.target[target])
    tensor = inspected(getattr(optimize, compress)(model, optimize.OptimizationConfig(config)), tmp_path).tensors[0]
    assert (tensor.shape, tensor.encoding) == ((96, 32), encoding)
    assert tensor.bits_per_weight == pytest.approx(bits, abs=0.03)


def test_enumerated_shapes(tmp_path):
    shapes = ct.TensorType(shape=ct.EnumeratedShapes([(1, 2), (1, 4)]), dtype=np.float32)
    (function,) = inspect_package(save(tmp_path, lambda x: mb.relu(x=x), shapes)).functions
    assert function.enumerated_shapes == {"x": ((1, 2), (1, 4))}
    assert function.inputs[0].shape == (1, Axis("", 2, 4))
