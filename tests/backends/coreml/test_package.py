import json
import os
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.programs import MODEL, WEIGHTS, block_of, copy, editing, floats, ints, operation_of
from vpack.backends.coreml.inspection import inspect_package
from vpack.backends.coreml.package import Package
from vpack.errors import PackageError, RunError
from vpack.runtime import open_package
from vpack.types import Axis, Signature, TensorSpec


def blob_const(model):
    constants = (op for op in block_of(model).operations if op.type == "const")
    return next(op for op in constants if op.attributes["val"].HasField("blobFileValue"))


def test_a_package_gives_its_signature_and_maps_its_blobs(tied):
    package = Package(tied)
    assert package.default_function == "main"
    assert package.signatures == {
        "main": Signature(
            (TensorSpec("ids", "int32", (1, Axis("", 1, 8))),),
            (TensorSpec("logits", "float32", (1, Axis("", 0, None), 96)),),
        )
    }
    assert "com.github.apple.coremltools.version" in package.metadata
    message = blob_const(package.spec).attributes["val"]
    value = package.value(message)
    np.testing.assert_array_equal(value, floats(32, seed=1), strict=True)
    assert not value.flags.writeable
    assert np.shares_memory(value, package.value(message))


def test_reading_a_package_imports_neither_torch_nor_coremltools(tied):
    code = (
        "import sys; from vpack.backends.coreml.inspection import inspect_package;"
        "from vpack.runtime import open_package;"
        "inspect_package(sys.argv[1]); open_package(sys.argv[1], 'portable').function();"
        "sys.exit(bool({'torch', 'coremltools'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, tied], check=False).returncode == 0


@pytest.mark.parametrize("modules", ["schema, proto", "proto, schema"])
def test_the_messages_are_those_of_coremltools_whichever_is_imported_first(modules):
    imports = {"schema": "from vpack.backends.coreml import compat as schema", "proto": "from coremltools import proto"}
    code = ";".join(
        [
            "import sys; sys.modules.update(torch=None, transformers=None)",  # only to be quick
            *[imports[name] for name in modules.split(", ")],
            "sys.exit(schema.Model_pb2.Model is not proto.Model_pb2.Model)",
        ]
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_bom_stray_files_and_a_link_to_the_package_are_ordinary(scratch):
    manifest = scratch / "Manifest.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    (scratch / ".DS_Store").write_bytes(b"\0")
    link = scratch.parent / "モデル 1.mlpackage"
    link.symlink_to(scratch)
    assert open_package(link, "portable").function().run({"ids": ints([1])})["logits"].shape == (1, 1, 96)


def cut(name, length):
    return lambda path: os.truncate(path / name, length)


def write(name, data):
    return lambda path: (path / name).write_bytes(data)


def patch(offset, data):
    def apply(path):
        with (path / WEIGHTS).open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return apply


def link_outside(name):
    def apply(path):
        (path / name).symlink_to((path / name).rename(path.parent / "outside"))

    return apply


def root_model(name):
    document = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": name}}}
    return write("Manifest.json", json.dumps(document).encode())


def as_compiled(path):
    (path / "Manifest.json").rename(path / "coremldata.bin")


def as_pipe(path):
    (path / WEIGHTS).unlink()
    os.mkfifo(path / WEIGHTS)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such package"),
        (lambda path: (path / "Manifest.json").unlink(), "no Manifest.json"),
        (as_compiled, "compiled model"),
        (write("Manifest.json", b"{"), "not JSON"),
        (write("Manifest.json", b"[" * 100_000), "not JSON"),
        (write("Manifest.json", b"[]"), "names no root model"),
        (root_model("../../model.mlmodel"), "leads outside"),
        (root_model("a\0b"), "not a file name"),
        (root_model("\ud800"), "not a file name"),
        (root_model("x" * 5000), "cannot read"),
        (link_outside(MODEL), "leads outside"),
        (link_outside("Data/com.apple.CoreML/weights"), "leads outside"),
        (write(MODEL, POINTER), "Git LFS pointer"),
        (write(WEIGHTS, POINTER), "Git LFS pointer"),
        (cut(MODEL, 0), "holds no model"),
        (cut(MODEL, 900), "cut short"),
        (cut(MODEL, 10**9), "reads at most"),
        (cut(WEIGHTS, 0), "cut short"),
        (cut(WEIGHTS, 1000), "ends at byte 1,000"),
        (as_pipe, "is missing"),
        (patch(4, b"\x09"), "format version 9"),
        (patch(64, b"\0"), "no blob at byte 64"),
        (patch(68, b"\x02"), "does not hold int8"),
        (patch(72, struct.pack("<Q", 8)), "takes 3,072 bytes, but has 8"),
        (patch(80, struct.pack("<Q", 2**63)), "a blob runs to"),
    ],
)
def test_damaged_files_are_named(scratch, damage, message):
    damage(scratch)
    with pytest.raises(PackageError, match=f"model.mlpackage: .*{message}"):
        Package(scratch)


