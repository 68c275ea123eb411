"""The gates that planted faults do not reach: source, reference, rounding, quality and size."""

import json
import re
import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.building import steps
from vpack.compression import compress
from vpack.graphs.checks.tolerance import comparable_outputs, compare


def loading(change):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            return change(vpack.load_source(source))

    return Plugin()


@pytest.fixture
def build(tiny_source, tmp_path):
    def build(plugin=None, graphs="stateless", **options):
        return tiny.build(tiny_source, tmp_path / "out", plugin, graphs=graphs, **options)

    return build


def gate_of(built, name):
    return next(gate for gate in built.report.gates if gate.name == name)


def test_the_strict_rule_is_absolute_plus_relative():
    expected = np.array([0.0, 100.0], np.float32)
    assert compare(expected, expected + np.float32([2.9e-4, 0.03])).passed
    assert compare(expected, expected + np.float32([3.1e-4, 0.031])).outside_tolerance == 2
    assert not compare(expected[:0], expected[:0]).passed, "comparing nothing proves nothing"
    for wrong in (np.array([0, np.nan]), np.array([0, np.inf]), np.zeros(3)):
        with pytest.raises(vpack.RunError):
            compare(expected, wrong)


def test_a_large_cache_vector_is_allowed_its_rounding_but_no_error_of_scale():
    def agree(expected, actual):
        return compare(
            *(comparable_outputs({"new_key": each}, "logits")["new_key"] for each in (expected, actual))
        ).passed

    usual, large, noise = np.float32([3, -3, 0]), np.float32([300, -300, 0]), np.float32([0, 0, 1e-3])
    assert agree(large, large + noise)
    assert not agree(usual, usual + noise / 3)
    assert not agree(large, large * 1.001)


def test_a_plugin_may_load_from_a_folder_that_it_then_deletes(build):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            with tempfile.TemporaryDirectory() as scratch:
                return vpack.load_source(replace(source, path=shutil.copytree(source.path, Path(scratch, "model"))))

    gate = gate_of(build(Plugin()), "source")
    assert gate.summary.startswith("0 files hashed")
    assert "hashes" not in [check.case for check in gate.checks]


def test_source_gate_names_a_nan_that_a_plugin_let_through(build):
    def poison(bundle):
        return replace(bundle, weights={**bundle.weights, "final_norm.weight": np.full(64, np.nan, np.float32)})

    with pytest.raises(vpack.CheckError, match=r"source gate.*final_norm\.weight holds NaN"):
        build(loading(poison))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda bundle: {"files": {Path(__file__).parent: vpack.FileRecord(0, "")}}, "gates is .* cannot be read"),
        (lambda bundle: {"files": dict.fromkeys(bundle.files, vpack.FileRecord(1, "00"))}, "does not have the hash"),
        (lambda bundle: {"rules": vpack.TextRules(stop_ids=(320,))}, "the stop id 320 is outside the vocabulary"),
        (lambda bundle: {"rules": vpack.TextRules(forbidden_ids=(-1,))}, "the forbidden id -1 is outside"),
    ],
)
def test_source_gate_hashes_the_files_and_checks_every_id(build, change, message):
    with pytest.raises(vpack.CheckError, match=f"source gate.*{message}"):
        build(loading(lambda bundle: replace(bundle, **change(bundle))))


def test_fp32_gate_trusts_the_original_over_the_decoder(build):
    def disagree(bundle):
        forward = vpack.Decoder(replace(bundle.config, norm_eps=1e-3), bundle.weights).sequence_logits
        return replace(bundle, original=vpack.Original("the trainer", lambda: forward))

    with pytest.raises(vpack.CheckError, match=r"fp32 gate.*against the trainer"):
        build(loading(disagree))


@pytest.mark.parametrize("wrong", [None, "cases", "steps"])
def test_the_reference_gate_compares_whole_cases_and_those_read_token_by_token(build, wrong):
    def freeze(bundle):
        ids = (2, *range(300, 312))
        logits = vpack.Decoder(bundle.config, bundle.weights).sequence_logits(ids)
        parts = {
            part: {"short": vpack.ReferenceCase(ids, 13, logits + 0.01 * (part == wrong))}
            for part in ("cases", "steps")
        }
        return replace(bundle, reference=vpack.Reference(**parts))

    if wrong:
        with pytest.raises(
            vpack.CheckError, match="reference gate failed in case 'short" + (", token" * (wrong == "steps"))
        ):
            build(loading(freeze), "kv")
    else:
        assert gate_of(build(loading(freeze), "kv"), "reference").figures["values"] == 3 * 13 * 320


def test_a_short_reference_does_not_shorten_the_fp32_gate(build):
    def freeze(bundle):
        ids = (2, *range(300, 312))
        logits = vpack.Decoder(bundle.config, bundle.weights).sequence_logits(ids)
        return replace(bundle, reference=vpack.Reference({"long": vpack.ReferenceCase(ids, 13, logits)}))

    checks = gate_of(build(loading(freeze)), "fp32").checks
    assert {check.case: check.figures.get("values") for check in checks}["the whole context"] == 48 * 320


