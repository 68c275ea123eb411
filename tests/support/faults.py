"""Faults to plant in saved packages. Each edits the files, as a broken converter would have written them."""

import json
import struct
from contextlib import contextmanager

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.backends.coreml.compat import MIL_pb2, Model_pb2
from vpack.gates.results import SavedPackages

DATA = "Data/com.apple.CoreML"


@contextmanager
def editing(package, function=None):
    path = package / DATA / "model.mlmodel"
    model = Model_pb2.Model.FromString(path.read_bytes())
    body = model.mlProgram.functions[function or "main"]
    yield model, body.block_specializations[body.opset].operations
    path.write_bytes(model.SerializeToString())


def bindings(operations, name):
    return [
        binding
        for operation in operations
        for bound in operation.inputs.values()
        for binding in bound.arguments
        if binding.name == name
    ]


def fix_to(binding, value, shape=()):
    """Bind an int32 constant in place of a variable."""
    tensor = binding.value.type.tensorType
    tensor.dataType, tensor.rank = MIL_pb2.INT32, len(shape)
    for size in shape:
        tensor.dimensions.add().constant.size = size
    binding.value.immediateValue.tensor.ints.values.append(value)


def change_one_weight(package, variable):
    """The smallest change there is: the lowest bit of one value."""
    with editing(package) as (_, operations):
        [operation] = [operation for operation in operations if operation.outputs[0].name == variable]
        value = (
            operation.attributes["val"] if operation.type == "const" else operation.inputs["data"].arguments[0].value
        )
    path = package / DATA / "weights/weight.bin"
    data = bytearray(path.read_bytes())
    (start,) = struct.unpack_from("<Q", data, value.blobFileValue.offset + 16)
    data[start + 400] ^= 1
    path.write_bytes(data)


def swap_inputs(package, first, second, function=None):
    with editing(package, function) as (_, operations):
        for binding in [*bindings(operations, first), *bindings(operations, second)]:
            binding.name = second if binding.name == first else first


def shift_mask(package, function=None):
    """`>` becomes `>=` where it makes the attention mask: no token sees itself."""
    with editing(package, function) as (_, operations):
        for operation in operations:
            if operation.type == "greater" and operation.outputs[0].type.tensorType.rank == 3:
                operation.type = "greater_equal"


def scale_constant(package, value, factor, function=None):
    """Every float constant of one value is slightly off."""
    with editing(package, function) as (_, operations):
        for operation in operations:
            if operation.type == "const":
                floats = operation.attributes["val"].immediateValue.tensor
                if list(floats.floats.values) == [np.float32(value)]:
                    floats.floats.values[0] *= factor


def retype_output(package, name):
    """The description and the program agree on an output of another rank than the graph's."""
    with editing(package) as (_, operations):
        [output] = [output for operation in operations for output in operation.outputs if output.name == name]
        output.type.tensorType.rank -= 1
        del output.type.tensorType.dimensions[0]


def bake_length(package, length):
    """The positions always run to the length that was traced."""
    with editing(package) as (_, operations):
        steps = next(operation for operation in operations if operation.type == "range_1d")
        fix_to(steps.inputs["end"].arguments[0], length)


def ignore_input(package, name, value, function=None, only_in=None):
    """An input of one element is read as a constant, in all operations or in those of one type."""
    with editing(package, function) as (_, operations):
        for binding in bindings([operation for operation in operations if only_in in (None, operation.type)], name):
            fix_to(binding, value, shape=(1,))


def cap_input(package, name, most, only_in, function=None):
    """Operations of one type read an input of one element as at most `most`."""
    with editing(package, function) as (model, operations):
        for binding in bindings([operation for operation in operations if operation.type == only_in], name):
            binding.name = "capped"
        [declared] = [each for each in model.mlProgram.functions[function or "main"].inputs if each.name == name]
        capped = MIL_pb2.Operation(type="minimum")
        capped.outputs.add(name="capped").type.CopyFrom(declared.type)
        capped.inputs["x"].arguments.add(name=name)
        fix_to(capped.inputs["y"].arguments.add(), most)
        operations.insert(0, capped)


