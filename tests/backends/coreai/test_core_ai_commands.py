"""Each command on the stored Core AI release, whole and damaged. Nothing here converts to Core AI."""

import hashlib
import re
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import vpack
from support import core_ai, tiny
from support.cli import invoke
from vpack.release.manifest import listed_files

STORED = Path(__file__).parents[2] / "release/stored/v2-core-ai"
CORE_ML = STORED.with_name("v2-words") / "release"
RUNTIME = "Apple's Core AI runtime on this machine's CPU"


@pytest.fixture
def ai_copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "dist/xx")


@pytest.fixture
def ai_package(ai_copy):
    return ai_copy / "Resources/TinyKVINT8.aimodel"


@pytest.mark.parametrize(
    "arguments",
    [
        ["verify"],
        ["score", "--context", "the cat", " sat", " ran"],
        ["complete", "the c"],
        ["generate", "the cat"],
        ["inspect"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_command_works_and_says_nothing_of_core_ml(arguments, capfd):
    result = invoke(arguments[0], STORED, *arguments[1:])
    assert (result.exit_code, result.stderr, capfd.readouterr().err) == (0, "", "")
    assert "Core ML" not in result.stdout
    assert (RUNTIME in result.stdout) == (arguments == ["verify"])


def test_a_package_refuses_the_other_back_ends_runtime():
    with pytest.raises(vpack.InputError, match="choose coreai"):
        vpack.open_package(next(STORED.glob("Resources/*.aimodel")), "portable")


def test_a_build_without_the_flag_names_the_other_back_end(ai_copy, tiny_source):
    with pytest.raises(vpack.InputError, match="it is for Core AI, and this build is for Core ML"):
        tiny.build(tiny_source, ai_copy, graphs="stateless")


@pytest.mark.parametrize(
    "arguments", [["compile"], ["compile", "--require-compiled"], ["swift", "--output", "Models"]], ids=" ".join
)
def test_commands_for_core_ml_say_so(ai_copy, arguments, monkeypatch):
    monkeypatch.chdir(ai_copy.parent)
    result = invoke(arguments[0], ai_copy, *arguments[1:])
    assert result.exit_code == 2
    assert f"`vpack {arguments[0]}` is for Core ML releases" in result.stderr
    assert [path.name for path in ai_copy.parent.iterdir()] == ["xx"]


def test_each_back_end_refuses_the_runtimes_of_the_other():
    for release, runtime in ((STORED, "portable"), (STORED, "native"), (CORE_ML, "coreai")):
        with pytest.raises(vpack.InputError, match=r"does not run Core (AI|ML) packages; choose"):
            vpack.verify(release, runtime)


def test_diff_shows_how_far_the_two_back_ends_differ():
    shown = invoke("diff", STORED, CORE_ML).stdout
    assert re.search(r"largest difference \d\.\de-0[5-9]", shown)
    assert RUNTIME in shown


def with_new_hashes(release):
    replace(vpack.Release.open(release).manifest, files=listed_files(release)).write(release)


def test_a_changed_weight_fails_verify_even_with_new_hashes(ai_copy, ai_package):
    core_ai.change_one_weight(ai_package, "blocks.0.attention.qkv.weight")
    assert vpack.verify(ai_copy).gates[-1].name == "files"
    with_new_hashes(ai_copy)
    assert not vpack.verify(ai_copy).passed


def test_a_fault_in_a_saved_graph_fails_the_probes_and_the_other_witness(ai_copy, ai_package):
    core_ai.swap_inputs(ai_package, "key_cache", "value_cache")
    with_new_hashes(ai_copy)
    assert [gate.name for gate in vpack.verify(ai_copy).gates if not gate.passed] == ["probes"]
    assert "they DO NOT agree" in invoke("diff", CORE_ML, ai_copy).stdout


def flip_a_byte(package):
    data = bytearray((path := package / "main.mlirb").read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def with_other_bytes(package):
    (package / "main.mlirb").write_bytes(b"no program")
    (package / "main.hash").write_bytes(hashlib.sha256(b"no program").digest())


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (flip_a_byte, "main.mlirb does not have the hash in main.hash"),
        (with_other_bytes, "Core AI cannot read it"),
        (lambda package: (package / "metadata.json").write_text("{"), "Core AI cannot read it"),
        (lambda package: (package / "main.hash").unlink(), "it has no main.hash"),
        (shutil.rmtree, "no such"),
        (partial(core_ai.change_ranges, change=lambda ranges: ranges.update(main=3)), "not a table of input shapes"),
        (
            partial(core_ai.change_ranges, change=lambda ranges: ranges["main"]["position"].update(high=[2])),
            "which metadata.json contradicts",
        ),
    ],
)
def test_a_damaged_package_gets_one_message(ai_package, damage, words):
    damage(ai_package)
    result = invoke("inspect", ai_package)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert words in result.stderr
