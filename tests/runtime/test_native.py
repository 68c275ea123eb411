"""The wrapper around Core ML. Only the tests marked `macos` call Core ML; the others use a stand-in."""

import subprocess

import coremltools as ct
import numpy as np
import pytest

from support.programs import ints, merge
from vpack.errors import InputError, PackageError, RunError
from vpack.runtime import Usage, available_runtimes, default_runtime, native, open_compiled, open_package

CALL = {"ids": ints([1, 2])}


@pytest.fixture(scope="module")
def merged(tied, tmp_path_factory):
    return merge(tmp_path_factory.mktemp("merged"), first=tied, second=tied)


@pytest.fixture
def loaded(monkeypatch):
    """The stand-in models, in the order in which they were loaded."""
    models = []

    class Model:
        def __init__(self, path, *, compute_units, function_name):
            self.arguments = type(self).__name__, path, compute_units, function_name
            self.buffer = np.zeros((1, 2, 96), np.float32)
            models.append(self)

        def predict(self, inputs):
            if inputs["ids"].max() > 95:
                raise RuntimeError("out of range")
            self.buffer[...] = inputs["ids"][..., None]
            if inputs["ids"].max() == 13:
                inputs["ids"][...] = 0
            return {"logits": self.buffer}

    monkeypatch.setattr(native, "has_core_ml", lambda: True)
    monkeypatch.setattr(ct.models, "MLModel", Model)
    monkeypatch.setattr(ct.models, "CompiledMLModel", type("Compiled", (Model,), {}))
    return models


def test_without_core_ml_only_the_portable_runtime_is_offered(tied, monkeypatch):
    monkeypatch.setattr(native, "has_core_ml", lambda: False)
    assert (default_runtime(), available_runtimes()) == ("portable", ("portable",))
    with pytest.raises(InputError, match=r"needs Core ML, on macOS"):
        open_package(tied, "native")
    with pytest.raises(InputError, match="did you mean 'native'"):
        open_package(tied, "Nativ")


def test_a_function_is_loaded_once_on_the_cpu(tied, loaded):
    program = open_package(tied)
    assert (program.runtime, loaded) == ("native", [])
    assert program.function() is program.function("main")
    assert [model.arguments for model in loaded] == [("Model", str(tied), ct.ComputeUnit.CPU_ONLY, None)]


def test_a_compiled_model_is_asked_for_its_function_by_name(merged, tmp_path, loaded):
    compiled = tmp_path / "model.mlmodelc"
    with pytest.raises(PackageError, match="no such compiled model"):
        open_compiled(compiled, merged)
    compiled.mkdir()
    open_compiled(compiled, merged).function("second")
    assert loaded[-1].arguments == ("Compiled", str(compiled), ct.ComputeUnit.CPU_ONLY, "second")


def test_outputs_are_kept_apart_from_core_mls_buffers(tied, loaded):
    usage, calls = Usage(), [{"ids": ints([1, 2])}, {"ids": ints([3, 4])}]
    results = open_package(tied).function().run_many(calls, usage)
    assert [result["logits"][0, :, 0].tolist() for result in results] == [[1, 2], [3, 4]]
    assert usage == Usage(calls=2, multiply_adds=None, bytes_in=16, bytes_out=2 * 2 * 96 * 4)


def test_a_call_that_writes_to_its_input_fails_and_spoils_nothing(tied, loaded):
    ids = ints([1, 13])
    with pytest.raises(RunError, match="changed the input 'ids'"):
        open_package(tied).function().run({"ids": ids})
    assert ids.tolist() == [[1, 13]]


@pytest.mark.parametrize(("kernel", "runtime"), [("23.6.0", "portable"), ("24.0.0", "native")])
def test_a_mac_before_macos_15_uses_the_portable_runtime(monkeypatch, kernel, runtime):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("platform.release", lambda: kernel)
    assert default_runtime() == runtime


def test_failures_become_vpacks_errors(tied, loaded, monkeypatch):
    function = open_package(tied).function()
    with pytest.raises(RunError, match="int32, not int64"):
        function.run({"ids": np.array([[1]])})
    with pytest.raises(RunError, match="Core ML failed: out of range"):
        function.run({"ids": ints([1, 96])})
    monkeypatch.setattr(ct.models, "MLModel", lambda *_, **__: 1 / 0)
    with pytest.raises(PackageError, match="Core ML cannot load 'main'"):
        open_package(tied).function()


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
