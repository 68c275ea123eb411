"""Vime's manifests and fixtures, from real builds, against a forward pass that shares nothing with vpack."""

import dataclasses
import json
import re

import numpy as np
import pytest

import vpack
from support.vimeml import PLUGINS, RESERVED_IDS, SPECIAL_IDS, TEXTS, TRAINING_SHA256, read, sha256

GRAPHS = {"ja": ("stateless", "kv"), "zh": ("stateless", "kv", "batch")}
FIXTURES = {"ja": "VimeLMFixturesV21", "zh": "VimeLMFixturesZhV1"}


@pytest.fixture(scope="module")
def built(originals, tmp_path_factory):
    """FP32 releases, whose numbers must be the source's."""
    folders = {language: tmp_path_factory.mktemp("release") / language for language in originals}
    for language, model in originals.items():
        options = {"reference": model.reference, "recipe": "fp32", "graphs": GRAPHS[language]}
        vpack.build(language, source=model.bundle, output=folders[language], **options)
    return folders


def log_probabilities(model, prefix, tail):
    return model.log_probabilities([*prefix, *tail])[np.arange(len(tail)) + len(prefix) - 1, tail]


def split_pool(model, context, candidates):
    """The shared tokens, and each candidate's others."""
    sequences = [[2, *model.encode(context + text)] for text in ("", *candidates)]
    shared = max(k for k in range(len(sequences[0]) + 1) if all(ids[:k] == sequences[0][:k] for ids in sequences))
    return sequences[0][:shared], [ids[shared:] for ids in sequences[1:]]


def sums(model, prefix, tails):
    return [log_probabilities(model, prefix, tail).sum() for tail in tails]


def ask_again(folder, **changes):
    """The plugin's documents for a release with a changed manifest, by path."""
    manifest = dataclasses.replace(vpack.Release.open(folder).manifest, **changes)
    plugin = PLUGINS[manifest.language]
    texts = TEXTS[manifest.language]
    few = dataclasses.replace(texts, tokenization=(), scoring=texts.scoring[:1], prompts=())
    documents = plugin.client_documents(vpack.Release(folder, manifest), few)
    return documents and {document.path: document.content for document in documents}


@pytest.mark.parametrize("language", ["ja", "zh"])
def test_tokenization_scoring_and_device_fixtures(built, originals, language):
    model, fixtures = originals[language], read(built[language] / f"{FIXTURES[language]}.json")
    assert all(row["ids"] == model.encode(row["text"]) for row in fixtures["tokenization"])
    assert {row["text"] for row in fixtures["tokenization"] if row["decoded"] != row["text"]} == {
        row["text"] for row in fixtures["tokenization"] if "\u2581" in row["text"]
    }
    assert len(fixtures["scoring"]) == 16
    for row in fixtures["scoring"]:
        assert row["sums"] == pytest.approx(
            sums(model, *split_pool(model, row["context"], row["candidates"])), abs=1e-3
        )

    device = read(built[language] / f"{FIXTURES[language]}Device.json")
    assert device["bundle_manifest_sha256"] == sha256(model.bundle / "manifest.json")
    assert len(device["candidates"]) == sum(len(row["sums"]) for row in fixtures["scoring"])
    for row in device["candidates"]:
        assert (
            [2, *row["targets"]]
            == [*row["input_ids"], row["targets"][-1]]
            == [2, *model.encode(row["context"] + row["text"])]
        )
        expected = log_probabilities(model, [2], row["targets"])[row["score_start"] :].sum()
        assert row["log_probability_sum"] == pytest.approx(expected, abs=1e-3)


