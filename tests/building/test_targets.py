import json

import pytest

import vpack
from support.cli import invoke
from vpack.building import job


@pytest.fixture
def config(plugin, tiny_source, tmp_path):
    def write(targets):
        defaults = f'[defaults]\nlang = "xx"\nsource = "{tiny_source}"\ngraphs = "stateless"\noutput = "out"\n'
        (tmp_path / "release.toml").write_text(f"{defaults}[targets]\n{targets}")
        return tmp_path / "release.toml"

    return write


def test_failed_targets_do_not_stop_the_others(config, tmp_path):
    path = config('missing.source = "nowhere"\nstrict.limits.mean_kl = 1e-12\ngood.model_version = "7"')
    result = invoke("build", "--config", path)
    assert (result.exit_code, "1 of 3 targets built" in result.stdout) == (2, True)
    assert f"target missing: {tmp_path / 'nowhere'}: no such file" in result.stderr
    assert "target strict: the quality gate failed" in result.stderr
    assert sorted(folder.name for folder in (tmp_path / "out").iterdir()) == ["good", "strict.failed"]

    result = invoke("build", "--config", path, "--target", "strict", "--target", "good", "--force", "--json")
    strict, good = json.loads(result.stdout)["targets"]
    assert (result.exit_code, strict["passed"], good["passed"], good["model_version"]) == (1, False, True, "7")
    assert strict["report"] == str(tmp_path / "out/strict.failed/report.json")


def test_a_crash_fails_one_target(config, monkeypatch):
    monkeypatch.setattr(job, "require_inputs", lambda settings: 1 / (settings.model_version is None))
    first, second = vpack.build_config(config('a.model_version = "1"\nb = {}')).targets
    assert ("unexpected ZeroDivisionError" in str(first.error), second.built.report.passed) == (True, True)


def test_colliding_names_fail_and_identical_files_are_noted(config):
    names = '{ stateless = "tinyint8", manifest = "Other.json" }'
    path = config(f'a = {{}}\nb = {{ recipe = "int8-channel", resource_names = {names} }}')
    result = invoke("build", "--config", path)
    assert (result.exit_code, "2 of 2 targets built, but their resource names collide" in result.stdout) == (1, True)
    assert "targets a and b both write TinyINT8.mlpackage, with different content" in result.stderr
    assert "both write TinyTokenizer.model, with the same content" in result.stdout
