"""A program that is converted for one checkpoint serves every other of its shape."""

from dataclasses import replace

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.backends import backend_named
from vpack.building.stand_in import weight_identities, with_stand_ins
from vpack.graphs.module import trace_decoder
from vpack.model.weights import name_by_content

CONFIG = replace(tiny.CONFIG, n_layers=1, norm="layernorm", ffn_bias=True, tie_embeddings=False)
NORM, BIAS, HEAD = "final_norm.weight", "blocks.0.ffn.down.bias", "lm_head.weight"


@pytest.fixture
def build(conversions, tmp_path):
    def build(weights, config=CONFIG, **options):
        """Return the release's manifest, and whether anything was converted for it."""
        conversions.clear()
        source = vpack.write_bundle(
            tmp_path / "model", weights, config, tiny.tokenizer(), force=True, original="unchecked"
        )
        built = tiny.build(source, tmp_path / "out", graphs="stateless", force=True, **options)
        return built.manifest, bool(conversions)

    return build


@pytest.mark.parametrize(
    ("backend", "graph"), [("coreml", "rank"), pytest.param("coreai", "stateless", marks=pytest.mark.full)]
)
def test_stand_ins_give_the_program_that_ordinary_weights_give(backend, graph, tmp_path):
    if backend == "coreai":
        pytest.importorskip("coreai_torch")
    config = replace(CONFIG, rotary=vpack.Rotary(), qk_norm=True, embedding_scale=8.0)
    source = vpack.write_bundle(
        tmp_path / "model", vpack.random_weights(config), config, tiny.tokenizer(), original="unchecked"
    )
    real = vpack.read_bundle(source)
    stand_in = with_stand_ins(real, weight_identities(real.weights, name_by_content(real.weights)))
    assert not any(np.array_equal(stand_in.weights[name], weight) for name, weight in real.weights.items())
    first, second = (
        backend_named(backend).convert(
            trace_decoder(each, graph, "main"), name_by_content(each.weights), tmp_path, True, {}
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


def test_equal_sizes_convert_again_if_other_tensors_are_equal_or_a_setting_differs(build):
    weights = vpack.random_weights(CONFIG)
    manifest, _ = build(weights | {HEAD: weights["token_embedding.weight"]})
    assert not all(tensor.bytes for tensor in manifest.tensors), "equal tensors are stored once"
    manifest, converted = build(weights)
    assert converted
    assert all(tensor.bytes for tensor in manifest.tensors)
    assert build(weights, replace(CONFIG, norm_eps=1e-3))[1]


def test_a_tensor_so_small_that_the_program_contains_it_keeps_its_values(build):
    config = replace(CONFIG, head_dim=8, n_heads=8, n_kv_heads=8, qk_norm=True)
    assert [build(vpack.random_weights(config, seed), config)[1] for seed in (0, 1)] == [True, True]
