import json
import shutil

import pytest

import vpack
from support.cli import invoke
from vpack.files.hashes import hash_file, inventory
from vpack.files.text import json_bytes

WEIGHTS = "Resources/TinyKVINT8.mlpackage/Data/com.apple.CoreML/weights/weight.bin"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_bytes(json_bytes(document))


def relist(release, name):
    edit(release / "manifest.json", lambda manifest: manifest["files"].update({name: hash_file(release / name)}))


def flip(path, count=1):
    data = bytearray(path.read_bytes())
    for index in range(1000, 1000 + count):
        data[index] ^= 0x55
    path.write_bytes(data)


def failed(release):
    return [gate.name for gate in vpack.verify(release).gates if not gate.passed]


def test_a_copy_passes_without_its_plugin_or_reports_and_with_stray_files(release):
    for name in ("report.json", "report.html"):
        (release / name).unlink()
    for name in (".DS_Store", "Resources/._TinyKVINT8.mlpackage", "Resources/TinyKVINT8.mlpackage/.DS_Store"):
        (release / name).write_text("stray")
    before, result = inventory(release), invoke("verify", release, "--json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["passed"], answer["not_run"]) == (0, True, {})
    assert [gate["name"] for gate in answer["gates"]] == ["files", "lint", "probes", "gated"]
    assert inventory(release) == before


def test_every_faulty_file_is_named_and_nothing_is_run(release):
    flip(release / WEIGHTS)
    (release / "probes.json").unlink()
    (release / "Resources/notes.txt").touch()
    tokenizer = release / vpack.Release.open(release).manifest.tokenizer
    tokenizer.write_bytes(tokenizer.read_bytes()[:100])
    (fixtures := release / "TinyFixtures.json").write_bytes(fixtures.read_bytes().replace(b"\n", b"\r\n"))
    result = invoke("verify", release)
    assert (result.exit_code, result.stdout.count("not run")) == (1, 3)
    for message in ("weight.bin: wrong checksum", "probes.json: missing", "notes.txt: extra", "truncated", "endings"):
        assert message in result.stderr


def test_the_probes_catch_changed_weights_whose_hash_was_updated(release):
    flip(release / WEIGHTS, 64)
    relist(release, WEIGHTS)
    assert failed(release) == ["probes"]


def test_a_change_that_no_probe_can_see_is_still_not_the_gated_package(release):
    (release / WEIGHTS).write_bytes((release / WEIGHTS).read_bytes() + bytes(64))
    relist(release, WEIGHTS)
    assert failed(release) == ["gated"]


def test_a_package_that_cannot_be_read_fails_the_lint(release):
    (release / (name := WEIGHTS.replace("weights/weight.bin", "model.mlmodel"))).write_bytes(b"\xff" * 99)
    relist(release, name)
    assert failed(release) == ["lint"]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda probes: probes["tokenization"][0]["ids"].pop(), 1, "get other ids"),
        (lambda probes: probes["expected"].pop("kv"), 1, "on kv"),
        (lambda probes: probes["rank"][0]["target_logprobs"].reverse(), 1, "packed 0"),
        (lambda probes: probes["sampled_tokens"].append(320), 2, "outside the vocabulary"),
        (lambda probes: probes["sequence"].clear(), 2, "has 0 tokens, not 49"),
        (lambda probes: probes["pools"].clear(), 2, "no pools"),
        (lambda probes: probes.update(format_version=2), 2, "upgrade vpack"),
    ],
)
def test_changed_probes(release, change, status, message):
    edit(release / "probes.json", change)
    relist(release, "probes.json")
    result = invoke("verify", release)
    assert (result.exit_code, message in result.stderr) == (status, True), result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=2, unheard_of=1), "version 2 is newer than this vpack"),
        (lambda manifest: manifest.update(format="vpack_evaluation"), "not 'vpack_release'"),
        (lambda manifest: manifest.pop("files"), "files is missing"),
        (lambda manifest: manifest["graphs"].clear(), "lists no graph"),
        (lambda manifest: manifest.update(tokenizer="/tokenizer.model"), "leads outside"),
        (lambda manifest: manifest.update(documents=["..\\a"]), "leads outside"),
        (lambda manifest: manifest["graphs"]["kv"].update(path="Resources/../../a"), "leads outside"),
        (lambda manifest: manifest["files"].update({"../a": {"bytes": 0, "sha256": ""}}), "leads outside"),
    ],
)
def test_a_manifest_that_is_refused(release, change, message):
    edit(release / "manifest.json", change)
    result = invoke("verify", release, "--json")
    assert (result.exit_code, message in json.loads(result.stdout)["error"]) == (2, True)


@pytest.mark.parametrize("name", ["probes.json", "Resources"])
def test_a_link_that_leads_outside_is_refused_though_its_bytes_are_right(release, tmp_path, name):
    (release / name).symlink_to(shutil.move(release / name, tmp_path))
    with pytest.raises(vpack.InputError, match="leads outside"):
        vpack.verify(release)
