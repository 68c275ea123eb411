import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import vpack
from support.cli import invoke, run
from vpack.backends.coreml import convert


def test_a_scaffolded_plugin_installs_conforms_and_builds(tiny_source, tmp_path, monkeypatch):
    project, site = tmp_path / "my plugin", tmp_path / "site"
    assert invoke("plugins", "new", "ko", project).exit_code == 0
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, project], check=True)
    monkeypatch.syspath_prepend(site)

    checked = json.loads(invoke("plugins", "check", "ko", "--json").stdout)
    assert checked["passed"], checked
    assert list(checked["not_run"]) == ["load_cases"]
    assert invoke("build", "--lang", "ko", "--source", tiny_source, "--output", tmp_path / "ko").exit_code == 0
    assert vpack.Release.open(tmp_path / "ko").manifest.hooks["fixture_texts"] == "vpack-ko 0.1.0"
    assert (tmp_path / "ko/Resources/KoLMManifest.json").is_file()
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project, check=True)


@pytest.mark.parametrize(("code", "message"), [("../ko", "cannot be a"), ("ZH", "taken by"), ("ko", "not an empty")])
def test_the_scaffold_overwrites_nothing(tmp_path, code, message):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(vpack.InputError, match=message):
        vpack.new_plugin(code, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("code", ["ja", "zh"])
def test_the_built_in_plugins_conform(code):
    result = vpack.testing.check_plugin(code)
    assert result.passed, str(result)
    assert "starter" in result.checks[1].detail


def test_listing_imports_nothing_heavy(tmp_path, monkeypatch):
    """The heavy libraries cannot be imported here, so a plugin that needed one would be listed as broken."""
    for name in ("numpy", "pydantic", "torch"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    script = """
import vpack
states = {plugin.code: plugin.error for plugin in vpack.list_plugins()}
assert states == {"ja": None, "zh": None}, states
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_doctor_runs_a_model_and_reports_a_converter_that_fails(monkeypatch):
    found = json.loads(invoke("doctor", "--json").stdout)
    assert found["passed"]
    assert found["versions"]["coremltools"]
    assert [trial["name"] for trial in found["trials"]][:2] == ["convert", "run (portable)"]
    monkeypatch.setattr(convert, "convert", lambda *_, **__: 1 / 0)
    result = invoke("doctor")
    assert result.exit_code == 1
    assert "FAILED  ZeroDivisionError" in result.stdout


def test_build_and_doctor_name_the_supported_platforms_where_coremltools_has_no_native_code(tmp_path, monkeypatch):
    installed = Path(find_spec("coremltools").origin).parent
    (source := tmp_path / "coremltools").mkdir()
    for path in installed.iterdir():
        if path.suffix != ".so":
            (source / path.name).symlink_to(path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    built, doctor = run("build", "--lang", "zh", cwd=tmp_path), run("doctor", "--json")
    [trial] = [each for each in json.loads(doctor.stdout)["trials"] if each["name"] == "convert"]
    assert (built.returncode, doctor.returncode) == (2, 1)
    assert built.stderr == f"error: {trial['detail']}\n"
    assert "Python 3.11 to 3.13, on Linux x86-64 or a Mac" in built.stderr


@pytest.mark.parametrize("flag", ["--source", "--cases"])
def test_a_wrong_path_is_not_blamed_on_the_plugin(flag, tmp_path):
    result = invoke("plugins", "check", "zh", flag, tmp_path / "missing")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "missing: no such file" in result.stderr
