"""Releases, read as the Vime keyboard reads them. What is expected comes from Vime's published formats alone."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vpack
from support import mac
from support.cli import invoke
from support.vime_client import (
    BATCH_RANGES,
    KANA_INDEX,
    LINES,
    VARIANT,
    Client,
    Refused,
    Shape,
    preflight,
    read_json,
    replay_scores,
    sha256,
    shared_length,
)
from support.vimeml import PLUGINS, VOCAB_SIZE

pytestmark = pytest.mark.full  # builds and compiles a whole config

CONFIG = Path(__file__).parents[3] / "configs/vime.toml"
SHAPE = Shape(layers=2, heads=2, head_width=32, vocabulary=VOCAB_SIZE)
FIXTURE = "KVBatchV4Fixture-fp32kv-"
SCORE_FIELDS = {"context", "candidates", "prefix_ids", "continuation_ids", "same_order", "calls"}
SCORE_FIELDS |= {"scores_package", "scores_stateless"}
TOP_FIELDS = {f"logits_top5_{way}" for way in ("package", "package_two_calls", "stateless")}
TOP_FIELDS |= {f"scored_top5_{way}" for way in ("package", "stateless")}


@pytest.fixture(scope="module")
def releases(current, small_client, tmp_path_factory):
    """The folder of each line's release, built from the config that vpack ships, and compiled."""
    root = tmp_path_factory.mktemp("vime")
    for line, model in current.items():
        shutil.copytree(model.bundle, root / f"models/vimeml-{line}/20m/inference")
    shutil.copy(current["ja-v6"].root / "kana-index.json", root / "models")
    with small_client():
        result = invoke("build", "--config", shutil.copy(CONFIG, root), "--json")
    assert result.exit_code == 0, result.stderr
    assert json.loads(result.stdout)["shared"] == []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(mac.install_xcrun(root / "bin")), prepend=os.pathsep)
        for line in LINES:
            vpack.compile(root / "dist" / line)
    return {line: root / "dist" / line for line in LINES}


@pytest.fixture(params=LINES)
def release(request, releases):
    return releases[request.param]


@pytest.fixture
def resources(releases, tmp_path):
    """The keyboard's folder, with the resources of both lines that it ships."""
    for line in LINES:
        shutil.copytree(releases[line] / "Resources", tmp_path / "Resources", dirs_exist_ok=True)
    return tmp_path / "Resources"


def tokenizer_of(release):
    (tokenizer,) = release.glob("Resources/*.model")
    return tokenizer


def load(release):
    (package,) = release.glob("Packages/*.mlpackage")
    return Client(package, tokenizer_of(release), SHAPE)


def rows_of(release, kind):
    return [json.loads(line) for line in (release / f"{FIXTURE}{kind}.jsonl").read_bytes().splitlines()]


def has_five_decimals(numbers):
    return all(round(number, 5) == number for number in numbers)


def test_both_releases_together_pass_the_preflight(resources):
    preflight(resources, SHAPE)


def test_both_releases_verify(releases):
    assert [each.passed for each in vpack.verify_targets(releases["zh-v2"].parent).values()] == [True, True]


@pytest.mark.parametrize(("kind", "count"), [("score", 8), ("prefix", 4)])
def test_a_fixture_has_exactly_its_number_of_rows(release, kind, count):
    assert len(rows_of(release, kind)) == count


def test_the_score_fixture_replays_on_one_model(release):
    replay_scores(load(release), rows_of(release, "score"))


def test_the_score_fixture_has_its_fields_and_the_ids_of_its_texts(release):
    client = load(release)
    for row in rows_of(release, "score"):
        assert set(row) == SCORE_FIELDS
        context = client.encode(row["context"])
        for candidate, continuation in zip(row["candidates"], row["continuation_ids"], strict=True):
            ids = client.encode(row["context"] + candidate)
            start = shared_length(ids, context)
            assert (row["prefix_ids"], continuation) == (ids[:start], ids[start:])
        package, stateless = row["scores_package"], row["scores_stateless"]
        assert has_five_decimals(package + stateless)
        assert stateless == pytest.approx(package, abs=1e-3)
        assert row["same_order"] is np.array_equal(np.argsort(package), np.argsort(stateless))


