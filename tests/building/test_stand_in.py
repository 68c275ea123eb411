"""A program that is converted for one checkpoint serves every other of its shape."""

from dataclasses import replace

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.backends import backend_named
from vpack.building import convert
from vpack.building.stand_in import weight_identities, with_stand_ins
from vpack.graphs.module import trace_decoder
from vpack.model.weights import name_by_content

CONFIG = replace(tiny.CONFIG, n_layers=1, norm="layernorm", ffn_bias=True, tie_embeddings=False)
NORM, BIAS, HEAD = "final_norm.weight", "blocks.0.ffn.down.bias", "lm_head.weight"


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("VPACK_CACHE_DIR", str(tmp_path / "cache"))
    started, usual = [], convert.in_background
    monkeypatch.setattr(convert, "in_background", lambda task: started.append(task) or usual(task))

    def build(weights, config=CONFIG, **options):
        """Return the release's manifest, and whether anything was converted for it."""
        started.clear()
        source = vpack.write_bundle(tmp_path / "model", weights, config, tiny.tokenizer(), force=True)
        return tiny.build(source, tmp_path / "out", graphs="stateless", force=True, **options).manifest, bool(started)

    return build


@pytest.mark.parametrize("backend", ["coreml", "coreai"])
def test_stand_ins_give_the_program_that_ordinary_weights_give(backend, tmp_path):
    if backend == "coreai":
        pytest.importorskip("coreai_torch")
    config = replace(CONFIG, rotary=vpack.Rotary(), qk_norm=True, embedding_scale=8.0)
    source = vpack.write_bundle(tmp_path / "model", vpack.random_weights(config), config, tiny.tokenizer())
    real = vpack.read_bundle(source)
    stand_in = with_stand_ins(real, weight_identities(real.weights, name_by_content(real.weights)))
    assert not any(np.array_equal(stand_in.weights[name], weight) for name, weight in real.weights.items())
    first, second = (
        backend_named(backend).convert(
            trace_decoder(each, "rank", "main"), name_by_content(each.weights), tmp_path, True, {}
        )
        for each in (real, stand_in)
    )
    assert first == second


def test_a_checkpoint_with_ones_and_zeros_leaves_no_trace_in_the_next(build):
    """The converter would drop a multiplication by ones, and take a zero bias for its own."""
    config = replace(CONFIG, norm="rmsnorm")
    untrained, trained = (vpack.random_weights(config, seed) for seed in (0, 1))
    untrained |= {NORM: np.ones_like(trained[NORM]), BIAS: np.zeros_like(trained[BIAS])}
    assert build(untrained, config)[1]
    manifest, converted = build(trained, config)
    assert not converted
    assert manifest == build(trained, config, no_cache=True)[0]


def test_equal_tensors_are_stored_once_and_part_again(build):
    weights = vpack.random_weights(CONFIG)
    for changes, is_stored in (({HEAD: weights["token_embedding.weight"]}, False), ({}, True)):
        manifest, converted = build(weights | changes)
        assert converted
        assert all(tensor.bytes for tensor in manifest.tensors) == is_stored


def test_a_tensor_so_small_that_the_program_contains_it_keeps_its_values(build):
    config = replace(CONFIG, head_dim=8, n_heads=8, n_kv_heads=8, qk_norm=True)
    assert [build(vpack.random_weights(config, seed), config)[1] for seed in (0, 1)] == [True, True]


def test_another_setting_of_the_same_sizes_converts_again(build):
    weights = vpack.random_weights(CONFIG)
    assert [build(weights, replace(CONFIG, norm_eps=eps))[1] for eps in (1e-5, 1e-3)] == [True, True]
