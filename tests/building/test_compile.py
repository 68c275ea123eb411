"""Compiling, against a stand-in xcrun. Nothing here runs Xcode or Core ML."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.io.hashes import inventory, sha256_folder


@pytest.fixture
def release(stateless_release, tmp_path):
    return shutil.copytree(stateless_release, tmp_path / "my releases" / "xx")


@pytest.fixture
def all_graphs(tiny_release, tmp_path):
    return shutil.copytree(tiny_release, tmp_path / "all graphs" / "xx")


def read(path):
    return json.loads(path.read_bytes())


def hashes(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_compiled_models_take_the_place_of_the_packages(all_graphs, tiny_release, xcrun):
    release = all_graphs
    result = invoke("compile", release, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert "no Core ML" in report["not_run"]["native"]
    assert "native" not in [gate["name"] for gate in report["gates"] + read(release / "manifest.json")["gates"]]
    client = read(release / "Resources/TinyManifest.json")
    assert client["compiled"]
    assert not list(release.glob("Resources/*.mlpackage"))
    for graph in client["graphs"].values():
        model = release / "Resources" / graph["resource"]
        assert (model.suffix, len(hashes(model))) == (".mlmodelc", 5)
        assert graph["compiled_files_sha256"] == hashes(model)
        package = f"{model.stem}.mlpackage"
        assert hashes(release / "Packages" / package) == hashes(tiny_release / "Resources" / package)
    assert read(release / "TinyFixtures.json") == read(tiny_release / "TinyFixtures.json")
    assert vpack.score(release, "the", [" cat"]).sums == vpack.score(tiny_release, "the", [" cat"]).sums


def test_a_compiled_release_compiles_again_to_the_same_and_is_verified(release, xcrun):
    vpack.compile(release)
    assert vpack.verify(release).passed
    once = read(release / "manifest.json")
    assert "not run" in invoke("compile", release).stdout
    assert read(release / "manifest.json") == once
    (release / "Resources/TinyINT8.mlmodelc/model.mil").write_text("changed")
    assert not vpack.verify(release).passed


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("fails", 1, "TinyRankINT8.mlpackage: coremlcompiler failed with status 1 (coremlc: error: compiler error)"),
        ("writes half", 1, "wrote no whole TinyINT8.mlmodelc"),
        ("no Xcode", 2, "install Xcode 16"),
        ("no xcrun", 2, "this machine has no xcrun"),
        ("changed file", 1, "TinyFixtures.json: truncated"),
    ],
)
def test_a_failure_leaves_the_release_as_it_was(all_graphs, xcrun, monkeypatch, fault, status, message):
    release = all_graphs
    monkeypatch.setenv("XCRUN_FAULT", fault)
    if fault == "no xcrun":
        monkeypatch.setenv("PATH", str(release))
    if fault == "changed file":
        (release / "TinyFixtures.json").write_text("{}")
    before = inventory(release.parent)
    result = invoke("compile", release)
    assert result.exit_code == status
    assert message in result.stderr
    assert inventory(release.parent) == before


@pytest.mark.parametrize(("loads_compiled", "ran"), [(True, "Resources/*.mlmodelc"), (False, "Packages/*.mlpackage")])
def test_the_native_gate_is_bound_to_what_ran(release, xcrun, core_ml, loads_compiled, ran):
    core_ml.refuses = () if loads_compiled else [".mlmodelc"]
    built = vpack.compile(release)
    gate = built.report.gates[-1]
    assert (gate.name, gate.runtime, gate.passed) == ("native", "native", True)
    assert gate.packages == {path.name: sha256_folder(path) for path in release.glob(ran)}
    assert built.manifest.gates[-1] == gate.record
    assert "native" not in built.report.not_run
    assert ("compiled models" in built.report.not_run) != loads_compiled
    assert read(release / "TinyFixtures.json")["runtime"] == "portable"
    verified = vpack.verify(release, "native")
    assert verified.passed
    assert [one.packages for one in verified.gates if one.name == "probes"] == [gate.packages]
    assert {Path(name).suffix for name, *_ in core_ml.loaded} == {Path(ran).suffix}
    assert vpack.compile(release).manifest == built.manifest


def test_core_ml_loads_every_function_of_every_compiled_model(all_graphs, xcrun, core_ml):
    gate = vpack.compile(all_graphs).report.gates[-1]
    assert set(gate.packages) == {name for name, *_ in core_ml.loaded}
    assert (gate.passed, len(gate.packages), len(core_ml.loaded)) == (True, 4, 7)


def test_other_numbers_from_core_ml_stop_the_compile(release, xcrun, core_ml):
    core_ml.drift, before = 0.01, inventory(release)
    with pytest.raises(vpack.CheckError, match="the native gate failed") as raised:
        vpack.compile(release)
    assert read(raised.value.report)["passed"] is False
    assert inventory(release) == before
    core_ml.drift = 0
    vpack.compile(release)
    assert not raised.value.report.exists()


def test_the_plugin_that_wrote_the_documents_is_asked_for(release, xcrun):
    manifest = read(release / "manifest.json")
    manifest["hooks"]["client_documents"] = "vpack-xx 1.0"
    (release / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(vpack.InputError, match=r"vpack-xx 1.0 \(language 'xx'\), which is not installed"):
        vpack.compile(release)

    # The hook gets the texts as the build kept them, and this model has no prompt that could use a reading.
    kept = replace(tiny.TEXTS, scoring=tuple(replace(pool, reading=None) for pool in tiny.TEXTS.scoring))

    class Renaming(tiny.Plugin):
        @vpack.hookimpl
        def client_documents(self, release, texts):
            return [
                vpack.Document("Resources/App.txt", f"{release.resource_name('stateless')} {texts == kept}".encode())
            ]

    vpack.compile(release, language=vpack.Language("xx", Renaming()))
    assert (release / "Resources/App.txt").read_text() == "TinyINT8.mlmodelc True"
    assert not (release / "TinyFixtures.json").exists()


def test_build_compiles_where_it_can_as_compile_would(plugin, tiny_source, xcrun, tmp_path, monkeypatch):
    output = tmp_path / "xx"
    options = {"source": tiny_source, "graphs": "stateless,kv", "merge": True, "output": output, "force": True}
    compiled = vpack.build("xx", **options)
    [model] = output.glob("Resources/*.mlmodelc")
    assert {entry.compiled for entry in compiled.manifest.graphs.values()} == {f"Resources/{model.name}"}

    monkeypatch.setenv("XCRUN_FAULT", "no Xcode")
    vpack.build("xx", **options)
    assert not list(output.rglob("*.mlmodelc"))

    monkeypatch.delenv("XCRUN_FAULT")
    assert vpack.compile(output).manifest == compiled.manifest
    client = read(output / "Resources" / compiled.manifest.client_manifest)
    assert client["compiled"]
    assert all(graph["compiled_files_sha256"] == hashes(model) for graph in client["graphs"].values())