def blob(model):
    return blob_const(model).attributes["val"].blobFileValue


def argument(model, kind):
    return operation_of(model, kind).inputs["x"].arguments[0]


def tensor(model):
    return operation_of(model, "mul").outputs[0].type.tensorType


@pytest.mark.parametrize(
    ("find", "field", "value", "message"),
    [
        (blob, "offset", 2**64 - 1, "before the blob"),
        (blob, "fileName", "/weight.bin", "not under @model_path"),
        (blob, "fileName", "@model_path/../../../weight.bin", "not a plain path"),
        (lambda model: argument(model, "mul"), "name", "nothing", "'nothing' is used before"),
        (lambda model: argument(model, "mul"), "name", "logits", "'logits' is used before"),
        (lambda model: operation_of(model, "mul").outputs[0], "name", "ids", "defined twice"),
        (lambda model: operation_of(model, "linear").outputs[0], "name", "other", "never computed"),
        (tensor, "rank", 7, "rank 7 has 3 dimensions"),
        (tensor, "dataType", 99, "unknown element type"),
        (lambda model: tensor(model).dimensions[0].constant, "size", 2**60, "the limit is"),
        (lambda model: blob_const(model).outputs[0].type.tensorType, "dataType", 23, "declared int32"),
        (lambda model: model.mlProgram.functions["main"], "opset", "x", "no body"),
        (lambda model: model.description.input[0], "name", "other", "description has the inputs"),
        (lambda model: model.description.functions.add(), "name", "other", "no function 'other'"),
        (lambda model: model.neuralNetwork, "arrayInputShapeMapping", 1, "neuralNetwork, not an ML Program"),
    ],
)
def test_a_malformed_program_is_named(scratch, find, field, value, message):
    with editing(scratch) as model:
        setattr(find(model), field, value)
    with pytest.raises(PackageError, match=message):
        Package(scratch)


def use(path):
    """Whatever the package holds, only vpack's own errors may come out."""
    try:
        inspect_package(path)
        open_package(path, "portable").function().run_many([{"ids": ints([1, 2])}] * 2)
    except (PackageError, RunError) as error:
        return str(error)
    return str(path)


@settings(max_examples=300)
@given(st.sampled_from([MODEL, MODEL, MODEL, WEIGHTS, "Manifest.json"]), st.randoms(use_true_random=True))
def test_any_changed_bytes_give_a_result_or_a_clear_error(tied, tmp_path_factory, name, random):
    path = copy(tied, tmp_path_factory.mktemp("bytes"))
    data = bytearray((path / name).read_bytes())
    for _ in range(random.randint(1, 3)):
        data[random.randrange(128 if name == WEIGHTS else len(data))] = random.randrange(256)
    (path / name).write_bytes(data)
    assert path.name in use(path)


def places(message):
    """Every (message, field) that is set, at any depth."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            items = (
                [value[key] for key in sorted(value)] if hasattr(value, "values") and hasattr(value, "keys") else value
            )
            for item in [items] if hasattr(items, "ListFields") else items:
                if hasattr(item, "ListFields"):
                    yield from places(item)


def mutate(model, random):
    found = list(places(model))
    message, field = random.choice(found)
    value = getattr(message, field.name)
    peers = [getattr(other, field.name) for other, its in found if its is field]
    if isinstance(value, str | bytes | bool):
        setattr(message, field.name, random.choice(peers))
    elif isinstance(value, int):
        setattr(message, field.name, random.choice([0, 1, 2, value + 1, 2**31 - 1, *peers[:9]]))
    elif hasattr(value, "CopyFrom") and random.random() < 0.7:
        value.ParseFromString(random.choice(peers).SerializeToString())
    elif hasattr(value, "extend") and random.random() < 0.7:
        value.extend([random.choice(value)]) if random.random() < 0.5 else value.pop(random.randrange(len(value)))
    else:
        message.ClearField(field.name)


@settings(max_examples=400)
@given(st.randoms(use_true_random=True))
def test_any_changed_field_gives_a_result_or_a_clear_error(tied, tmp_path_factory, random):
    path = copy(tied, tmp_path_factory.mktemp("fields"))
    with editing(path) as model:
        mutate(model, random)
    assert path.name in use(path)
