"""The gates, the probes and calibration on a model with a reading prompt."""

from dataclasses import replace

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.compression.calibration import calibration_for
from vpack.compression.job import CompressionJob

RULES = replace(tiny.RULES, reading_prompt=tiny.PROMPT)


def write_model(folder):
    return vpack.write_bundle(
        folder, vpack.random_weights(tiny.CONFIG), tiny.CONFIG, tiny.tokenizer(), rules=RULES, original="unchecked"
    )


def with_texts(**changes):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def fixture_texts(self):
            return replace(tiny.TEXTS, **changes)

    return Plugin()


def test_a_loss_that_only_prompts_suffer_fails_the_quality_gate(tmp_path):
    config = replace(tiny.CONFIG, tie_embeddings=False)
    weights = dict(vpack.random_weights(config))
    # Only prompts have token 0. Its first element sets a scale at which 4 bits round all the others to zero.
    weights["token_embedding.weight"][0] = [15, *np.random.default_rng(0).choice([-0.9, 0.9], 63)]
    prompt = replace(tiny.PROMPT, template=(2, "context", "reading", 0))
    for rules, name in ((tiny.RULES, "plain"), (replace(tiny.RULES, reading_prompt=prompt), "prompted")):
        vpack.write_bundle(tmp_path / name, weights, config, tiny.tokenizer(), rules=rules, original="unchecked")
    options = {"graphs": "stateless", "overrides": {"token_embedding.*": "int4-channel"}, "limits": {"mean_kl": 0.05}}
    tiny.build(tmp_path / "plain", tmp_path / "out", **options)
    with pytest.raises(vpack.CheckError, match="quality gate failed in case 'mean_kl after readings'"):
        tiny.build(tmp_path / "prompted", tmp_path / "failed", **options)
    assert "Mean KL after readings" in (tmp_path / "failed.failed/report.html").read_text()


def test_the_strict_gate_and_the_probes_run_the_prompt(tmp_path):
    built = tiny.build(write_model(tmp_path / "model"), tmp_path / "out", graphs="rank", recipe="int8-b32-gptq")
    gates = {gate.name: gate for gate in built.report.gates}
    assert ("a reading's prompt", "rank") in {(check.case, check.graph) for check in gates["compressed"].checks}
    assert gates["quality"].figures["pools"] == 3 + 2
    assert built.report.compression["calibration"]["reading_tokens"] > 0
    assert any("calibration uses the quality gate's" in note for note in built.report.notes)
    assert vpack.verify(built.output).passed

    prompt = replace(tiny.PROMPT, end_ids=(2,))
    replace(built.manifest, text_rules=replace(RULES, reading_prompt=prompt)).write(built.output)
    assert [check.case for check in vpack.verify(built.output).gates[-1].failures] == ["readings"]


def test_readings_that_do_not_fit_are_noted_and_one_must(tmp_path):
    source, pools = write_model(tmp_path / "model"), (vpack.Pool("the", (" cat",), "猫" * 20), tiny.TEXTS.scoring[0])
    with pytest.raises(vpack.InputError, match=r"no gate can run its reading prompt.*give a short pool a `reading`"):
        tiny.build(source, tmp_path / "out", with_texts(scoring=pools[:1]))
    built = tiny.build(source, tmp_path / "out", with_texts(scoring=pools), graphs="stateless")
    assert ["leave out 1 of" in each for each in built.report.notes] == [True]


def test_calibration_adds_whole_prompts_to_the_same_text(tmp_path):
    bundle, readings = vpack.read_bundle(write_model(tmp_path / "model")), ("cat", "on a mat")
    job = CompressionJob(bundle=bundle, recipe=vpack.Recipe.parse("int4-b32-gptq"), selected=())
    plain, both = calibration_for(job).windows, calibration_for(replace(job, readings=readings)).windows
    rows = len(plain.ids)
    assert len(both.ids) == rows + rows // 3
    np.testing.assert_array_equal(both.ids[:rows], plain.ids)
    seen = set()
    for ids, positions in zip(both.ids[rows:], both.positions[rows:], strict=True):
        *whole, _cut = np.split(ids, np.flatnonzero(positions == 0)[1:])
        for prompt in whole:
            first, second = np.flatnonzero(prompt == 0)
            assert prompt[0] == 2
            seen.add(bundle.tokenizer.decode(prompt[first + 1 : second].tolist()))
    assert seen == set(readings)


@pytest.mark.parametrize(
    "change",
    [
        {"template": (2, "context")},
        {"template": ("context", "reading", "reading")},
        {"template": ("<CTX>", "context", "reading")},
        {"without_context": ("context", "reading")},
        {"end_ids": (-1,)},
        {"lm_weight": -1},
        {"reading_map": ("a", "bc")},
    ],
)
def test_a_prompt_that_makes_no_sense_is_refused(change):
    with pytest.raises(vpack.InputError, match="reading prompt"):
        replace(tiny.PROMPT, **change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rules": replace(RULES, reading_prompt=replace(tiny.PROMPT, end_ids=(320,)))}, "has the id 320"),
        ({"default_graphs": ("ranking",)}, "default_graphs"),
        ({"resources": {"../a.txt": b""}}, "unsafe"),
        ({"resources": {"A.mlmodelc": b""}}, "would pass for a model"),
        ({"resources": {"tinymanifest.json": b""}}, "duplicate"),
    ],
)
def test_a_plugins_mistake_in_the_bundle_is_named(tiny_source, tmp_path, change, message):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            return replace(vpack.load_source(source), **change)

    with pytest.raises(vpack.PluginError, match=message):
        tiny.build(tiny_source, tmp_path / "out", Plugin())
