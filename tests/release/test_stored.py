"""What users stored with one version of vpack opens in every later one. Never write these folders again."""

import json
from pathlib import Path

import pytest

import vpack
from support import tiny
from vpack.evaluation import result, text_result
from vpack.release import manifest, probes, report
from vpack.release.report import Report
from vpack.sources import bundle

STORED = Path(__file__).with_name("stored")
VERSIONS = ["v1", "v2", "v2-start-token", "v2-reading", "v2-words", "v3", "v3-footprint"]
"""Named for the newest format version in each."""


def test_every_format_version_has_a_stored_sample():
    files = {manifest: "release/manifest.json", probes: "release/probes.json"}
    files |= {report: "release/report.json", bundle: "bundle/manifest.json", result: "evaluation/manifest.json"}
    for module, name in files.items():
        stored = {vpack.read_json(STORED / version / name)["format_version"] for version in VERSIONS}
        assert stored == set(range(1, module.VERSION + 1))
    assert vpack.read_json(STORED / "v2-words/text-evaluation/manifest.json")["format_version"] == text_result.VERSION


def test_a_release_of_format_1_keeps_its_rules_of_no_start_token_and_no_lower_case():
    release = vpack.Release.open(STORED / "v1-no-bos")
    assert vpack.verify(release.root).passed
    assert release.encoder.prompt("the cat") == tuple(release.tokenizer.encode("the cat"))
    assert release.tokenizer.encode("The") != release.tokenizer.encode("the")


def test_a_stored_core_ai_release_verifies_and_agrees_with_the_core_ml_one():
    assert vpack.verify(STORED / "v2-core-ai").passed
    assert vpack.diff(STORED / "v2-words/release", STORED / "v2-core-ai").shared_probes.passed


def assert_scores_as_stored(release, version):
    stored = json.loads((STORED / version / "scores.json").read_text())
    for graph in ("kv", "rank"):
        scores = vpack.score(release, stored["context"], stored["candidates"], graph=graph)
        assert scores.sums == pytest.approx(stored["sums"], abs=3e-4)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_release_verifies_and_scores(version):
    release = STORED / version / "release"
    assert vpack.verify(release).passed
    assert Report.read(release).passed
    assert_scores_as_stored(release, version)


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_scores_serve_as_a_baseline(version):
    folder = STORED / version
    evaluation = vpack.evaluate(folder / "release", folder / "cases.jsonl", baseline=folder / "evaluation")
    assert evaluation.cases == 3
    assert evaluation.comparison.orders_changed == 0


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_bundle_builds_the_same_model(version, tmp_path):
    old = vpack.Release.open(STORED / version / "release").manifest
    new = tiny.build(STORED / version / "bundle", tmp_path / "new", graphs="kv,rank", source_sha256=old.source_sha256)
    assert new.manifest.model_sha256 == old.model_sha256
    assert_scores_as_stored(new.output, version)


def test_a_bundle_opens_by_a_path_given_as_text():
    assert vpack.read_bundle(str(STORED / "v1/bundle")).config.n_layers == 1


def test_a_stored_reading_prompt_gives_the_stored_scores():
    folder = STORED / "v2-reading"
    row = next(iter(vpack.read_tables(folder / "evaluation/scores.jsonl"))).values
    scores = vpack.score(folder / "release", row["context"], row["candidates"], reading=row["reading"])
    for key in ("gen_score", "lm_score", "final_score"):
        assert [getattr(each, key) for each in scores.candidates] == pytest.approx(row[key], abs=3e-4)


def test_stored_word_rules_and_figures_for_plain_text():
    folder = STORED / "v2-words"
    assert vpack.complete(folder / "release", "a red-h").typed == "red-h"
    found = vpack.evaluate(folder / "release", text=folder / "text.txt", baseline=folder / "text-evaluation")
    assert found.baseline_metrics.perplexity == pytest.approx(found.metrics.perplexity, rel=1e-3)


def test_a_stored_lexicon_lists_and_blocks_and_its_figures_are_a_baseline():
    folder = STORED / "v3-lexicon"
    assert {each.text.lower() for each in vpack.complete(folder / "release", "ca", 9)} == {"cat", "café"}
    assert "darn" not in {each.text.lower() for each in vpack.complete(folder / "release", "dar")}
    assert vpack.read_bundle(folder / "bundle").words["Café"] == 2
    found = vpack.evaluate(folder / "release", folder / "typed.jsonl", baseline=folder / "correction-evaluation")
    assert found.metrics == found.baseline_metrics
    assert found.metrics["all"].fixed == 1


def test_a_stored_lexicon_converts_and_its_figures_are_a_baseline():
    folder = STORED / "v3-conversion"
    mine = vpack.UserWords.load(folder / "user_words.json")
    assert [vpack.convert(folder / "release", keys, user_words=mine)[0].text for keys in ("ka'", "m")] == [
        "cat",
        "miao",
    ]
    found = vpack.evaluate(folder / "release", folder / "readings.jsonl", baseline=folder / "conversion-evaluation")
    assert found.metrics == found.baseline_metrics
    assert found.metrics["all"].model.top1 == 1
    with pytest.raises(vpack.InputError, match="has no words with readings"):
        vpack.convert(STORED / "v3-lexicon/release", "a")


def test_a_stored_release_completes_on_rank_only_if_that_gave_logits():
    graphs = [vpack.complete(STORED / version / "release", "the c").graph for version in ("v3", "v3-footprint")]
    assert graphs == ["kv", "rank"]


def test_a_release_from_before_word_rules_completes_and_has_a_memory_estimate():
    release = STORED / "v1/release"
    assert len(vpack.complete(release, "the c")) == 3
    [package] = vpack.inspect(release)
    assert all(function.typical.peak > 0 for function in package.memory.functions.values())
