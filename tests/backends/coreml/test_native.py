"""The wrapper around Core ML. Only the test marked `macos` calls Core ML; the others use a stand-in."""

import gc
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb

from support.programs import ints, merge, save
from vpack.backends.coreml import CoreML
from vpack.backends.coreml.apple_tools import compile_package
from vpack.errors import InputError, PackageError, RunError
from vpack.runtime import Usage, open_package

CALL = {"ids": ints([1, 2])}


@pytest.fixture(scope="module")
def merged(tied, tmp_path_factory):
    return merge(tmp_path_factory.mktemp("merged"), first=tied, second=tied)


def open_compiled(model, package):
    return CoreML().open(package, "native", compiled=model)


def test_without_core_ml_only_the_portable_runtime_is_offered(tied):
    assert open_package(tied).runtime == "portable"
    with pytest.raises(InputError, match=r"needs Core ML, on macOS"):
        open_package(tied, "native")
    with pytest.raises(InputError, match="did you mean 'native'"):
        open_package(tied, "Nativ")


@pytest.mark.parametrize(("kernel", "runtime"), [("23.6.0", "portable"), ("24.0.0", "native")])
def test_a_mac_before_macos_15_uses_the_portable_runtime(monkeypatch, kernel, runtime):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.release", lambda: kernel)
    assert CoreML().runtimes()[-1] == runtime


def test_a_function_is_loaded_once_on_the_cpu(tied, core_ml):
    program = open_package(tied)
    assert (program.runtime, core_ml.loaded) == ("native", [])
    assert program.function() is program.function("main")
    assert core_ml.loaded == [(tied.name, "CPU_ONLY", "")]


def test_a_compiled_model_is_asked_for_its_function_by_name(merged, tmp_path, xcrun, core_ml):
    with pytest.raises(PackageError, match="no such compiled model"):
        open_compiled(tmp_path / "merged.mlmodelc", merged)
    logits = open_compiled(compile_package(merged, tmp_path), merged).function("second").run(CALL)["logits"]
    assert core_ml.loaded == [("merged.mlmodelc", "CPU_ONLY", "second")]
    np.testing.assert_array_equal(logits, open_package(merged, "portable").function().run(CALL)["logits"])


def test_outputs_are_kept_apart_from_core_mls_buffers(tied, core_ml):
    buffer = np.zeros((1, 2, 96), np.float32)

    def predict(self, inputs, state):
        buffer[...] = inputs["ids"][..., None]
        return {"logits": buffer}

    core_ml.predict = predict
    usage, calls = Usage(), [{"ids": ints([1, 2])}, {"ids": ints([3, 4])}]
    results = open_package(tied).function().run_many(calls, usage)
    assert [result["logits"][0, :, 0].tolist() for result in results] == [[1, 2], [3, 4]]
    assert usage == Usage(calls=2, multiply_adds=None, bytes_in=16, bytes_out=2 * 2 * 96 * 4)


def test_a_call_that_writes_to_its_input_fails_and_spoils_nothing(tied, core_ml):
    core_ml.predict = lambda self, inputs, state: inputs["ids"].fill(0) or self.function.run(inputs)
    ids = ints([1, 13])
    with pytest.raises(RunError, match="changed the input 'ids'"):
        open_package(tied).function().run({"ids": ids})
    assert ids.tolist() == [[1, 13]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])  # coremltools passes FP16 on as a new FP32 array
def test_core_ml_is_never_the_last_owner_of_an_input(tmp_path, core_ml, dtype):
    call, held = {"x": np.ones(4, dtype)}, []
    package = save(tmp_path, lambda x: mb.relu(x=x, name="y"), call["x"])
    core_ml.predict = lambda self, inputs, state: held.append(inputs["x"]) or {"y": np.ones(4)}
    for _ in range(3):
        open_package(package).function().run(call)  # the function is dropped at once
    gc.collect()
    alive = [weakref.ref(array) for array in held]
    held.clear()  # as Core ML does later, on a thread of its own
    assert all(array() is not None for array in alive)
    open_package(package).function().run(call)
    assert all(array() is None for array in alive), "Python frees what Core ML has let go"


def test_inputs_outlive_the_interpreter():
    script = """
import os
from vpack.backends.coreml.compat import keep_alive

class Input:
    def __del__(self, leave=os._exit):
        leave(1)

keep_alive([Input()])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_failed_calls_become_vpacks_errors(tied, core_ml):
    function = open_package(tied).function()
    with pytest.raises(RunError, match="int32, not int64"):
        function.run({"ids": np.array([[1]])})
    with pytest.raises(RunError, match="Core ML failed: "):
        function.run({"ids": ints([1, 96])})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(("refuses", [".mlpackage"]), "is made for another platform"), (("newest_specification", 8), "too new")],
)
def test_a_refused_package_is_an_error_on_loading_and_no_warning(tied, core_ml, fault, cause):
    setattr(core_ml, *fault)
    with warnings.catch_warnings(record=True, action="always") as shown:
        filters = list(warnings.filters)
        with pytest.raises(PackageError, match=f"Core ML cannot load 'main': .*{cause}") as raised:
            open_package(tied).function()
        assert (shown, warnings.filters) == ([], filters)
    assert "vpack-copy" not in str(raised.value)


def test_no_room_for_the_copy_is_not_blamed_on_core_ml(tied, core_ml, monkeypatch):
    monkeypatch.setattr("shutil.copyfile", Mock(side_effect=OSError("No space left on device")))
    with pytest.raises(InputError, match=r"cannot be copied to .* set TMPDIR") as raised:
        open_package(tied).function()
    assert not isinstance(raised.value, PackageError)


def test_loading_in_threads_leaves_standard_error_alone(merged, core_ml, monkeypatch):
    program, usual, seen, load = open_package(merged), sys.stderr, [], ct.models.MLModel.__init__
    monkeypatch.setattr(ct.models.MLModel, "__init__", lambda *a, **k: seen.append(sys.stderr) or load(*a, **k))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(program.function, ["first", "second"]))
    assert seen == [usual, usual]


def test_coremltools_is_imported_on_the_calling_thread(request):
    """No Core ML answers here, so every probe fails; by then the import has happened."""
    script = """
import sys, threading, vpack, vpack.backends.coreml.apple_tools
vpack.backends.coreml.apple_tools.has_core_ml = lambda: True
sys.modules["coremltools.libcoremlpython"] = None
sys.modules.update(torch=None, transformers=None)  # only to be quick
threads = set()

def watch(event, arguments):
    if event == "import" and arguments[0] == "coremltools":
        threads.add(threading.current_thread().name)

sys.addaudithook(watch)
try:
    vpack.verify(sys.argv[1], "native")
finally:
    sys.stdout.write(" ".join(threads))
"""
    release = request.config.rootpath / "tests/release/stored/v2/release"
    result = subprocess.run([sys.executable, "-c", script, release], capture_output=True, text=True)
    assert result.stdout == "MainThread", result.stderr


@pytest.mark.macos
def test_core_ml_agrees_with_the_portable_runtime(tied, merged, tmp_path):
    subprocess.run(["xcrun", "coremlcompiler", "compile", merged, tmp_path], check=True)
    expected = open_package(tied, "portable").function().run(CALL)["logits"]
    for function in (
        open_package(tied, "native").function(),
        open_package(merged, "native").function("second"),
        open_compiled(tmp_path / "merged.mlmodelc", merged).function("second"),
    ):
        np.testing.assert_allclose(function.run(CALL)["logits"], expected, rtol=3e-4, atol=3e-4)
