"""The memory estimate of small programs, whose peaks can be worked out by hand."""

import tracemalloc

import coremltools as ct
import coremltools.optimize.coreml as optimize
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types

from support.cli import invoke
from support.memory import measured
from support.programs import convert, flexible, floats, ints, merge, save, save_tied
from vpack.backends.coreml.inspection import inspect_package
from vpack.runtime import open_package

ROWS = flexible((2, 1000), 256)
SIZE = 1000 * 256 * 4


def estimate(path):
    return inspect_package(path).memory.functions["main"]


def residual(x):
    kept = mb.exp(x=x)
    return mb.add(x=kept, y=mb.tanh(x=mb.abs(x=kept)))


def kept_by_an_alias(x):
    flat = mb.reshape(x=mb.exp(x=x), shape=[-1])
    return mb.add(x=mb.reduce_sum(x=mb.tanh(x=mb.abs(x=x))), y=mb.reduce_sum(x=flat))


@pytest.mark.parametrize(
    ("body", "copies"),
    [
        (lambda x: mb.exp(x=x), 2),
        (lambda x: mb.tanh(x=mb.abs(x=mb.sin(x=mb.exp(x=x)))), 3),
        (lambda x: mb.expand_dims(x=mb.reshape(x=mb.exp(x=x), shape=[-1]), axes=[0]), 2),
        (lambda x: [mb.exp(x=x), mb.sin(x=x), mb.cos(x=x)], 4),
        (lambda x: mb.greater(x=mb.concat(values=[x, x], axis=0), y=0.0), 3.5),
        (lambda x: mb.fill(shape=mb.mul(x=mb.shape(x=x), y=2), value=1.0), 5),
        (residual, 4),
        (kept_by_an_alias, 4),
    ],
)
def test_a_tensor_is_live_until_its_last_use(tmp_path, body, copies):
    def reduced(x):  # an output cannot be boolean
        result = body(x)
        if getattr(result, "dtype", None) == types.bool:
            return mb.cast(x=mb.slice_by_index(x=result, begin=[0, 0], end=[1, 1]), dtype="fp32")
        return result

    path = save(tmp_path, reduced, ROWS)
    call = estimate(path).largest
    assert call.peak == pytest.approx(copies * SIZE, abs=32)
    assert measured(open_package(path, "portable").function(), call.shapes)[0] == pytest.approx(call.peak, rel=0.01)


def test_a_call_of_terabytes_is_estimated_without_making_it(tmp_path):
    path = save(tmp_path, lambda x: mb.matmul(x=x, y=x, transpose_y=True), flexible((1, 10**6), 8))
    tracemalloc.start()
    call = estimate(path).largest
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (call.outputs, call.multiply_adds, call.largest_tensor) == (4 * 10**12, 8 * 10**12, (10**6, 10**6))
    assert used < 1_000_000


def test_enumerated_shapes_have_a_default_and_a_largest(tmp_path):
    shapes = ct.TensorType(shape=ct.EnumeratedShapes([(1, 2), (9, 1), (2, 4)], default=(2, 4)), dtype=np.float32)
    memory = estimate(save(tmp_path, lambda x: mb.relu(x=x), shapes))
    assert (memory.typical.shapes, memory.largest.shapes) == ({"x": (2, 4)}, {"x": (9, 1)})


def branching(x):
    positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    return mb.cond(pred=positive, _true_fn=lambda: mb.exp(x=x), _false_fn=lambda: mb.relu(x=x))


@pytest.mark.parametrize(
    ("body", "given", "reason"),
    [
        (lambda x: mb.fill(shape=x), ints(2, 3), "its shape depends on the data"),
        (lambda x: mb.non_zero(x=x), floats(4), "no rule for this operation"),
        (lambda x: mb.softsign(x=x), ROWS, "no rule for this operation"),
        (branching, floats(4), "a branch or a loop"),
    ],
)
def test_what_cannot_be_known_is_not_guessed(tmp_path, body, given, reason):
    memory = estimate(path := save(tmp_path, body, given))
    assert (memory.typical, memory.largest) == (None, None)
    assert reason in memory.reason
    assert f"No estimate for main: {memory.reason}" in invoke("inspect", path).stdout


def test_bounds_that_no_call_can_have_together_give_no_largest(tmp_path):
    memory = estimate(save(tmp_path, lambda x, y: mb.add(x=x, y=y), flexible((2, 8)), flexible((2, 9))))
    assert (memory.typical.peak, memory.largest) == (24, None)
    assert memory.reason.startswith("add ")


def test_an_unknown_operation_of_a_fixed_shape_has_memory_but_unknown_work(tmp_path):
    call = estimate(save(tmp_path, lambda x: mb.softsign(x=x), floats(10))).typical
    assert (call.peak, call.multiply_adds) == (80, None)


def test_a_state_is_a_cache(tmp_path):
    specs = [mb.TensorSpec((2, 3), types.fp16), mb.StateTensorSpec((2, 3), types.fp16)]

    @mb.program(input_specs=specs, opset_version=ct.target.iOS18)
    def program(x, total):
        return mb.coreml_update_state(state=total, value=mb.add(x=x, y=mb.read_state(input=total)))

    path = tmp_path / "model.mlpackage"
    ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True).save(str(path))
    assert (estimate(path).typical.inputs, estimate(path).typical.caches) == (24, 12)


@pytest.mark.parametrize(
    ("dtype", "block", "stored"), [("int8", 32, 8192 + 1024), ("int8", 64, 8192 + 512), ("int4", 32, 4096 + 1024)]
)
def test_the_weights_as_stored_and_as_decoded(tmp_path, dtype, block, stored):
    model = convert(lambda x: mb.linear(x=x, weight=floats(64, 128)), [floats(1, 128)])
    config = optimize.OpLinearQuantizerConfig("linear_symmetric", dtype, "per_block", block)
    path = tmp_path / "model.mlpackage"
    optimize.linear_quantize_weights(model, optimize.OptimizationConfig(config)).save(str(path))
    memory, bias = inspect_package(path).memory, 64 * 4
    assert (memory.stored, memory.decoded) == (stored + bias, 4 * 8192 + bias)


def test_weights_that_functions_share_count_once(tmp_path):
    tied = save_tied(tmp_path)
    alone, merged = (inspect_package(path).memory for path in (tied, merge(tmp_path, first=tied, second=tied)))
    assert merged.decoded == pytest.approx(alone.decoded, rel=0.02)
    assert alone.decoded == pytest.approx(4 * (96 * 32 + 96 + 32), abs=32)
