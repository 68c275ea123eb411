"""Which of the two strict gates runs each call, and that nothing falls between them."""

from dataclasses import replace

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.gates.expected import ForwardPass
from vpack.graphs.checks.base import Observed
from vpack.graphs.checks.calls import plan_calls
from vpack.types import STRICT

UNUSED = 0
"""A token that none of the language's texts has."""


def calls_in(gate):
    return {(check.graph, check.case) for check in gate.checks if check.graph}


def covering_calls(graphs):
    plan = plan_calls(tiny.CONFIG, graphs, range(tiny.CONFIG.context_length), [5])
    return {(call.graph, call.name) for call, _ in plan.calls}


def test_with_the_default_recipe_the_compressed_packages_alone_run_the_covering_calls(tiny_release):
    gates = {gate.name: gate for gate in vpack.Report.read(tiny_release).gates}
    graphs = vpack.Manifest.read(tiny_release).graphs
    assert calls_in(gates["fp32"]) == {(graph, "long") for graph in graphs}
    assert calls_in(gates["compressed"]) > covering_calls(graphs)
    listed = [(check.graph, check.case, check.against) for check in gates["compressed"].checks]
    assert len(listed) == len(set(listed))


def test_with_the_recipe_fp32_the_fp32_gate_runs_them(tiny_source, tiny_release, tmp_path):
    built, graphs = tiny.build(tiny_source, tmp_path / "out", graphs="kv", recipe="fp32"), ("stateless", "kv")
    [gate] = [gate for gate in built.report.gates if gate.name == "fp32"]
    [compressed] = [gate for gate in vpack.Report.read(tiny_release).gates if gate.name == "compressed"]
    assert calls_in(gate) == {call for call in calls_in(compressed) if call[0] in graphs} > covering_calls(graphs)


def test_an_original_that_differs_only_on_a_token_that_no_text_has_fails_the_fp32_gate(tiny_source, tmp_path):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            bundle = vpack.load_source(source)
            decoder = vpack.Decoder(bundle.config, bundle.weights)

            def forward(ids):
                return decoder.sequence_logits(ids) * np.where(np.equal(ids, UNUSED), 1.01, 1)[:, None]

            return replace(bundle, original=vpack.Original("the trainer", lambda: forward))

    with pytest.raises(vpack.CheckError, match=r"the fp32 gate failed.*against the trainer"):
        tiny.build(tiny_source, tmp_path / "out", Plugin(), graphs="stateless")
    gate = vpack.Report.read(tmp_path / "out.failed").gates[-1]
    assert [check.case for check in gate.failures] == ["the texts of the covering calls"]


def test_noise_that_only_the_compressed_gate_meets_gets_its_allowance_in_the_manifest(tmp_path):
    config = replace(tiny.CONFIG, n_layers=1, tie_embeddings=False)
    weights, ends = dict(vpack.random_weights(config)), [0, -1]
    # Only one token has anything in its first and last elements. The head makes large terms of them, which cancel.
    for name in ("token_embedding", "position_embedding"):
        weights[f"{name}.weight"][:, ends] = 0
    for name in ("attention.projection", "ffn.down"):
        weights[f"blocks.0.{name}.weight"][ends] = 0
    weights["token_embedding.weight"][UNUSED, ends] = 10
    weights["final_norm.weight"][ends] = 1
    weights["lm_head.weight"][:, ends] = 1000, -1000
    source = vpack.write_bundle(
        tmp_path / "source", weights, config, tiny.tokenizer(), rules=tiny.RULES, original="unchecked"
    )

    built = tiny.build(source, tmp_path / "out", graphs="stateless", overrides={"lm_head.*": "fp32"})
    [gate] = [gate for gate in built.report.gates if "rounding_noise" in gate.figures]
    assert gate.name == "compressed"
    noise = gate.figures["rounding_noise"]["predictions"]
    assert built.manifest.allowance == replace(STRICT, predictions=round(3 * noise, 1)) != STRICT
    assert "FP32 against FP64" in built.manifest.notes[-1]


def test_what_is_expected_does_not_depend_on_which_sequence_was_read_first():
    forward = ForwardPass("its length", lambda ids: (np.full((len(ids), 1), len(ids)), None), (1,) * 9)
    found = [forward.logits(Observed("any", ids, 0, 1, None))[0, 0] for ids in ((2, 3, 4), (2, 3), (1, 1))]
    assert found == [3, 2, 9]