def test_the_prefix_fixture_holds_what_the_package_computes(release):
    client = load(release)
    for row in rows_of(release, "prefix"):
        assert set(row) == {"context", "ids", "prefix_ids", "step_token", "allowed", *TOP_FIELDS}
        ids, allowed = client.encode(row["context"]), row["allowed"]
        assert (row["ids"], row["prefix_ids"], row["step_token"]) == (ids, ids[:-1], ids[-1])
        assert len(allowed) == 20
        assert allowed == sorted(set(allowed))
        cached, whole = client.step(ids[:-1], ids[-1:], allowed), client.step([], ids, allowed)
        for field in TOP_FIELDS:
            logits, scored = whole if field.endswith("stateless") else cached
            values = dict(enumerate(logits) if field.startswith("logits") else zip(allowed, scored, strict=True))
            listed = [value for _, value in row[field]]
            assert has_five_decimals(listed)
            assert len(dict(row[field])) == 5
            # By value, so that two tokens within the tolerance of each other may come in either order.
            np.testing.assert_allclose(listed, sorted(values.values(), reverse=True)[:5], atol=3e-4, rtol=3e-4)
            np.testing.assert_allclose(listed, [values[token] for token, _ in row[field]], atol=3e-4, rtol=3e-4)


def test_the_score_fixture_fits_a_context_too_short_for_a_passage(current, releases):
    plugin, release = PLUGINS["zh"], vpack.Release.open(releases["zh-v2"])
    bundle = plugin.load_bundle(vpack.Source(current["zh-v2"].bundle))
    config = replace(bundle.config, context_length=16)
    short = vpack.Release(release.root, replace(release.manifest, config=config))
    documents = plugin.client_documents(short, plugin.fixture_texts(replace(bundle, config=config)))
    [rows] = (each.content.splitlines() for each in documents if each.path == f"{FIXTURE}score.jsonl")
    lengths = [len(row["prefix_ids"] + tail) for row in map(json.loads, rows) for tail in row["continuation_ids"]]
    assert 0 < max(lengths) <= 16


def test_the_meta_file_describes_the_release(release):
    meta = read_json(release / f"{FIXTURE}meta.json")
    assert meta["format"] == "vime_zh_kv_batch_v4_fixture_v1"
    assert re.fullmatch("[0-9a-f]{64}", meta["package_manifest_sha256"])
    assert meta["tokenizer_sha256"] == sha256(tokenizer_of(release))
    assert meta["variant"].items() >= VARIANT.items()
    assert sorted(meta["functions"]) == sorted(BATCH_RANGES)
    assert meta["tolerance"]


def test_the_client_refuses_a_retired_name(resources):
    (resources / "TinyChineseKVBatchV4FP32KVINT8.mlmodelc").mkdir()
    with pytest.raises(Refused, match=r"retired resources.*TinyChineseKVBatchV4FP32KVINT8\.mlmodelc"):
        preflight(resources, SHAPE)


def test_the_client_refuses_a_changed_compiled_file(resources):
    (resources / LINES["ja-v6"].model / "metadata.json").write_text("changed")
    with pytest.raises(Refused, match="compiled_files_sha256"):
        preflight(resources, SHAPE)


def test_the_client_refuses_a_missing_kana_index(resources):
    (resources / KANA_INDEX).unlink()
    with pytest.raises(Refused, match=f"missing resources.*{KANA_INDEX}"):
        preflight(resources, SHAPE)


def test_the_client_refuses_another_vocabulary_than_its_own(resources):
    with pytest.raises(Refused, match="piece count"):
        preflight(resources)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("calls", lambda calls: calls + 1, "calls"),
        ("scores_package", lambda scores: [score + 2e-3 for score in scores], "scores by ids"),
        ("context", lambda context: "好" + context, "scores by texts"),
    ],
)
def test_the_client_refuses_a_wrong_row(releases, field, change, message):
    rows = rows_of(releases["zh-v2"], "score")
    rows[-1][field] = change(rows[-1][field])
    with pytest.raises(Refused, match=f"row {len(rows)}, {message}"):
        replay_scores(load(releases["zh-v2"]), rows)


def test_the_client_batches_and_keeps_its_prefix(releases):
    client = load(releases["zh-v2"])

    def calls(prefix_ids, rows, width):
        before = client.calls
        client.score_ids(prefix_ids, [[300] * width] * rows)
        return client.calls - before

    assert calls([2, 300, 301, 302], 16, 16) == 2
    assert calls([2, 300, 400], 17, 1) == 2  # No prefix call, and too many rows for one batch.
    assert calls([2], 16, 17) == 2  # No prefix, and too many tokens for one batch.
    assert calls([2, 300, 301, 400], 1, 1) == 1  # Neither of those replaced the prefix.