def test_japanese_fixtures_hold_what_the_clients_tests_demand(built, originals):
    model, fixtures = originals["ja"], read(built["ja"] / "VimeLMFixturesV21.json")
    assert fixtures["format"] == "vime_client_fixtures_v2"
    assert len({row["text"] for row in fixtures["tokenization"]}) > 1000
    assert ("コーヒーを", ["飲む", "買う", "飲みたい"]) in [
        (row["context"], row["candidates"]) for row in fixtures["scoring"]
    ]
    assert len({row["prompt"] for row in fixtures["phrases"]}) == len(fixtures["phrases"]) == 20
    for row in fixtures["phrases"]:
        expected = log_probabilities(model, [2, *model.encode(row["prompt"])], row["firstIDs"]).sum()
        assert row["firstSum"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("language", "name", "format_name"),
    [
        ("ja", "V21", "vime_ios_lm_v2"),
        ("ja", "V21KV", "vime_ios_lm_v2_kv_v1"),
        ("zh", "ZhV1", "vime_ios_lm_zh_v1"),
        ("zh", "ZhKVBatchV4-fp32kv", "vime_ios_lm_zh_kv_batch_v4"),
    ],
)
def test_what_the_client_checks_in_a_manifest(built, originals, language, name, format_name):
    resources = built[language] / "Resources"
    manifest = read(resources / f"VimeLMManifest{name}.json")
    expected = {
        "format": format_name,
        "minimum_ios": 18,
        "compute_units": "CPU_ONLY",
        "context_length": 128,
        "special_ids": SPECIAL_IDS,
        "tokenizer_sha256": sha256(resources / manifest["tokenizer"]),
        "bundle_manifest_sha256": sha256(originals[language].bundle / "manifest.json"),
        "checkpoint_sha256": TRAINING_SHA256,
        "compiled": False,
    }
    assert {key: manifest[key] for key in expected} == expected
    assert ".mlmodelc" not in json.dumps(manifest)
    assert all((resources / graph["resource"]).is_dir() for graph in manifest["graphs"].values())


def test_the_japanese_kv_manifest(built):
    manifest = read(built["ja"] / "Resources" / "VimeLMManifestV21KV.json")
    assert re.fullmatch("2-step1234-[0-9a-f]{8}-fp32-kv-v1", manifest["model_version"])
    assert (manifest["cache_shape"], manifest["cache_dtype"]) == ([2, 1, 2, 128, 32], "float32")
    assert "cache_length" in manifest["interface"]


def test_the_chinese_manifest_has_both_shapes(built):
    manifest = read(built["zh"] / "Resources" / "VimeLMManifestZhV1.json")
    assert manifest["models"]["kv"]["resource"] == "TinyChineseV1KVChunkFP32.mlpackage"
    assert manifest["kv"]["resource"] == "TinyChineseV1KVChunkFP32"
    assert manifest["kv"]["alignment_tolerance"] == {"atol": 3e-4, "rtol": 3e-4}
    assert manifest["source_manifest_sha256"] == manifest["models"]["stateless"]["source_manifest_sha256"]
    assert (manifest["release_name"], manifest["reserved_ids"]) == ("small-zh", RESERVED_IDS)
    assert "position" in manifest["kv_interface"]
    steps = read(built["zh"] / "VimeLMFixturesZhV1.json")["kv_chunk_steps"]
    assert manifest["kv_chunk_fixture_max_suffix_sum_delta"] == max(
        abs(s["suffix_sum"] - s["stateless_sum"]) for s in steps
    )


def test_a_kv_fixture_that_breaks_the_manifests_promise_is_not_shipped(built, monkeypatch):
    log_softmax = vpack.log_softmax
    monkeypatch.setattr(vpack, "log_softmax", lambda logits: log_softmax(logits) + 2e-4)
    with pytest.raises(vpack.CheckError, match="promises 1e-4"):
        ask_again(built["zh"])


def test_chunk_steps(built, originals):
    model, fixtures = originals["zh"], read(built["zh"] / "VimeLMFixturesZhV1.json")
    assert len(fixtures["kv_chunk_steps"]) == sum(len(row["candidates"]) for row in fixtures["scoring"])
    for step in fixtures["kv_chunk_steps"]:
        assert step["prefix_ids"] + step["targets"] == [2, *model.encode(step["context"] + step["text"])]
        assert step["decode_ids"] == step["targets"][:-1]
        expected = log_probabilities(model, step["prefix_ids"], step["targets"])
        assert step["target_log_probabilities"] == pytest.approx(expected, abs=1e-4)
        assert [step["suffix_sum"], step["stateless_sum"]] == pytest.approx([expected.sum()] * 2, abs=1e-3)


