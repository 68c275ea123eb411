"""Choosing the back end: what is refused before any work, and life without the extra."""

import subprocess
import sys
from pathlib import Path

import pytest

import vpack
from support.cli import invoke

STORED = Path(__file__).parents[2] / "release/stored/v2-core-ai"
INSTALL = 'pip install "vpack-coreml[coreai]"'


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"backend": "coreia"}, "unknown back end 'coreia'; did you mean 'coreai'"),
        ({"recipe": "pal3-r2"}, "a Core AI package cannot hold pal3-r2"),
        ({"overrides": {"*.up.*": "pal3"}}, "a Core AI package cannot hold pal3"),
        ({"require_compiled": True}, "require_compiled is for Core ML"),
    ],
)
def test_what_core_ai_cannot_do_is_refused_before_any_work(tmp_path, options, words):
    steps = []
    with pytest.raises(vpack.InputError, match=words):
        vpack.build("zh", output=tmp_path / "out", progress=steps.append, **{"backend": "coreai"} | options)
    assert (steps, list(tmp_path.iterdir())) == ([], [])


def test_a_config_cannot_put_a_core_ai_target_in_its_swift_package(tmp_path):
    text = '[defaults]\nlang = "zh"\n[targets.old]\n[targets.new]\nbackend = "CoreAI"\n[swift]\noutput = "Models"\n'
    (config := tmp_path / "vpack.toml").write_text(text)
    with pytest.raises(vpack.InputError, match=r"targets.new: builds for Core AI.*swift.targets"):
        vpack.build_config(config)
    assert list(tmp_path.iterdir()) == [config]


@pytest.fixture
def no_extra(monkeypatch):
    for module in ("coreai", "coreai_torch"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize(
    "arguments",
    [
        ["build", "--lang", "zh", "--backend", "coreai"],
        ["verify", STORED],
        ["score", STORED, "cat"],
        ["inspect", STORED],
    ],
    ids=lambda arguments: arguments[0],
)
def test_without_the_extra_the_error_gives_the_install_command(no_extra, arguments):
    result = invoke(*arguments)
    assert result.exit_code == 2
    assert INSTALL in result.stderr


@pytest.mark.full
def test_doctor_tries_core_ai_where_it_is_installed(converter):
    found = vpack.doctor()
    assert (found.passed, found.runtimes) == (True, ("portable", "coreai"))
    assert [check.name for check in found.checks[2:]] == ["convert (coreai)", "run (coreai)"]


def test_without_the_extra_doctor_passes_and_gives_the_install_command(no_extra):
    result = invoke("doctor")
    assert result.exit_code == 0
    assert INSTALL in result.stdout
    assert "(coreai)" not in result.stdout


@pytest.mark.full
def test_a_core_ml_build_imports_none_of_it_and_running_needs_no_torch(tiny_source, tmp_path):
    def modules(code):
        script = f"import sys, vpack; {code}; print(*sys.modules)"
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    built = modules(f"vpack.build('zh', source='{tiny_source}', graphs='stateless', output='{tmp_path}/out')")
    assert [name for name in built if name.startswith(("coreai", "vpack.backends.coreai."))] == []
    assert {"coreai", "torch", "coremltools"} & set(modules(f"assert vpack.verify('{STORED}').passed")) == {"coreai"}
