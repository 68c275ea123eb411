"""Faults that show only in a corner of a function's domain, planted in a saved package or through `trace_graph`."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

import vpack
from support import faults, tiny
from vpack.graphs.module import graph_module

LAST_SLOT = tiny.CONFIG.context_length - 2  # the last position is the new token's


def tracing(graph, role, inputs=None, outputs=None, own_forward=False):
    """A plugin that traces one function with some tensors changed. Each table has a function for a tensor's name."""

    class Changed(torch.nn.Module):
        def __init__(self, module, signature):
            super().__init__()
            self.module, self.signature = module, signature

        def forward(self, *given):
            def changed(values, specs, changes):
                return [(changes or {}).get(spec.name, lambda x: x)(x) for spec, x in zip(specs, values, strict=True)]

            results = self.module(*changed(given, self.signature.inputs, inputs))
            results = results if isinstance(results, tuple) else (results,)
            return tuple(changed(results, self.signature.outputs, outputs))

    planted = graph, role

    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            bundle = vpack.load_source(source)
            forward = lambda weights: vpack.Decoder(bundle.config, weights).sequence_logits  # noqa: E731
            return replace(bundle, forward=forward) if own_forward else bundle

        @vpack.hookimpl
        def trace_graph(self, bundle, graph, role):
            signature = vpack.graph_signature(bundle.config, graph, role)
            module = graph_module(vpack.Decoder(bundle.config, bundle.weights), graph, role)
            if (graph, role) == planted:
                return vpack.trace_module(Changed(module, signature), signature)
            return vpack.trace_module(module, signature) if own_forward else None

    return Plugin()


def zero_from(first, axis=3):
    def change(tensor):
        kept = (torch.arange(tensor.shape[axis], dtype=torch.int32) < first).float()
        return tensor * kept.reshape(-1, *[1] * (tensor.dim() - 1 - axis))

    return change


@pytest.fixture
def failed_cases(small_source, tmp_path):
    """Build with a plugin's changed graph, and give the cases that the gate which runs every call fails."""

    def build(graph, role, recipe="int8-b32", **changes):
        gate = "fp32" if recipe == "fp32" else "compressed"
        with pytest.raises(vpack.CheckError, match=f"the {gate} gate failed") as caught:
            tiny.build(small_source, tmp_path / "out", tracing(graph, role, **changes), graphs=graph, recipe=recipe)
        assert not (tmp_path / "out").exists()
        checks = json.loads(caught.value.report.read_text())["gates"][-1]["checks"]
        return {check["case"]: check["error"] for check in reversed(checks) if check["error"]}

    return build


@pytest.mark.parametrize(
    ("graph", "role", "cache", "slot", "case"),
    [
        ("batch", "score", "prefix_key", 16, "score: P at its middle"),
        ("batch", "prefix", "prefix_key", LAST_SLOT, "prefix: P at its end"),
        ("batch", "logits", "key_cache", LAST_SLOT, "logits: S at its end"),
        ("batch", "scored", "prefix_key", LAST_SLOT, "scored: P at its end"),
        ("rank", "main", "prefix_key", LAST_SLOT, "P at its end"),
    ],
)
def test_a_cache_that_is_ignored_past_some_slot(tiny_source, tmp_path, monkeypatch, graph, role, cache, slot, case):
    plant = partial(faults.ignore_slots, name=cache, first=slot, function=role)
    gate, failed = faults.failing_build(tiny_source, tmp_path, monkeypatch, graph, plant)
    assert gate == "compressed"
    assert case in failed
    assert not any("a short call" in name for name in failed)


def test_a_plugins_graph_that_ignores_the_last_slot_of_its_cache(failed_cases):
    failed = failed_cases("kv", "main", inputs={"value_cache": zero_from(LAST_SLOT)})
    assert "the cache at its end" in failed
    assert "a short call" not in failed


@pytest.mark.parametrize("recipe", ["int8-b32", "fp32"])
def test_a_fault_in_the_last_row_at_the_last_token_alone(failed_cases, recipe):
    def change(scores):
        rows, tokens = (torch.arange(size, dtype=torch.int32) for size in scores.shape)
        return scores + (rows >= 15).float()[:, None] * (tokens >= 47).float()

    failed = failed_cases("batch", "score", recipe, outputs={"target_logprobs": change})
    assert list(failed) == ["score: B and T at their ends"]


def test_a_slight_fault_that_shows_only_in_a_cache_output(failed_cases):
    failed = failed_cases("rank", "main", outputs={"new_key": lambda keys: keys * 1.001})
    assert failed["a short call"].startswith("in new_key, ")
    assert "long" not in failed


def test_an_output_of_another_length_is_named(failed_cases):
    failed = failed_cases("stateless", "main", "fp32", outputs={"logits": lambda logits: logits[:, :40]})
    assert failed["T at its end"] == "the output 'logits' of stateless/main is [1, 40, 320], not [1, 48, 320]"


OWN_LAYOUT = {
    "inputs": {"key_cache": lambda keys: keys * -0.5},
    "outputs": {"new_key_cache": lambda keys: keys * -2},
}
NEAR_LAYOUT = {
    "inputs": {"value_cache": lambda values: values + 0.02},
    "outputs": {"new_value_cache": lambda values: values - 0.02},
}


@pytest.mark.parametrize(
    ("layout", "own_forward", "recipe"),
    [(OWN_LAYOUT, False, "int8-b32"), (OWN_LAYOUT, True, "fp32"), (NEAR_LAYOUT, False, "fp32")],
)
def test_a_plugin_may_keep_its_cache_in_a_layout_of_its_own(small_source, tmp_path, layout, own_forward, recipe):
    plugin = tracing("kv", "main", **layout, own_forward=own_forward)
    built = tiny.build(small_source, tmp_path / "out", plugin, graphs="kv", recipe=recipe)
    assert "the graph's own caches" in {check.against for gate in built.report.gates for check in gate.checks}
    assert vpack.verify(built.output).passed


def test_a_cache_that_only_the_graph_can_make_is_proved_by_use(failed_cases):
    failed = failed_cases("kv", "main", outputs={"new_value_cache": zero_from(LAST_SLOT)}, own_forward=True)
    assert failed["the cache at its end"].startswith("in logits, ")


@pytest.mark.full
def test_a_sample_of_random_edits_is_caught_by_the_gates_and_the_probes(request):
    """14 edits are one in each function of each model, and go round the kinds."""
    script = request.config.rootpath / "benchmarks/gates.py"
    result = subprocess.run([sys.executable, script, "--edits", "14", "--calls", "20"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    [total] = [line for line in result.stdout.splitlines() if line.startswith("| all ")]
    made, harmful, _, in_fp32, in_int8, by_probes = map(int, total.split("|")[2:-1])
    assert made == 14
    assert 7 < harmful == in_fp32 == in_int8 == by_probes
