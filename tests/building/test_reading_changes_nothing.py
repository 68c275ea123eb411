"""Apple's library writes a package's Manifest.json anew whenever it opens the package."""

import shutil
from pathlib import Path

import coremltools as ct
import pytest

import vpack
from support.cli import invoke
from vpack.io.hashes import inventory

STORED = Path(__file__).parents[1] / "release/stored/v1"


@pytest.fixture
def old(tmp_path):
    """A release whose Manifest.json is not in Apple's order."""
    return shutil.copytree(STORED / "release", tmp_path / "old")


def test_opening_a_package_with_coremltools_changes_no_byte(release):
    before = inventory(release)
    packages = list(release.glob("Resources/*.mlpackage"))
    for package in packages:
        ct.models.MLModel(str(package), skip_model_load=True)
    assert len(packages) == 4, "some of one function, and one of several"
    assert inventory(release) == before


@pytest.mark.parametrize("mode", [0o755, 0o555])
def test_commands_that_read_touch_no_file_of_an_old_release(old, core_ml, mode):
    def stamps():
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in old.rglob("*")}

    for path in (old, *old.rglob("*")):
        path.chmod(mode if path.is_dir() else mode & 0o666)
    before = stamps()
    for command in (
        ("score", old, "--context", "the", " cat"),
        ("generate", old, "the"),
        ("evaluate", old, "--cases", STORED / "cases.jsonl"),
        ("diff", old, old),
        ("verify", old),
    ):
        core_ml.loaded.clear()
        result = invoke(*command)
        assert (result.exit_code, bool(core_ml.loaded)) == (0, True), result.stderr
        assert stamps() == before, command


@pytest.mark.parametrize("refuses", [(), [".mlmodelc"]])
def test_an_old_release_compiles_and_keeps_its_packages(old, xcrun, core_ml, refuses):
    core_ml.refuses = refuses
    assert vpack.compile(old).report.gates[-1].name == "native"
    package = "TinyMergedINT8.mlpackage"
    assert inventory(old / "Packages" / package) == inventory(STORED / "release/Resources" / package)
    assert vpack.verify(old, "native").passed