def test_quality_sees_the_late_positions_though_every_passage_is_short(build, monkeypatch):
    class Short(tiny.Plugin):
        @vpack.hookimpl
        def fixture_texts(self):
            return replace(tiny.TEXTS, quality=tuple(tiny.sentences(12, seed=1)))

    def spoil(job):
        compression = compress(job)
        compression.encoded["position_embedding.weight"].codes[32:] *= -1
        tensor_choices = {name: replace(each, plain=False) for name, each in compression.tensor_choices.items()}
        return replace(compression, tensor_choices=tensor_choices)

    assert max(len(tiny.tokenizer().encode(text)) for text in tiny.sentences(12, seed=1)) < 30
    build(Short(), limits={"p99_kl": 0.01})
    monkeypatch.setattr(steps, "compress", spoil)
    with pytest.raises(vpack.CheckError, match="quality gate failed"):
        build(Short(), limits={"p99_kl": 0.01}, force=True)


def test_a_build_with_nothing_selected_is_not_called_int8(build):
    class Nothing(tiny.Plugin):
        @vpack.hookimpl
        def select_quantizable(self):
            return []

    built = build(Nothing())
    assert built.manifest.graphs["stateless"].path == "Resources/TinyFP32.mlpackage"
    assert (built.manifest.recipe, built.manifest.model_version[-8:]) == ("fp32", "-fp32-v1")
    assert "No weight was selected" in built.report.notes[0]
    assert "quality" in built.report.not_run


@pytest.mark.parametrize(
    ("options", "message"),
    [({"calibration": "empty.txt"}, "holds no text"), ({"overrides": {"blokcs.*": "pal6"}}, "matches no")],
)
def test_bad_compression_settings_are_refused_before_converting(build, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("\n")
    stages = set()
    with pytest.raises(vpack.InputError, match=message):
        build(progress=lambda step: stages.add(step.stage), **options)
    assert stages == {"Loading the model"}


def test_a_context_too_long_for_this_machine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("vpack.sources.weights.machine_memory", lambda: 2 * 10**9)
    source = tiny.write_model(tmp_path / "source", context_length=8192)
    with pytest.raises(vpack.InputError, match=r"needs about .* lower --context-length from 8192"):
        tiny.build(source, tmp_path / "out", context_length=8192)


def test_rounding_that_is_not_the_nearest_is_caught(build, monkeypatch):
    def off_by_one(job):
        compression = compress(job)
        codes = compression.encoded["blocks.0.ffn.up.weight"].codes
        codes[0, np.abs(codes[0]).argmin()] += 2
        return compression

    monkeypatch.setattr(steps, "compress", off_by_one)
    with pytest.raises(vpack.CheckError, match=r"within half a step.*blocks\.0\.ffn\.up\.weight"):
        build()


@pytest.mark.parametrize(
    "limits", [{"mean_kl": 1e-3}, {"p99_kl": 1e-3}, {"top1_agreement": 1.0}, {"perplexity_ratio": 0.5}], ids=str
)
def test_quality_limits(build, limits, tmp_path):
    with pytest.raises(vpack.CheckError, match=f"quality gate failed in case '{next(iter(limits))}'"):
        build(recipe="int4-channel", limits=limits)
    assert not (tmp_path / "out").exists()


def test_quality_figures_match_torch_and_a_later_success_clears_the_failure(build, tiny_source, tmp_path):
    with pytest.raises(vpack.CheckError, match=r"size gate.*over the budget of 50,000"):
        build(recipe="int4-b32", max_size="50kB")
    built = build(recipe="int4-b32", max_size="500kB")
    assert not (tmp_path / "out.failed").exists()

    bundle, release = vpack.read_bundle(tiny_source), vpack.Release.open(built.output)
    kl, loss = [], []
    windows = [ids for passage in tiny.TEXTS.quality for ids in release.encoder.windows(passage) if len(ids) > 1]
    for ids in windows:
        exact = torch.tensor(vpack.Decoder(bundle.config, bundle.weights).sequence_logits(ids[:-1]))
        rounded = torch.tensor(release.runner("stateless").run("main", {"input_ids": [ids[:-1]]})["logits"][0])
        kl += torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (exact, rounded)))
        losses = [
            torch.nn.functional.cross_entropy(x, torch.tensor(ids[1:]), reduction="none") for x in (rounded, exact)
        ]
        loss += losses[0] - losses[1]
    figures = gate_of(built, "quality").figures
    assert figures["tokens"] == len(kl)
    assert figures["mean_kl"] == pytest.approx(np.mean(kl), rel=1e-3)
    assert figures["perplexity_ratio"] == pytest.approx(np.exp(np.mean(loss)), rel=1e-4)
    assert figures["mean_kl_interval"][0] < figures["mean_kl"] < figures["mean_kl_interval"][1]
    assert figures["strict_fp32"]["passed"] is built.manifest.strict_fp32_alignment_passed is False


