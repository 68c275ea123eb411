import json
import os
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import vpack
from support import tiny, vimeml
from support.cli import invoke, run
from vpack.backends.coreml import convert


@pytest.fixture
def _no_core_ai(monkeypatch):
    """As without the extra; tests/backends/coreai has the doctor's checks of it."""
    monkeypatch.setattr("vpack.commands.doctor.missing_module", lambda extra: extra)


def test_a_scaffolded_plugin_builds(install, tiny_source, tmp_path):
    project, out = tmp_path / "my plugin", tmp_path / "out"
    assert invoke("plugins", "new", "qq", project).exit_code == 0
    shutil.copytree(project / "src", install(""), dirs_exist_ok=True)  # a package is found before a module
    assert "vpack train" in (project / "README.md").read_text()
    assert "vpack train" in invoke("build", "--lang", "qq", "--output", out).stderr
    build = ("build", "--lang", "qq", "--source", tiny_source, "--graphs", "stateless", "--output", out)
    assert "give --texts FILE" in invoke(*build).stderr
    (texts := tmp_path / "texts.txt").write_text("\n".join(tiny.TEXTS.quality))
    result = invoke(*build, "--texts", texts)
    assert result.exit_code == 0, result.stderr
    assert vpack.Release.open(out).manifest.hooks["fixture_texts"] == "vpack-qq 1.2"
    assert (out / "Resources/QqLMManifest.json").is_file()


@pytest.mark.full
def test_a_scaffolded_plugin_installs_and_passes_its_own_test_of_conformance(tmp_path, monkeypatch):
    project, site = tmp_path / "my plugin", tmp_path / "site"
    vpack.new_plugin("ko", project)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, project], check=True)
    monkeypatch.syspath_prepend(site)
    assert vpack.load_language("ko").provider == "vpack-ko 0.1.0"
    assert Path(sys.modules["vpack_ko"].__file__).is_relative_to(site)
    runpy.run_path(project / "tests/test_plugin.py")["test_the_plugin_conforms"]()


@pytest.mark.parametrize(("code", "message"), [("../ko", "cannot be a"), ("ZH", "taken by"), ("ko", "not an empty")])
def test_the_scaffold_overwrites_nothing(tmp_path, code, message):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(vpack.InputError, match=message):
        vpack.new_plugin(code, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.full
@pytest.mark.parametrize("code", ["ja", "zh"])
def test_the_built_in_plugins_conform(code, tmp_path):
    source = vimeml.write_model(tmp_path, code, n_layers=1, context_length=48).bundle
    checked = json.loads(invoke("plugins", "check", code, "--source", source, "--json").stdout)
    assert checked["passed"], checked
    assert list(checked["not_run"]) == ["load_cases"]


def test_listing_imports_nothing_heavy(tmp_path, monkeypatch):
    """The heavy libraries cannot be imported here, so a plugin that needed one would be listed as broken."""
    for name in ("numpy", "pydantic", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """
import vpack
states = {plugin.code: plugin.error for plugin in vpack.list_plugins()}
assert states == {"en": None, "ja": None, "zh": None}, states
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.usefixtures("_no_core_ai")
def test_doctor_runs_a_model_and_reports_a_converter_that_fails(monkeypatch):
    found = json.loads(invoke("doctor", "--json").stdout)
    assert found["passed"]
    assert found["versions"]["coremltools"]
    assert [check["name"] for check in found["checks"]] == ["convert", "run (portable)"]
    monkeypatch.setattr(convert, "convert", lambda *_, **__: 1 / 0)
    result = invoke("doctor")
    assert result.exit_code == 1
    assert "FAILED  ZeroDivisionError" in result.stdout


@pytest.mark.usefixtures("_no_core_ai")
def test_build_and_doctor_name_the_supported_platforms_where_coremltools_has_no_native_code(tmp_path, monkeypatch):
    installed = Path(find_spec("coremltools").origin).parent
    (source := tmp_path / "coremltools").mkdir()
    for path in installed.iterdir():
        if path.suffix != ".so":
            (source / path.name).symlink_to(path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "coremltools", raising=False)
    built, doctor = run("build", "--lang", "zh", cwd=tmp_path), invoke("doctor", "--json")
    [check] = [each for each in json.loads(doctor.stdout)["checks"] if each["name"] == "convert"]
    assert (built.returncode, doctor.exit_code) == (2, 1)
    assert built.stderr == f"error: {check['detail']}\n"
    assert "Python 3.11 to 3.13, on Linux x86-64 or a Mac" in built.stderr


@pytest.mark.parametrize("flag", ["--source", "--cases", "--texts"])
def test_a_wrong_path_is_not_blamed_on_the_plugin(flag, tmp_path):
    result = invoke("plugins", "check", "zh", flag, tmp_path / "missing")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "missing: no such file" in result.stderr
