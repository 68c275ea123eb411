"""vpack's shortcuts give what coremltools' own long way gives: its passes, its compression, its merging."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.backends.coreml.compat import Model_pb2, import_coremltools
from vpack.backends.coreml.convert import convert, main_block, variable_name
from vpack.backends.coreml.lint.device import DEVICE_OPERATIONS
from vpack.backends.coreml.package import Package
from vpack.backends.coreml.save import save_package
from vpack.backends.protocol import PackageFunction
from vpack.compression.round_to_nearest import round_to_nearest
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.module import graph_module
from vpack.model.weights import name_by_content
from vpack.runtime import open_package
from vpack.types import Encoded, Format

ct = import_coremltools()
ONE_LAYER = replace(tiny.CONFIG, n_layers=1)
SWITCHED = replace(
    ONE_LAYER,
    n_kv_heads=1,
    norm="layernorm",
    activation="gelu_tanh",
    gated_ffn=False,
    fused_qkv=False,
    qkv_bias=True,
    ffn_bias=True,
    qk_norm=True,
    tie_embeddings=False,
    rotary=vpack.Rotary(),
    windows=(5,),
)
WEIGHTS = vpack.random_weights(ONE_LAYER)
MATRICES = [name for name, weight in WEIGHTS.items() if weight.ndim == 2]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    @cache
    def get(graph, role="main", config=ONE_LAYER, short=True):
        weights = vpack.random_weights(config)
        module = graph_module(vpack.Decoder(config, weights), graph, role)
        traced = vpack.trace_module(module, vpack.graph_signature(config, graph, role))
        return convert(traced, name_by_content(weights), tmp_path_factory.mktemp("scratch"), short, {})

    return get


def saved(path, functions, encoded=None):
    save_package(path, [PackageFunction(*pair) for pair in functions.items()], WEIGHTS | (encoded or {}), {})
    return path


def dataflow(function):
    """Each output as a tree of operations down to inputs and constants: the program, less names and order."""
    block, nodes = main_block(Model_pb2.Model.FromString(function.program)), {}
    for operation in block.operations:
        inputs = sorted(
            (parameter, tuple(nodes.get(item.name, item.name) for item in bound.arguments))
            for parameter, bound in operation.inputs.items()
        )
        value = str(operation.attributes["val"]) if operation.type == "const" else ""
        for place, output in enumerate(operation.outputs):
            nodes[output.name] = hash((operation.type, tuple(inputs), value, place, str(output.type)))
    return [nodes[name] for name in block.outputs], Counter(op.type for op in block.operations if op.type != "const")


@pytest.mark.parametrize(
    ("config", "graph", "role"),
    [
        pytest.param(ONE_LAYER, "stateless", "main", id="plain-stateless"),
        pytest.param(ONE_LAYER, "batch", "score", id="plain-batch-score", marks=pytest.mark.full),
        *(
            pytest.param(SWITCHED, graph, role, id=f"{graph}-{role}", marks=() if graph == "kv" else pytest.mark.full)
            for graph, roles in GRAPH_ROLES.items()
            for role in roles
        ),
    ],
)
def test_the_short_pass_list_gives_the_default_program(converted, config, graph, role):
    short, default = (dataflow(converted(graph, role, config, short)) for short in (True, False))
    assert short == default


def test_coremltools_own_way_of_running_its_passes_gives_the_same_bytes(converted, monkeypatch):
    ours = converted("kv", "main", SWITCHED, False)
    monkeypatch.setattr("vpack.backends.coreml.convert.adjusted_converter", nullcontext)
    assert converted.__wrapped__("kv", "main", SWITCHED, False) == ours


def test_a_local_variable_may_have_the_name_of_an_input(tmp_path):
    class Module(torch.nn.Module):
        def forward(self, positions):
            positions = positions + 1
            return positions * 2

    spec = partial(vpack.TensorSpec, dtype="float32", shape=(3,))
    traced = vpack.trace_module(Module(), vpack.Signature((spec("positions"),), (spec("doubled"),)))
    function = open_package(
        saved(tmp_path / "a.mlpackage", {"main": convert(traced, {}, tmp_path, False, {})}), "portable"
    ).function()
    assert function.run({"positions": np.float32([0, 1, 2])})["doubled"].tolist() == [2, 4, 6]


def test_every_graph_keeps_to_the_operations_known_on_a_device(tiny_release):
    packages = vpack.inspect(tiny_release)
    assert sum(len(package.functions) for package in packages) == 7
    for package in packages:
        assert package.findings == ()
        for function in package.functions:
            assert set(function.operations) <= set(DEVICE_OPERATIONS)


def test_int8_equals_linear_quantize_weights(converted, tmp_path):
    optimize, functions = ct.optimize.coreml, {"main": converted("stateless")}
    config = optimize.OpLinearQuantizerConfig(mode="linear_symmetric", granularity="per_block", block_size=32)
    model = ct.models.MLModel(str(saved(tmp_path / "fp32.mlpackage", functions)), skip_model_load=True)
    optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config)).save(
        str(tmp_path / "theirs.mlpackage")
    )
    encoded = {name: round_to_nearest(WEIGHTS[name], Format.parse("int8-b32")) for name in MATRICES}
    saved(tmp_path / "ours.mlpackage", functions, encoded)

    def decodings(name):
        package = Package(tmp_path / f"{name}.mlpackage")
        return {
            operation.outputs[0].name.removesuffix("_quantized"): {
                parameter: (str(bound.arguments[0].value.type), package.value(bound.arguments[0].value).tobytes())
                for parameter, bound in operation.inputs.items()
            }
            for operation in main_block(package.spec).operations
            if operation.type == "constexpr_blockwise_shift_scale"
        }

    assert len(decodings("ours")) == len(MATRICES)
    assert decodings("ours") == decodings("theirs")


def test_coremltools_reads_every_encoding_as_vpack_means_it(converted, tmp_path):
    random = np.random.default_rng(0)

    def codes(name, low, high):
        return random.integers(low, high, WEIGHTS[name].shape).astype(np.int8 if low else np.uint8)

    def floats(*shape):
        return random.standard_normal(shape, np.float32)

    first, second, third, fourth, fifth = MATRICES[:5]
    small = random.integers(-127, 128, (WEIGHTS[fourth].shape[0], 2, 16)).astype(np.int8)
    encoded = {
        first: Encoded(codes(first, -8, 8), 4, floats(160, 4)),
        second: Encoded(codes(second, -127, 128), 8, floats(WEIGHTS[second].shape[0], 1)),
        third: Encoded(codes(third, 0, 64), 6, palette=floats(1, 1, 64)),
        fourth: Encoded(codes(fourth, 0, 16), 4, floats(*small.shape[:2]), palette=small),
        fifth: Encoded(codes(fifth, 0, 8), 3, palette=floats(4, 1, 8)),
    }
    path = saved(tmp_path / "ours.mlpackage", {"main": converted("stateless")}, encoded)
    plain = ct.optimize.coreml.decompress_weights(ct.models.MLModel(str(path), skip_model_load=True))
    theirs = [item.val for item in ct.optimize.coreml.get_weights_metadata(plain).values()]
    for name, tensor in encoded.items():
        assert any(np.array_equal(value, tensor.decode()) for value in theirs), name
        np.testing.assert_array_equal(open_package(path, "portable").constant(variable_name(name)), tensor.decode())


def test_merging_equals_save_multifunction(converted, tmp_path):
    functions = {graph: converted(graph) for graph in ("stateless", "kv")}
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, function in functions.items():
        descriptor.add_function(str(saved(tmp_path / f"{name}.mlpackage", {"main": function})), "main", name)
    descriptor.default_function_name = "stateless"
    ct.utils.save_multifunction(descriptor, str(tmp_path / "theirs.mlpackage"))
    paths = saved(tmp_path / "ours.mlpackage", functions), tmp_path / "theirs.mlpackage"
    ours, theirs = (ct.models.MLModel(str(path), skip_model_load=True).get_spec() for path in paths)
    for spec in (ours, theirs):
        spec.description.ClearField("metadata")
    assert (ours.specificationVersion, ours.description) == (theirs.specificationVersion, theirs.description)
    ours, theirs = (vpack.inspect(path)[0] for path in paths)
    assert [function.operations for function in ours.functions] == [f.operations for f in theirs.functions]
    assert ours.bytes <= theirs.bytes


def test_a_merged_release_stores_the_weights_once(tiny_release, tiny_source, tmp_path):
    built = tiny.build(tiny_source, tmp_path / "merged", graphs="stateless,kv", merge=True)
    [merged], apart = vpack.inspect(built.output), vpack.inspect(tiny_release)
    names = {function.name for function in merged.functions}
    assert names == {"stateless", "kv"}
    assert built.manifest.graphs["kv"].functions == {"main": "kv"}
    assert merged.findings == ()
    assert sum(t.bytes for t in merged.tensors) < 1.01 * sum(t.bytes for t in apart[0].tensors)


def test_a_scale_for_part_of_a_palette_is_refused(converted, tmp_path):
    name = "token_embedding.weight"
    codes, palette = np.zeros(WEIGHTS[name].shape, np.uint8), np.zeros((1, 1, 16), np.int8)
    encoded = Encoded(codes, 4, np.ones((2, 1), np.float32), palette)
    with pytest.raises(ValueError, match="a scale must cover whole palettes"):
        saved(tmp_path / "a.mlpackage", {"main": converted("stateless")}, {name: encoded})
