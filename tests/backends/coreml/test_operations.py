"""Each operation, saved by coremltools and run from the package, against coremltools' own definition."""

import inspect
import math

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import Function, types
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

from support.programs import floats, ints, save
from vpack.backends.coreml.interpreter.kernels import CONVERSIONS, KERNELS
from vpack.backends.coreml.interpreter.ops import blas
from vpack.backends.coreml.lint.device import DEVICE_OPERATIONS
from vpack.backends.coreml.memory.shapes import RULES, SIZE_PARAMETERS, placeholder
from vpack.errors import RunError
from vpack.runtime import open_package

X, Y = floats(2, 3, 4) * 3, floats(3, 1, seed=1)
POSITIVE = np.abs(X) + 0.1
WHOLE, DIVISORS = ints(-7, 0, 7, 9, 2), ints(2, 3, -2, 3, 2)
FLAGS, OTHER_FLAGS = X > 0, Y > 0
UNARY = ["abs", "cos", "erf", "exp", "floor", "identity", "relu", "shape", "sigmoid", "sin", "square", "tanh"]
BINARY = ["add", "sub", "mul", "maximum", "minimum", "floor_div", "mod"]
BINARY += ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
REDUCTIONS = ["reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_log_sum_exp"]
ATTENTION = {"query": floats(2, 3, 4), "key": floats(2, 5, 4, seed=1), "value": floats(2, 5, 6, seed=2)}


def case(kind, expected=None, **arguments):
    """`expected` stands in where coremltools has no value_inference, or a broken one."""
    return pytest.param(kind, arguments, expected, id=kind)


def scattered(mode):
    index, updates = torch.tensor([1, 0, 1])[:, None].expand(3, 4), torch.from_numpy(floats(3, 4, seed=3))
    expected = torch.from_numpy(X[0]).scatter_reduce(0, index, updates, mode[1])
    return case("scatter_nd", expected, data=X[0], indices=ints([1], [0], [1]), updates=updates.numpy(), mode=mode[0])


@torch.no_grad()
def recurrent():
    torch.manual_seed(0)
    layer, state, cell = torch.nn.LSTM(4, 5), floats(3, 5), floats(3, 5, seed=1)
    states, last = layer(torch.from_numpy(X), (torch.tensor(state)[None], torch.tensor(cell)[None]))
    weights = {"weight_ih": layer.weight_ih_l0, "weight_hh": layer.weight_hh_l0}
    weights["bias"] = layer.bias_ih_l0 + layer.bias_hh_l0
    # torch has the cell gate third, and Core ML last.
    moved = {name: torch.cat([each.chunk(4)[at] for at in (0, 1, 3, 2)]).numpy() for name, each in weights.items()}
    expected = (states, last[0][0], last[1][0])
    return case("lstm", expected, x=X, initial_h=state, initial_c=cell, output_sequence=True, **moved)


