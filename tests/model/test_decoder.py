"""The default decoder against torch's own layers. tests/hugging_face holds every switch to transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import vpack
from support import tiny
from vpack.compression.job import reasons_to_keep
from vpack.types import LINEAR, LOOKUP


def test_the_decoder_matches_a_model_made_of_torch_layers():
    config = replace(tiny.CONFIG, norm_eps=1e-2)
    weights = vpack.random_weights(config)
    tensors = {name.removesuffix(".weight"): torch.tensor(weight) for name, weight in weights.items()}
    ids = list(range(5, 45))
    x = tensors["token_embedding"][ids] + tensors["position_embedding"][: len(ids)]
    for layer in range(config.n_layers):
        own = {name.removeprefix(f"blocks.{layer}."): tensor for name, tensor in tensors.items()}
        attention = nn.MultiheadAttention(config.d_model, config.n_heads, bias=False)
        attention.load_state_dict(
            {"in_proj_weight": own["attention.qkv"], "out_proj.weight": own["attention.projection"]}
        )
        h = torch.rms_norm(x, [config.d_model], own["attention_norm"], config.norm_eps)
        x = x + attention(h, h, h, attn_mask=nn.Transformer.generate_square_subsequent_mask(len(ids)))[0]
        h = torch.rms_norm(x, [config.d_model], own["ffn_norm"], config.norm_eps)
        x = x + (nn.SiLU()(h @ own["ffn.gate"].T) * (h @ own["ffn.up"].T)) @ own["ffn.down"].T
    expected = (
        torch.rms_norm(x, [config.d_model], tensors["final_norm"], config.norm_eps) @ tensors["token_embedding"].T
    )
    np.testing.assert_allclose(vpack.Decoder(config, weights).sequence_logits(ids), expected.detach(), atol=2e-5)


@pytest.mark.parametrize(
    "change",
    [{"d_model": 10**9}, {"n_layers": 0}, {"n_layers": True}, {"n_kv_heads": 3}, {"norm_eps": 0}, {"windows": (4,)}],
    ids=str,
)
def test_a_config_that_cannot_be_is_refused_by_name(change):
    with pytest.raises(vpack.InputError, match=next(iter(change))):
        replace(tiny.CONFIG, **change)


def test_only_large_linear_matrices_and_embeddings_are_eligible():
    noise = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    tensors = {
        "linear": (noise, {LINEAR}, None),
        "tied": (noise, {LINEAR, LOOKUP}, None),
        "small": (noise[:32], {LINEAR}, "too small"),
        "norm": (noise.ravel(), {"mul.y"}, "a norm"),
        "added": (noise, {"add.y", LOOKUP}, "feeds add.y"),
        "causal": (np.tril(np.ones_like(noise)), {LOOKUP}, "a mask"),
        "biased": (np.triu(noise * 0 - 1e9, 1) + noise, {LOOKUP}, "a mask"),
    }
    reasons = reasons_to_keep(*({name: entry[part] for name, entry in tensors.items()} for part in (0, 1)))
    for name, (_, _, expected) in tensors.items():
        assert reasons[name] is None if expected is None else expected in reasons[name]
