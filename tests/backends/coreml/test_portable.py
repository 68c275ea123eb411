import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

from support.programs import TABLE, WEIGHTS, editing, flexible, floats, ints, merge, operation_of, quantized, save
from vpack.backends.coreml import CoreML
from vpack.backends.coreml.compat import MIL_pb2
from vpack.backends.coreml.interpreter.ops import products
from vpack.backends.protocol import WeightPool
from vpack.errors import InputError, PackageError, RunError
from vpack.runtime import Usage, open_package

IDS = ints([3, 95, 0])


def test_a_package_computes_its_model_and_counts_the_work(tied):
    program, usage = open_package(tied, "portable"), Usage()
    table = program.constant("table")
    logits = program.function().run({"ids": IDS}, usage)["logits"]
    np.testing.assert_allclose(table, TABLE, atol=0.02)
    np.testing.assert_allclose(logits, (table[IDS] * floats(32, seed=1)) @ table.T, atol=1e-5, strict=True)
    assert usage == Usage(calls=1, multiply_adds=3 * 96 * 32, bytes_in=12, bytes_out=3 * 96 * 4)
    assert program.runtime == "portable"
    assert program.function("main") is program.function()
    assert program.constant("logits") is None


def test_a_transposed_product_counts_its_inner_size(tmp_path):
    usage, x = Usage(), floats(2, 5, 3)
    path = save(tmp_path, lambda x: mb.matmul(x=x, y=floats(5, 7), transpose_x=True), x)
    open_package(path, "portable").function().run({"x": x}, usage)
    assert usage.multiply_adds == 2 * 3 * 5 * 7


def test_calls_in_lock_step_read_each_weight_once(tied, monkeypatch):
    function, apart, together = open_package(tied, "portable").function(), Usage(), Usage()
    calls = [{"ids": ints(range(start, 2 * start))} for start in (3, 1, 8)]
    expected = [function.run(call, apart)["logits"] for call in calls]
    rows = []
    monkeypatch.setattr(products, "project", lambda x, weight: rows.append(len(x)) or x @ weight.T)
    for result, logits in zip(function.run_many(calls, together), expected, strict=True):
        np.testing.assert_allclose(result["logits"], logits, atol=1e-5, strict=True)
    assert rows == [12]
    assert together == apart
    assert function.run_many([]) == []


def test_threads_get_the_same_bits(tied):
    program = open_package(tied, "portable")
    calls = [{"ids": ints([token] * (token % 8 + 1))} for token in range(96)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: program.function().run(call), calls))
    for call, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result["logits"], program.function().run(call)["logits"])


def test_outputs_share_memory_with_nothing(tmp_path):
    def body(x):
        doubled = mb.add(x=x, y=x)
        views = [mb.reshape(x=source, shape=[-1]) for source in (x, floats(4, 6), doubled)]
        return *views, doubled, mb.add(x=x, y=x)

    x = floats(2, 3)
    function = open_package(save(tmp_path, body, x), "portable").function()
    expected = {name: value.copy() for name, value in function.run({"x": x}).items()}
    for name, value in function.run({"x": x}).items():
        np.testing.assert_array_equal(value, expected[name])
        value[...] = 9
    for name, value in function.run({"x": x}).items():
        np.testing.assert_array_equal(value, expected[name])
    np.testing.assert_array_equal(x, floats(2, 3))
    assert x.flags.writeable


def test_intermediates_are_freed(tmp_path):
    def body(x):
        for _ in range(30):
            x = mb.tanh(x=x)
        return x

    x = floats(500, 500)
    function = open_package(save(tmp_path, body, x), "portable").function()
    tracemalloc.start()
    function.run({"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'ids' is missing"),
        ({"id": IDS}, "no input 'id'; did you mean 'ids'"),
        ({"ids": [[1]]}, "NumPy array, not list"),
        ({"ids": IDS.astype(np.int64)}, "int32, not int64"),
        ({"ids": IDS[0]}, r"\[1, 1..8\], not \[3\]"),
        ({"ids": IDS[:, :0]}, r"not \[1, 0\]"),
        ({"ids": ints(range(9))}, r"not \[1, 9\]"),
        ({"ids": ints([1], [2])}, r"not \[2, 1\]"),
        ({"ids": ints([96])}, "gather .*index 96"),
    ],
)
def test_a_bad_call_is_refused_and_not_counted(tied, inputs, message):
    usage = Usage()
    with pytest.raises(RunError, match=f"model.mlpackage, function 'main': .*{message}"):
        open_package(tied, "portable").function().run(inputs, usage)
    assert usage == Usage()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_an_unused_slot_must_be_finite(tmp_path, value):
    cache = floats(2, 3)
    path = save(tmp_path, lambda cache: mb.gather(x=cache, indices=[0]), cache)
    cache[1, 2] = value
    with pytest.raises(RunError, match=rf"'cache' holds {value} at \[1, 2\]"):
        open_package(path, "portable").function().run({"cache": cache})