def test_what_did_not_run_is_never_passed(build):
    built = build(recipe="fp32")
    report = json.loads((built.output / "report.json").read_text())
    assert [gate["name"] for gate in report["gates"]] == ["source", "tokenizer", "lint", "fp32"]
    assert report["not_run"].keys() >= {"reference", "compressed", "quality"}
    assert built.manifest.graphs["stateless"].path == "Resources/TinyFP32.mlpackage"


def test_gates_are_bound_to_the_packages_that_ship(tiny_release):
    release = vpack.Release.open(tiny_release)
    shipped = {release.resource_name(graph): release.package_sha256(graph) for graph in release.manifest.graphs}
    bound = {gate.name: gate.packages for gate in release.manifest.gates}
    assert bound["compressed"] == bound["quality"] == bound["lint"] == shipped
    assert not set(bound["fp32"].values()) & set(shipped.values())


def test_auto_with_room_for_8_bits_gets_the_default_limit_of_8_bits(small_source, tmp_path):
    built = tiny.build(small_source, tmp_path / "out", graphs="stateless", recipe="auto", max_size="1MB")
    assert gate_of(built, "quality").checks[0].figures["limit"] == 0.01


def test_auto_fills_a_tight_budget_and_gets_the_default_limit_of_fewer_bits(build):
    built = build(recipe="auto", max_size=110_000)
    package = built.output / built.manifest.graphs["stateless"].path
    assert 97_000 < sum(path.stat().st_size for path in package.rglob("*") if path.is_file()) <= 110_000
    assert gate_of(built, "quality").checks[0].figures["limit"] == 0.25


def test_the_limit_on_changed_rankings(build):
    class Crowded(tiny.Plugin):
        @vpack.hookimpl
        def fixture_texts(self):
            return replace(tiny.TEXTS, scoring=(vpack.Pool("the", tuple(f" {word}" for word in tiny.WORDS)),))

    with pytest.raises(vpack.CheckError, match="quality gate failed in case 'changed_rankings'"):
        build(Crowded(), recipe="int4-channel", limits={"changed_rankings": 0})


def test_a_loss_that_is_out_of_line_with_the_average_bits_passes_with_a_warning(build):
    options = {"overrides": {"position_embedding.*": "pal3"}, "force": True}
    built = build(**options)
    assert 0.01 < gate_of(built, "quality").figures["mean_kl"] < 0.25
    assert [note for note in built.report.notes if re.match(r"Warning: the mean KL .* is high for 7\.8 bits", note)]
    assert build(**options, limits={"mean_kl": 0.25}).report.notes == ()
    assert build(recipe="int4-b32", force=True).report.notes == ()


def test_the_strict_rule_against_fp32_rests_on_every_passage(build, monkeypatch):
    """The weights are stored exactly, but for one position that only the last and longest passage reaches."""

    class Growing(tiny.Plugin):
        @vpack.hookimpl
        def fixture_texts(self):
            return replace(tiny.TEXTS, quality=(*["the cat sat on the mat"] * 60, " ".join(tiny.sentences(9, 1))))

        @vpack.hookimpl
        def select_quantizable(self):
            return ["position_embedding.weight"]

    def exact_early(bundle):
        table = bundle.weights["position_embedding.weight"].copy()
        table[:30] = np.sign(table[:30]) / 8
        return replace(bundle, weights={**bundle.weights, "position_embedding.weight": table})

    class Plugin(Growing, type(loading(exact_early))):
        pass

    assert build(Plugin()).manifest.strict_fp32_alignment_passed is False


def test_a_budget_that_cannot_be_met_stops_the_build_before_the_long_work(build):
    def stages_until_refused(budget):
        stages = []
        with pytest.raises(vpack.CheckError, match=rf"size gate.*at least [\d,]+ bytes.* budget of {budget:,}"):
            build(max_size=budget, force=True, progress=lambda step: stages.append(step.stage))
        return stages[-1]

    size = gate_of(build(max_size="1MB"), "size").figures["bytes"]
    assert stages_until_refused(size // 2) == "Loading the model"
    assert stages_until_refused(size - 15_000) == "Checking the FP32 packages"
    assert build(max_size=size, force=True).report.passed


def test_auto_refuses_a_hopeless_budget_at_once_and_names_one_that_works(small_source, tmp_path):
    build = partial(tiny.build, small_source, tmp_path / "out", graphs="stateless")
    stages = set()
    with pytest.raises(vpack.InputError, match="smallest possible package") as caught:
        build(recipe="auto", max_size="20kB", progress=lambda step: stages.add(step.stage))
    assert stages == {"Loading the model"}
    assert build(recipe="auto", max_size=str(caught.value).rpartition(" ")[2]).report.passed