T = torch.from_numpy(X)
CASES = [
    *[case(kind, x=X) for kind in UNARY],
    *[case(kind, x=POSITIVE) for kind in ("sqrt", "rsqrt", "log", "inverse")],
    *[case(kind, x=POSITIVE, epsilon=0.5) for kind in ("rsqrt", "log", "inverse")],
    *[case(kind, x=X, y=Y) for kind in [*BINARY, "real_div"]],
    *[case(kind, x=WHOLE, y=DIVISORS) for kind in BINARY],
    *[case(kind, x=FLAGS, y=OTHER_FLAGS) for kind in ("logical_and", "logical_or", "logical_xor")],
    *[case(kind, x=X) for kind in REDUCTIONS],
    *[case(kind, x=X, axes=[0, -1], keep_dims=keep) for kind in REDUCTIONS for keep in (False, True)],
    *[case("gelu", x=X, mode=mode) for mode in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")],
    *[case("cast", x=X, dtype=dtype) for dtype in ("int32", "bool", "fp16")],
    *map(scattered, [("add", "sum"), ("mul", "prod"), ("max", "amax"), ("min", "amin")]),
    case("reduce_sum", x=WHOLE),
    case("reduce_mean", x=WHOLE),
    case("reduce_log_sum_exp", x=X * 100, axes=[1]),
    case("silu", torch.nn.functional.silu(T * 100), x=X * 100),
    case("silu", torch.nn.functional.silu(T), x=X),
    case("leaky_relu", x=X, alpha=0.2),
    case("softplus", torch.nn.functional.softplus(T * 40), x=X * 40),
    *[case("pad", x=X, pad=[1, 0, 2, 1], mode=mode) for mode in ("constant", "reflect", "replicate")],
    case("pad", x=X, pad=[2, 0], constant_val=1.5),
    case("conv", torch.conv1d(T, torch.tensor(floats(5, 3, 2))), x=X, weight=floats(5, 3, 2)),
    case(
        "conv",
        torch.conv1d(T, torch.tensor(floats(6, 1, 2)), torch.tensor(floats(6)), 2, 3, 2, groups=3),
        x=X,
        weight=floats(6, 1, 2),
        bias=floats(6),
        strides=[2],
        dilations=[2],
        groups=3,
        pad_type="custom",
        pad=[3, 3],
    ),
    recurrent(),
    case("pow", x=X, y=2.0),
    case("pow", x=POSITIVE, y=Y),
    case("logical_not", x=FLAGS),
    case("select", cond=OTHER_FLAGS, a=X, b=-1e9),
    case("clip", x=X, alpha=-1.0, beta=2.0),
    case("softmax", x=X * 100),
    case("softmax", x=X, axis=1),
    case("layer_norm", x=X, axes=[0, 2]),
    case("layer_norm", x=X, axes=[-1], gamma=floats(4), beta=floats(4, seed=1), epsilon=0.1),
    case("cumsum", x=WHOLE),
    case("cumsum", x=X, axis=1, reverse=True),
    case("linear", x=X, weight=floats(5, 4)),
    case("linear", x=X[0, 0], weight=floats(5, 4), bias=floats(5)),
    case("matmul", x=X, y=floats(4, 5)),
    case("matmul", x=X, y=floats(1, 5, 3), transpose_x=True, transpose_y=True),
    case("scaled_dot_product_attention", **ATTENTION),
    case("scaled_dot_product_attention", **ATTENTION, attn_mask=np.tri(3, 5, dtype=bool)),
    case("scaled_dot_product_attention", **ATTENTION, attn_mask=floats(3, 5)),
    case("range_1d", end=9, start=2, step=3),
    case("range_1d", end=-1.0, start=1.0, step=-0.5),
    case("fill", shape=[2, 3]),
    case("fill", shape=[2, 3], value=7),
    case("fill_like", ref_tensor=X, value=1.5),
    case("tile", x=X, reps=[2, 1, 3]),
    case("reshape", x=X, shape=[4, -1]),
    case("reshape", T.reshape(1, 2, 3, 4), x=X, shape=[0, -1, 0, 0]),
    case("expand_dims", x=X, axes=[-1, 1]),
    case("squeeze", x=X[:1, :, :1]),
    case("squeeze", x=X[:1, :, :1], axes=[-1]),
    case("transpose", x=X, perm=[-1, 0, 1]),
    case("concat", values=(X, X[:, :1]), axis=-2),
    case("concat", torch.stack([T, -T], 2).reshape(2, 6, 4), values=(X, -X), axis=1, interleave=True),
    case("concat", values=(3, 4), axis=0),
    case("stack", values=(X, -X), axis=-1),
    case("split", x=X, num_splits=2, axis=-1),
    case("split", x=X, split_sizes=[1, 2], axis=1),
    case("band_part", x=X, lower=1, upper=0),
    case("band_part", x=X, lower=0),
    case("gather", x=X, indices=ints([2, 0], [1, 1]), axis=1),
    case("gather", x=WHOLE, indices=3),
    case("gather", x=X, indices=ints([3, 0], [1, 1]), axis=2, batch_dims=1),
    case("gather_along_axis", x=X[0], indices=ints([3, 0], [1, 1], [2, 0]), axis=-1),
    case("gather_nd", T[[1, 0], [2, 1]], x=X, indices=ints([1, 2], [0, 1])),
    case("gather_nd", T[[0, 1], [2, 1]], x=X, indices=ints([2], [1]), batch_dims=1),
    case(
        "scatter_nd",
        T.index_put((torch.tensor([1, 0]), torch.tensor([2, 0])), T[0, :2] * 2),
        data=X,
        indices=ints([1, 2], [0, 0]),
        updates=X[0, :2] * 2,
        mode="update",
    ),
    case("slice_by_index", x=X, begin=[0, -2, 3], end=[9, 3, 0], stride=[1, 1, -2]),
    case(
        "slice_by_index",
        x=X,
        begin=[-1, 2, 1],
        end=[0, 2, 0],
        begin_mask=[False, True, False],
        end_mask=[False, False, True],
        squeeze_mask=[True, False, False],
    ),
    case("slice_by_size", x=X, begin=[1, -2, 1], size=[1, 2, -1]),
]


def definition(kind):
    return SSAOpRegistry.core_ops[kind][ct.target.iOS18]


def inferred(kind, arguments):
    with Function({}, opset_version=ct.target.iOS18):
        results = getattr(mb, kind)(**arguments)
    return list(results) if isinstance(results, list | tuple) else [results]


def values_of(results, expected):
    if expected is None:
        return [result.val for result in results]
    return [part.numpy() for part in (expected if isinstance(expected, tuple) else [expected])]


def run(folder, kind, arguments):
    """The operation's results from a package. With no passes, coremltools folds none of it away."""

    def body(unused):
        results = getattr(mb, kind)(**arguments)
        results = results if isinstance(results, list | tuple) else [results]
        wide = [mb.cast(x=result, dtype="fp32") for result in results]
        return [mb.add(x=result, y=unused) for result in wide]

    program = open_package(save(folder, body, np.zeros(1, np.float32)), "portable")
    assert kind in {operation.type for operation in program.package.functions["main"].operations}
    return list(program.function().run({"unused": np.zeros(1, np.float32)}).values())


@pytest.mark.parametrize(("kind", "arguments", "expected"), CASES)
def test_an_operation_computes_what_its_definition_says(tmp_path, kind, arguments, expected):
    wanted = values_of(inferred(kind, arguments), expected)
    for actual, value in zip(run(tmp_path, kind, arguments), wanted, strict=True):
        np.testing.assert_allclose(actual, np.atleast_1d(value).astype(np.float32), 1e-5, 2e-6, strict=True)


def test_every_operation_has_a_case_and_the_device_list_is_covered():
    decodings = {"constexpr_affine_dequantize", "constexpr_blockwise_shift_scale", "constexpr_lut_to_dense"}
    assert {entry.values[0] for entry in CASES} | decodings == set(KERNELS)
    assert DEVICE_OPERATIONS - {"const"} <= set(KERNELS)


@pytest.mark.parametrize("kind", sorted(KERNELS))
def test_parameters_are_those_of_the_definition(kind):
    declared = definition(kind).input_spec.input_types
    parameters = KERNELS[kind].parameters
    assert set(parameters) == set(declared)
    for name, parameter in parameters.items():
        assert (parameter.default is not inspect.Parameter.empty) == declared[name].optional, name


def kernel_arguments(kind, arguments, results, stand_in=lambda name, value: value):
    given = []
    for name, parameter in KERNELS[kind].parameters.items():
        if name not in arguments:
            given.append(parameter.default)
            continue
        variables = results[0].op.inputs[name]
        for variable in variables if isinstance(variables, list | tuple) else [variables]:
            value = np.array(variable.val)
            value.flags.writeable = False
            convert = CONVERSIONS.get(parameter.annotation)
            given.append(convert(value) if convert else stand_in(name, value))
    return given


@pytest.mark.parametrize(("kind", "arguments", "expected"), CASES)
def test_a_shape_rule_needs_no_data_to_give_the_shapes_of_the_definition(kind, arguments, expected):
    def without_data(name, value):
        return value if name in SIZE_PARAMETERS else placeholder(value.shape)

    results = inferred(kind, arguments)
    shapes = RULES[kind](*kernel_arguments(kind, arguments, results, without_data))
    wanted = [np.shape(value) for value in values_of(results, expected)]
    assert (shapes if isinstance(shapes, list) else [shapes]) == wanted


@pytest.mark.parametrize("pad_type", ["valid", "same", "same_lower", "custom"])
def test_the_shape_of_a_convolution_that_the_runtime_cannot_run(pad_type):
    arguments = {"x": floats(1, 2, 9, 8), "weight": floats(4, 2, 3, 2), "strides": [2, 3], "dilations": [1, 2]}
    arguments |= {"pad_type": pad_type} | ({"pad": [1, 0, 2, 3]} if pad_type == "custom" else {})
    [result] = inferred("conv", arguments)
    assert RULES["conv"](*kernel_arguments("conv", arguments, [result])) == result.shape


@pytest.mark.parametrize("keep_dims", [False, True])
def test_log_sum_exp_in_chunks_of_rows(keep_dims):
    x = floats(3, 5, 9000) * 20 - 200
    expected = torch.from_numpy(x).logsumexp(-1, keep_dims)
    np.testing.assert_allclose(KERNELS["reduce_log_sum_exp"].run(x, (-1,), keep_dims), expected, 1e-6, strict=True)


@pytest.mark.parametrize(("kind", "arguments", "expected"), CASES)
def test_defaults_and_result_types_are_those_of_the_definition(kind, arguments, expected):
    """coremltools writes its defaults into a package, so here the functions are called without them."""
    results = inferred(kind, arguments)
    with np.errstate(all="ignore"):
        actual = KERNELS[kind].run(*kernel_arguments(kind, arguments, results))
    parts = actual if isinstance(actual, list) else [actual]
    for part, result, value in zip(parts, results, values_of(results, expected), strict=True):
        assert part.dtype == types.nptype_from_builtin(result.dtype)
        np.testing.assert_allclose(part, value, 1e-5, 2e-6)


@pytest.mark.parametrize(
    ("body", "value", "message"),
    [
        (lambda i: mb.gather(x=X, indices=i), ints(0, -1), "index -1 is outside 0..1"),
        (lambda i: mb.gather(x=X, indices=i, axis=1), ints(*[0] * 99, 3), "index 3 is outside 0..2"),
        (lambda i: mb.gather_along_axis(x=WHOLE, indices=i), ints(-1), "index -1"),
        (lambda i: mb.gather_nd(x=X, indices=i), ints([0, 3]), "index 3"),
        (lambda i: mb.scatter_nd(data=X[0], indices=i, updates=X[0, :1]), ints([-1]), "index -1"),
        (lambda i: mb.scatter_nd(data=X[0], indices=i, updates=X[0, :1]), ints([3]), "index 3"),
        (lambda i: mb.reshape(x=X, shape=i), ints(5, 5), "cannot reshape"),
        (lambda i: mb.reshape(x=X, shape=i), ints(-2, 4), "not a shape"),
        (lambda i: mb.slice_by_size(x=WHOLE, begin=i, size=[2]), ints(4), "do not fit a length of 5"),
        (lambda i: mb.floor_div(x=WHOLE, y=i), ints(0), "divided by zero"),
        (lambda i: mb.fill(shape=i), ints(2**20, 2**20), "over the limit"),
        (lambda i: mb.tile(x=Y, reps=i), ints(2**20, 2**20), "over the limit"),
        (lambda i: mb.range_1d(start=0, end=mb.reduce_max(x=i), step=1), ints(2**31 - 1), "over the limit"),
    ],
)
def test_what_a_definition_forbids_is_an_error(tmp_path, body, value, message):
    function = open_package(save(tmp_path, body, value), "portable").function()
    with pytest.raises(RunError, match=message):
        function.run({"i": value})


def test_an_exclusive_cumsum(tmp_path):
    """coremltools' value_inference fails on this, so it cannot be given constants."""
    path = save(tmp_path, lambda x: mb.cumsum(x=x, axis=-1, exclusive=True, name="y"), X)
    np.testing.assert_allclose(open_package(path, "portable").function().run({"x": X})["y"], T.cumsum(2) - T, atol=2e-6)


def test_erf_is_as_close_as_fp32_allows():
    x = np.concatenate([np.linspace(-6, 6, 20001), [-1e30, 1e30]]).astype(np.float32)
    assert np.abs(KERNELS["erf"].run(x) - [math.erf(value) for value in x]).max() < 2.5e-7


@pytest.mark.parametrize("rows", [1, 2, 7, 48, 49, 150, 151])
@pytest.mark.parametrize("shape", [(203, 96), (70, 3000), (5, 4000), (4500, 8)])
def test_every_way_of_multiplying_by_a_weight_gives_the_product(monkeypatch, rows, shape):
    x, weight = floats(rows, shape[1]), floats(*shape, seed=1)
    results = [blas.project(x, weight), blas.project_in_tiles(x, weight, 8)]
    monkeypatch.setattr(blas, "_tiling_blas", lambda: None)
    for result in [*results, blas.project(x, weight)]:
        assert result.flags.c_contiguous
        np.testing.assert_allclose(result, x.astype(float) @ weight.T.astype(float), atol=3e-4)
