"""Whole builds on a machine with Xcode, Core ML or both. Those are stand-ins here."""

import json
import subprocess
import sys

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.io.hashes import inventory
from vpack.release.report import Report

NOT_LOADED = "Warning: Core ML did not load the compiled models that the app ships"


@pytest.fixture
def build(tiny_source, tmp_path):
    return lambda **options: tiny.build(tiny_source, tmp_path / "out", **{"graphs": "stateless"} | options)


@pytest.mark.parametrize("no_compile", [False, True])
def test_without_compiling_core_ml_is_one_more_gate(build, stateless_release, core_ml, request, no_compile):
    if no_compile:
        request.getfixturevalue("xcrun")
    built = build(no_compile=no_compile)
    *usual, native = built.report.gates
    elsewhere = Report.read(stateless_release)
    assert [gate.record for gate in usual] == [gate.record for gate in elsewhere.gates]
    assert (native.name, native.runtime, native.passed) == ("native", "native", True)
    assert set(native.packages) == {name for name, *_ in core_ml.loaded} == {"TinyINT8.mlpackage"}
    assert set(built.report.not_run) == set(elsewhere.not_run) - {"native"}
    assert (built.output / "manifest.json").read_bytes() == (stateless_release / "manifest.json").read_bytes()
    assert vpack.verify(built.output).passed


@pytest.mark.parametrize(
    ("fault", "cause"), [(("drift", 0.01), "probes.json"), (("refuses", [".mlpackage"]), "cannot load")]
)
def test_core_ml_can_fail_a_build_that_is_not_compiled(build, core_ml, tmp_path, fault, cause):
    setattr(core_ml, *fault)
    with pytest.raises(vpack.CheckError, match=f"the native gate failed.*{cause}") as raised:
        build()
    report = Report.read(raised.value.report.parent)
    assert (report.passed, report.gates[-1].name, "native" in report.not_run) == (False, "native", False)
    assert not (tmp_path / "out").exists()


def test_a_mac_is_not_asked_for_when_an_earlier_gate_fails_on_one(build, core_ml):
    with pytest.raises(vpack.CheckError, match="the quality gate failed") as raised:
        build(limits={"mean_kl": 1e-12})
    assert Report.read(raised.value.report.parent).not_run["native"] == "an earlier gate failed"


def test_require_compiled_passes_only_if_the_shipped_model_ran(build, xcrun, core_ml):
    built = build(require_compiled=True)
    assert list(built.report.gates[-1].packages) == ["TinyINT8.mlmodelc"]
    core_ml.refuses, before = [".mlmodelc"], inventory(built.output)
    with pytest.raises(vpack.CheckError, match=r"the native gate failed.*made for another platform"):
        build(require_compiled=True, force=True)
    result = invoke("compile", built.output, "--require-compiled", "--json")
    assert result.exit_code == 1
    assert not Report.read(built.output.with_name("out.failed")).passed
    assert "Resources/TinyINT8.mlmodelc: Core ML cannot load" in json.loads(result.stdout)["error"]
    assert inventory(built.output) == before


@pytest.mark.parametrize(("has", "lacks"), [("xcrun", "Core ML"), ("core_ml", "Xcode")])
def test_require_compiled_is_refused_first_where_it_cannot_be_met(stateless_release, tmp_path, request, has, lacks):
    request.getfixturevalue(has)
    for command in (("build", "--lang", "zh", "--output", tmp_path / "out"), ("compile", stateless_release)):
        result = invoke(*command, "--require-compiled")
        assert result.exit_code == 2
        assert result.stderr.startswith("error: --require-compiled needs"), "no stage has begun"
        assert f"has no {lacks}" in result.stderr


def test_require_compiled_contradicts_no_compile():
    result = invoke("build", "--lang", "zh", "--no-compile", "--require-compiled")
    assert result.exit_code == 2
    assert "no_compile and require_compiled contradict" in result.stderr


@pytest.mark.parametrize("refuses", [(), [".mlmodelc"]])
def test_the_terminal_says_what_ran_where(plugin, tiny_source, xcrun, core_ml, tmp_path, refuses):
    core_ml.refuses, out = refuses, tmp_path / "out"
    build = ("build", "--lang", "xx", "--source", tiny_source, "--graphs", "stateless", "--output", out)
    for command in (build, ("compile", out)):
        lines = invoke(*command).stdout.splitlines()
        assert "Checks" in lines
        assert "Run on vpack's portable runtime, not Core ML: fp32, compressed, quality" in lines
        assert "Run on Core ML on this Mac: native" in lines
        assert any(line.startswith(NOT_LOADED) for line in lines) == bool(refuses)


@pytest.mark.parametrize("refuses", [(), [".mlmodelc"]])
def test_verify_says_when_the_shipped_model_did_not_load(build, xcrun, core_ml, refuses):
    core_ml.refuses = refuses
    release = build().output
    for runtime in ("native", "portable"):
        result = invoke("verify", release, "--runtime", runtime)
        assert (result.exit_code, NOT_LOADED in result.stdout) == (0, bool(refuses))
        assert ("Run on Core ML on this Mac: probes" in result.stdout) == (runtime == "native")


def test_other_tests_find_neither_xcode_nor_core_ml_even_in_a_child():
    script = """
import os, platform, sys
from vpack.backends.coreml.apple_tools import find_compiler, has_core_ml
assert find_compiler() is None
sys.platform, platform.uname = "darwin", lambda: os.uname_result(("Darwin", "mac", "25.0.0", "", "arm64"))
assert not has_core_ml()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
