"""The shipped configs, and the examples and tables of the pages on releases."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import vpack
from support import vimeml
from support.cli import invoke
from support.manual import ROOT, code_in
from vpack.building.assemble import STARTER_NOTE
from vpack.config.file import read_config
from vpack.config.settings import NAME_KEYS, Limits, Settings
from vpack.model.weights import model_sha256


def page(name):
    return (ROOT / "docs/reference" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return code_in(f"docs/reference/{name}", language)


def keys_in_tables(name):
    cells = re.findall(r"^\| (.*?) \|", page(name), re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


@pytest.mark.full
def test_the_commands_of_the_release_page(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    printed = ""
    for line in "".join(blocks("releases.md", "sh")).splitlines():
        command, _, file = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("="))
            continue
        if "--target" in arguments:  # it is built a second time, from an empty cache
            arguments += ["--graphs", "stateless"]
        result = invoke(*arguments)
        assert (program, result.exit_code) == ("vpack", 0), result.stderr
        printed += result.stdout
        if file:
            Path(file).write_text(result.stdout)
    assert "3 of 3 targets built\n" in printed
    assert json.loads(Path("ja.json").read_text())["targets"][0]["passed"]
    assert not any(tmp_path.glob("ci-cache/*/*"))
    exported = vpack.load_language("zh").load_bundle(vpack.Source(Path("models/zh")))
    assert model_sha256(exported) == vpack.Release.open("dist/zh-batch").manifest.model_sha256


def test_the_mistake_of_the_config_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("release.toml").write_text(blocks("config.md", "toml")[1])
    assert [invoke("build", "--config", "release.toml").stderr] == blocks("config.md", "text")


@pytest.mark.full
def test_the_example_of_the_config_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("release.toml").write_text(blocks("config.md", "toml")[0])
    assert invoke("build", "--config", "release.toml").exit_code == 0
    assert Path("dist/small/Resources/ChineseRanker.mlpackage").is_dir()
    assert Path("Models/Sources/VPackModels/Releases/small/ChineseRanker.mlpackage").is_dir()


@pytest.mark.full
def test_the_compact_config_runs_as_it_is(tmp_path):
    result = vpack.build_config(ROOT / "configs/compact.toml", output=tmp_path)
    assert result.exit_status == 0, [target.error for target in result.targets]
    assert sorted(path.stem for path in tmp_path.glob("*/Resources/*.mlpackage")) == ["Chinese", "Japanese"]
    assert [target.built.report.notes for target in result.targets] == [(STARTER_NOTE,)] * 2


def test_the_template_is_valid_with_its_commented_keys_too(tmp_path):
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (ROOT / "configs/real-models.toml").read_text())
    (tmp_path / "all.toml").write_text(text.replace('"..."', f'"{"0" * 64}"'))
    assert read_config(tmp_path / "all.toml", {})[1].settings.limits.top1_loss == 0.005


def test_every_key_is_documented(tiny_release):
    assert keys_in_tables("config.md") == {*Settings.model_fields, *Limits.model_fields, *NAME_KEYS}
    for path in tiny_release.glob("**/*.json"):
        if path.parent.suffix != ".mlpackage":
            document = json.loads(path.read_text())
            newest = re.search(rf"\| `{document.pop('format')}` \| (\d+) \|", page("formats.md"))[1]
            assert document.pop("format_version") <= int(newest)
            assert set(document) <= keys_in_tables("formats.md"), path.name


@pytest.mark.full
def test_the_examples_of_the_compression_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vpack.compression.calibration.MAX_TOKENS", 2048)  # three full calibrations take a minute
    small = vimeml.write_model(tmp_path / "zh", "zh", n_layers=1, context_length=48).bundle
    for line in blocks("compression.md", "sh")[0].splitlines():
        source = () if "--max-size" in line else ("--source", small)  # the budget is meant for the starter
        result = invoke(*line.split()[1:], "--graphs", "stateless", *source)
        assert result.exit_code == 0, result.stderr
    packages = Path("dist/zh-small/Resources").glob("*.mlpackage")
    sizes = [sum(file.stat().st_size for file in package.rglob("*") if file.is_file()) for package in packages]
    assert 2.7e6 < max(sizes) <= 2.8e6
    Path("release.toml").write_text(blocks("compression.md", "toml")[0])
    [target] = vpack.build_config("release.toml", graphs="stateless", source=small).targets
    assert {tensor.format for tensor in target.built.manifest.tensors} == {"fp32", "int8-b32", "int4-b32", "pal6-r8"}