def test_only_the_enumerated_shapes_are_taken(tmp_path):
    shapes = ct.TensorType(shape=ct.EnumeratedShapes([(1, 2), (1, 4)]), dtype=np.float32)
    function = open_package(save(tmp_path, lambda x: mb.relu(x=x, name="y"), shapes), "portable").function()
    assert function.run({"x": floats(1, 4)})["y"].shape == (1, 4)
    with pytest.raises(RunError, match=r"\[1, 2\] or \[1, 4\], not \[1, 3\]"):
        function.run({"x": floats(1, 3)})


@pytest.mark.parametrize("name", ["ids", "logits"])
def test_a_size_that_the_program_declares_is_enforced(scratch, name):
    with editing(scratch) as model:
        variables = [*model.mlProgram.functions["main"].inputs, *operation_of(model, "linear").outputs]
        next(v for v in variables if v.name == name).type.tensorType.dimensions[1].constant.size = 2
    function = open_package(scratch, "portable").function()
    assert function.run({"ids": IDS[:, :2]})["logits"].shape == (1, 2, 96)
    with pytest.raises(RunError, match=f"'{name}'.* shape .* but the program declares"):
        function.run({"ids": IDS})


def test_a_select_whose_condition_is_larger_than_its_values_is_an_error(tmp_path):
    """coremltools converts it, but declares the result with the shape of the values."""

    def body(x, row):
        return mb.reduce_sum(x=mb.select(cond=mb.greater(x=x, y=0.0), a=row, b=0.0))

    function = open_package(save(tmp_path, body, flexible((1, 4), 3), floats(1, 3)), "portable").function()
    function.run({"x": floats(1, 3), "row": floats(1, 3)})
    with pytest.raises(RunError, match=r"select .* shape \[2, 3\], but the program declares float32 \[1, 3\]"):
        function.run({"x": floats(2, 3), "row": floats(1, 3)})


@pytest.mark.parametrize("rest_equal", [True, False], ids=["equal rows", "rows that only begin alike"])
def test_calls_in_lock_step_may_repeat_rows(tmp_path, rest_equal):
    weight = floats(5, 8)
    path = save(tmp_path, lambda x: mb.linear(x=x, weight=weight, name="y"), flexible((1, 4), 8))
    first, second = floats(4, 8), floats(4, 8)[:3]
    second[1, 1:] += not rest_equal
    results = open_package(path, "portable").function().run_many([{"x": first}, {"x": second}])
    for x, result in zip((first, second), results, strict=True):
        np.testing.assert_allclose(result["y"], x @ weight.T, atol=1e-5)


def test_a_result_of_another_type_than_declared_is_an_error(scratch):
    with editing(scratch) as model:
        operation_of(model, "mul").outputs[0].type.tensorType.dataType = MIL_pb2.FLOAT16
    with pytest.raises(RunError, match="is float32, but the program declares float16"):
        open_package(scratch, "portable").function().run({"ids": IDS})


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda op: setattr(op, "type", "max_pool"), "no operation 'max_pool'"),
        (lambda op: op.inputs.pop("indices"), "lacks its parameter 'indices'"),
        (lambda op: op.inputs["order"].arguments.add(name="ids"), "unknown parameter 'order'"),
        (lambda op: setattr(op.inputs["axis"].arguments[0], "name", "ids"), "axis of gather .* must be constant"),
        (lambda op: setattr(op.inputs["axis"].arguments[0], "name", "table"), "expected one int"),
    ],
)
def test_what_cannot_run_is_refused_on_loading(scratch, edit, message):
    with editing(scratch) as model:
        edit(operation_of(model, "gather"))
    program = open_package(scratch, "portable")
    with pytest.raises(PackageError, match=message):
        program.function()


def test_a_program_with_older_definitions_is_refused(tmp_path):
    path = save(tmp_path, lambda x: mb.relu(x=x), floats(2), target=ct.target.iOS16)
    with pytest.raises(PackageError, match=r"converted for iOS 16, .* convert it again"):
        open_package(path, "portable").function()


def test_functions_share_their_decoded_weights(tied, tmp_path):
    other = save(tmp_path, lambda x: mb.linear(x=x, weight=quantized(TABLE), name="y"), flexible((1, 4), 32))
    program = open_package(merge(tmp_path, first=tied, second=other), "portable")
    assert program.function() is program.function("first")
    table = program.constant("table")
    assert not table.flags.writeable
    for name in ("first", "second"):
        assert any(value is table for value in program.function(name)._plan.slots)
    np.testing.assert_allclose(program.function("second").run({"x": TABLE[:2]})["y"], TABLE[:2] @ table.T, atol=1e-5)
    with pytest.raises(InputError, match="no function 'secnd'; did you mean 'second'"):
        program.function("secnd")


def test_a_pool_shares_weights_by_content(tied, scratch):
    pool = WeightPool()
    table = CoreML().open(tied, "portable", pool=pool).constant("table")
    assert CoreML().open(scratch, "portable", pool=pool).constant("table") is table
    assert open_package(scratch, "portable").constant("table") is not table
    data = bytearray((scratch / WEIGHTS).read_bytes())
    data[128] ^= 1
    (scratch / WEIGHTS).write_bytes(data)
    assert (CoreML().open(scratch, "portable", pool=pool).constant("table") != table).sum() == 1
