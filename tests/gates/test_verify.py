import json
import shutil

import pytest

import vpack
from support import faults, tiny
from support.cli import invoke
from vpack.backends.coreml import lint
from vpack.io.hashes import hash_file, inventory
from vpack.io.text import json_bytes
from vpack.release import probes

WEIGHTS = "Resources/TinyKVINT8.mlpackage/Data/com.apple.CoreML/weights/weight.bin"


@pytest.fixture(scope="module")
def small_release(small_source, tmp_path_factory):
    return tiny.build(small_source, tmp_path_factory.mktemp("verify") / "release", graphs="kv,rank").output


@pytest.fixture
def release(small_release, tmp_path):
    return shutil.copytree(small_release, tmp_path / "dist/xx")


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


# The other functions read the caches that `prefix` makes, so its fault is planted apart.
@pytest.mark.parametrize("roles", [["prefix"], ["logits", "scored", "score"]], ids=" ".join)
def test_the_probes_catch_a_prefix_that_is_cut_short(tiny_release, tmp_path, roles):
    release, package = shutil.copytree(tiny_release, tmp_path / "copy"), "Resources/TinyBatchINT8.mlpackage"
    for role in roles:
        faults.cap_input(release / package, "prefix_length", 40, only_in="greater_equal", function=role)
    relist(release, f"{package}/{faults.DATA}/model.mlmodel")
    gate = vpack.verify(release).gates[-1]
    assert gate.name == "probes"
    assert {f"{role}: P at its end" for role in roles} <= {check.case for check in gate.failures}


def test_a_rule_that_is_newer_than_the_release_only_warns(release, monkeypatch):
    monkeypatch.setattr(lint, "_RULES", (lambda index: [lint.Finding("newer", "error", "unheard of")],))
    result = vpack.verify(release)
    assert result.passed
    assert {finding["severity"] for finding in result.gates[1].figures["findings"]} == {"warning"}
    (release / WEIGHTS).write_bytes((release / WEIGHTS).read_bytes() + bytes(64))
    relist(release, WEIGHTS)
    assert failed(release) == ["lint"], "a package that no lint has passed is held to today's"


def test_a_probe_that_is_newer_than_the_release_is_not_asked_of_it(release, monkeypatch):
    usual, count = probes._cases, len(vpack.verify(release).gates[2].checks)
    monkeypatch.setattr(probes, "_cases", lambda *given: [*usual(*given), ("kv", "newer", lambda: 1 / 0)])
    result = vpack.verify(release)
    assert (result.passed, len(result.gates[2].checks)) == (True, count)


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
        (lambda probes: probes.update(format_version=99), 2, "upgrade vpack"),
        (lambda probes: probes["calls"].clear(), 1, "has no probe"),
        (lambda probes: probes["calls"][0]["outputs"]["logits"]["values"].reverse(), 1, "'a short call' on kv"),
        (lambda probes: probes["calls"][0]["outputs"]["logits"]["places"].append(10**9), 1, "'a short call'"),
        (lambda probes: probes["calls"][0].update(role="other"), 2, "kv/other, which the release lacks"),
        (lambda probes: probes["calls"][0]["integers"]["input_ids"].append([1]), 2, "not arrays of int32"),
        (lambda probes: probes["calls"][-1]["caches"]["prefix_key"].update(slots=10**9), 2, "not made of its"),
        (lambda probes: probes["call_sequences"].clear(), 2, "not made of its sequences"),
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
        (lambda manifest: manifest.update(format_version=99, unheard_of=1), "version 99 is newer than this vpack"),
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