def ignore_slots(package, name, first, function=None):
    """A cache input [L, B, H, slots, E] is read as zeros from the slot `first` on."""
    with editing(package, function) as (model, operations):
        for binding in bindings(operations, name):
            binding.name = "cut"
        [cache] = [each for each in model.mlProgram.functions[function or "main"].inputs if each.name == name]
        slots = cache.type.tensorType.dimensions[3]
        five, one = (MIL_pb2.Dimension(constant={"size": size}) for size in (5, 1))
        added = [
            _operation("shape", "sizes", MIL_pb2.INT32, [five], x=name),
            _operation("gather", "slots", MIL_pb2.INT32, [], x="sizes", indices=3, axis=0),
            _operation("range_1d", "places", MIL_pb2.INT32, [slots], start=0, end="slots", step=1),
            _operation("less", "is_kept", MIL_pb2.BOOL, [slots], x="places", y=first),
            _operation("cast", "kept", MIL_pb2.FLOAT32, [slots], x="is_kept", dtype=b"fp32"),
            _operation("expand_dims", "column", MIL_pb2.FLOAT32, [slots, one], x="kept", axes=[1]),
            _operation("mul", "cut", MIL_pb2.FLOAT32, cache.type.tensorType.dimensions, x=name, y="column"),
        ]
        for place, operation in enumerate(added):
            operations.insert(place, operation)


def _operation(kind, output, element, dimensions, **inputs):
    """An input is a variable's name, an integer, a list of one integer, or bytes for a string."""
    operation = MIL_pb2.Operation(type=kind)
    tensor = operation.outputs.add(name=output).type.tensorType
    tensor.dataType, tensor.rank = element, len(dimensions)
    tensor.dimensions.extend(dimensions)
    for parameter, value in inputs.items():
        binding = operation.inputs[parameter].arguments.add()
        if isinstance(value, str):
            binding.name = value
        elif isinstance(value, bytes):
            binding.value.type.tensorType.dataType = MIL_pb2.STRING
            binding.value.immediateValue.tensor.strings.values.append(value.decode())
        else:
            fix_to(binding, np.asarray(value).item(), np.shape(value))
    return operation


def see_siblings(package):
    """A node of the trie sees every earlier node that is no deeper, not only its ancestors."""
    with editing(package) as (_, operations):
        for binding in bindings(operations, "subtree_end"):
            fix_to(binding, 1000, shape=(1, 1))


def narrow_range(package, name, high):
    with editing(package) as (model, _):
        [declared] = [feature for feature in model.description.input if feature.name == name]
        declared.type.multiArrayType.shapeRange.sizeRanges[1].upperBound = high


def failing_build(source, tmp_path, monkeypatch, graph, plant, stage=None, **options):
    """Build with a fault in one graph's package; give the failed gate and its failed checks.

    The fault is in the FP32 and the compressed package, as a converter's would be, unless `stage` names one.
    """
    usual = SavedPackages.open

    def open_with_fault(root, graphs, *rest):
        if stage in (None, root.name):
            plant(root / graphs[graph].path)
        return usual(root, graphs, *rest)

    monkeypatch.setattr(SavedPackages, "open", open_with_fault)
    with pytest.raises(vpack.CheckError) as caught:
        tiny.build(source, tmp_path / "out", graphs=graph, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.failed"]
    report = json.loads(caught.value.report.read_text())
    [gate] = [gate for gate in report["gates"] if not gate["passed"]]
    failed = [check for check in gate["checks"] if check["error"]]
    assert report["passed"] is False
    assert failed[0]["case"] in str(caught.value)
    assert failed[0]["error"] in str(caught.value)
    assert "quality" in report["not_run"]
    return gate["name"], {check["case"]: check["error"] for check in failed}
