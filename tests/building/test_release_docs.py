"""The shipped configs, and the examples and tables of the pages on releases."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import vpack
from support.cli import invoke
from vpack.building.assemble import STARTER_NOTE
from vpack.config.file import read_config
from vpack.config.settings import NAME_KEYS, Limits, Settings

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def keys_in_tables(name):
    cells = re.findall(r"^\| (.*?) \|", page(name), re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def test_the_commands_of_the_release_page(tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    script = 'vpack() { "$0" -m vpack "$@"; }\n' + "".join(blocks("releases.md", "sh"))
    result = subprocess.run(["sh", "-ec", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "3 of 3 targets built\n" in result.stdout
    assert json.loads((tmp_path / "ja.json").read_text())["targets"][0]["passed"]
    assert not any(tmp_path.glob("ci-cache/*/*"))

    exported = vpack.build("zh", source=tmp_path / "models/zh", graphs="batch", output=tmp_path / "exported").manifest
    direct = vpack.Release.open(tmp_path / "dist/zh-batch").manifest
    assert exported.files_under("Resources") == direct.files_under("Resources") != {}


def test_the_examples_of_the_config_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good, bad = blocks("config.md", "toml")
    Path("release.toml").write_text(bad)
    assert [invoke("build", "--config", "release.toml").stderr] == blocks("config.md", "text")
    Path("release.toml").write_text(good)
    assert invoke("build", "--config", "release.toml").exit_code == 0
    assert Path("dist/small/Resources/ChineseRanker.mlpackage").is_dir()
    assert Path("Models/Sources/VPackModels/Releases/small/ChineseRanker.mlpackage").is_dir()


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


def test_the_examples_of_the_compression_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vpack.compression.calibration.MAX_TOKENS", 2048)  # three full calibrations take a minute
    for line in blocks("compression.md", "sh")[0].splitlines():
        assert invoke(*line.split()[1:]).exit_code == 0
    packages = Path("dist/zh-small/Resources").glob("*.mlpackage")
    sizes = [sum(file.stat().st_size for file in package.rglob("*") if file.is_file()) for package in packages]
    assert 1.2e6 < max(sizes) <= 1.3e6
    Path("release.toml").write_text(blocks("compression.md", "toml")[0])
    [target] = vpack.build_config("release.toml").targets
    assert {tensor.format for tensor in target.built.manifest.tensors} == {"fp32", "int8-b32", "int4-b32", "pal6-r8"}