def test_the_kv_batch_files(built, originals):
    def path(name):
        return built["zh"] / f"KVBatchV4Fixture-{name}"

    model = originals["zh"]
    steps, pools = (
        list(map(json.loads, path(f"{name}.jsonl").read_bytes().splitlines())) for name in ("step", "score")
    )
    prompt, allowed = (np.fromfile(path(f"step-{name}.i32"), "<i4") for name in ("prompt", "allowed"))
    expected = [model.log_probabilities([*prompt, *row["own_ids"], row["token"]])[-1, allowed] for row in steps]
    np.testing.assert_allclose(np.fromfile(path("step-scored.f32"), "<f4").reshape(16, -1), expected, atol=1e-4)
    assert len({len(row["own_ids"]) for row in steps}) > 3
    assert len(pools) == 8
    for row in pools:
        prefix, tails = split_pool(model, row["context"], row["candidates"])
        assert (row["prefix_ids"], row["continuation_ids"]) == (prefix, tails)
        assert row["scores_package"] == pytest.approx(sums(model, prefix, tails), abs=1e-3)

    batch = read(built["zh"] / "Resources" / "VimeLMManifestZhKVBatchV4-fp32kv.json")["kv_batch_v4"]
    ranges = {name: function["batch_range"] for name, function in batch["functions"].items()}
    assert ranges == {"scored": [1, 16], "logits": [1, 16], "score": [1, 16], "prefix": [1, 1]}
    assert batch["variant"] == {
        "name": "fp32kv",
        "kv": "fp32",
        "compute": "fp32",
        "tolerance": 3e-4,
        "sum_tolerance": 1e-3,
    }
    assert batch["alignment_tolerance"] == {"atol": 3e-4, "rtol": 3e-4, "per_sum": 1e-3}


def test_compiled_names_and_hashes_appear_once_the_release_has_them(built):
    manifest = vpack.Release.open(built["zh"]).manifest
    graphs = {
        name: dataclasses.replace(entry, compiled=f"Resources/{name}.mlmodelc")
        for name, entry in manifest.graphs.items()
    }
    files = {f"{entry.compiled}/model.mil": vpack.FileRecord(1, f"hash of {name}") for name, entry in graphs.items()}
    documents = ask_again(built["zh"], graphs=graphs, files=manifest.files | files)
    v1, v4 = (json.loads(documents[f"Resources/VimeLMManifestZh{name}.json"]) for name in ("V1", "KVBatchV4-fp32kv"))
    assert v1["compiled"]
    assert v1["compiled_files_sha256"] == {"model.mil": "hash of stateless"}
    assert (v1["kv"]["resource"], v1["kv"]["compiled_files_sha256"]) == ("kv", {"model.mil": "hash of kv"})
    assert v4["kv_batch_v4"]["resource"] == "batch.mlmodelc"


@pytest.mark.parametrize(
    ("language", "graphs", "formats"),
    [
        ("ja", ["stateless", "kv"], {"App.json": "vime_ios_lm_v2", "AppKV.json": "vime_ios_lm_v2_kv_v1"}),
        ("ja", ["kv"], {"App.json": "vime_ios_lm_v2_kv_v1"}),
        ("zh", ["stateless"], {"App.json": "vime_ios_lm_zh_v1"}),
        ("zh", ["batch", "kv"], {"App.json": "vime_ios_lm_zh_kv_batch_v4"}),
    ],
)
def test_documents_follow_the_graphs_and_the_chosen_names(built, language, graphs, formats):
    entries = vpack.Release.open(built[language]).manifest.graphs
    names = {"client_manifest": "App.json", "client_fixtures": "Expected.json"}
    documents = ask_again(built[language], graphs={graph: entries[graph] for graph in graphs}, **names)
    bundled = {
        path.removeprefix("Resources/"): text for path, text in documents.items() if path.startswith("Resources/")
    }
    assert {name: json.loads(text)["format"] for name, text in bundled.items()} == formats
    assert {"Expected.json", "ExpectedDevice.json"} <= documents.keys()


def test_the_generic_documents_serve_where_no_format_fits(built):
    for folder in built.values():
        manifest = vpack.Release.open(folder).manifest
        assert ask_again(folder, provenance=dataclasses.replace(manifest.provenance, architecture="llama")) is None
    assert ask_again(built["zh"], graphs={"kv": manifest.graphs["kv"]}) is None
