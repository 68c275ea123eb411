"""The decoder, on weights and settings read by vpack, against transformers on the same folder."""

import json

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from support.hugging_face import MODELS, VOCABULARY, edit_json
from vpack import Decoder, InputError, Source, log_softmax
from vpack.sources.hugging_face.families import FAMILIES, read_config
from vpack.sources.hugging_face.reader import read_hugging_face

IDS = np.random.default_rng(0).integers(VOCABULARY, size=48).tolist()


def assert_agrees(folder):
    bundle = read_hugging_face(Source(folder))
    actual = Decoder(bundle.config, bundle.weights).sequence_logits(IDS)
    np.testing.assert_allclose(actual, bundle.original.load()(IDS), atol=3e-5, rtol=3e-5)
    return bundle


@pytest.mark.parametrize("name", MODELS)
def test_every_family_and_switch_agrees_with_transformers(saved, name, capfd):
    folder = saved(name)
    capfd.readouterr()
    assert_agrees(folder)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_shards(saved, dtype):
    folder = saved("qwen2", dtype=dtype, shard_size="60KB")
    bundle = assert_agrees(folder)
    assert len([path for path in bundle.files if path.suffix == ".safetensors"]) > 2
    assert {array.dtype for array in bundle.weights.values()} == {np.dtype("float32")}


@pytest.mark.parametrize(("name", "key"), [("llama-linear", "type"), ("llama3", "rope_type"), ("qwen2", None)])
def test_the_spelling_of_transformers_4(saved, copy_of, name, key):
    path = copy_of(name) / "config.json"
    rope = json.loads(path.read_text())["rope_parameters"]
    theta, kind = rope.pop("rope_theta"), rope.pop("rope_type")
    scaling = {key: kind, **rope} if key else None
    edit_json(path, remove=("rope_parameters", "layer_types"), rope_theta=int(theta), rope_scaling=scaling)
    assert assert_agrees(path.parent).config == read_hugging_face(Source(saved(name))).config


@pytest.mark.parametrize(
    ("name", "removed", "added"),
    [
        ("neox", (), {"rotary_pct": 0.5, "rotary_emb_base": 300}),
        (
            "gemma3",
            ("layer_types", "_sliding_window_pattern"),
            {"rope_theta": 900, "rope_local_base_freq": 70, "sliding_window_pattern": 2}
            | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}, "cache_implementation": "hybrid"},
        ),
        (
            "phi3-long",
            ("partial_rotary_factor",),
            {"rope_scaling": {"type": "su", "short_factor": [1.3] * 8, "long_factor": [7.0] * 8}}
            | {"max_position_embeddings": 4096, "attention_bias": False, "rope_theta": 80.0}
            | {"auto_map": {"AutoConfig": "configuration_phi3.Phi3Config", "AutoTokenizer": "org/tokenizer"}},
        ),
    ],
)
def test_the_newer_families_as_the_hub_spells_them(copy_of, name, removed, added):
    folder = copy_of(name)
    edit_json(folder / "config.json", ("rope_parameters", *removed), **added)
    assert assert_agrees(folder).config.context_length == 48


def test_settings_that_cannot_change_the_arithmetic_are_ignored(copy_of):
    harmless = {"early_stopping": True, "length_penalty": 2.0, "mask_token_id": 4, "author": "a lab", "tags": ["small"]}
    harmless |= {"pad_token_id": 50256, "use_flash_attention_2": True, "hidden_dropout_prob": 0.1, "num_labels": "two"}
    for name, activation in (("gpt2", "activation_function"), ("llama", "hidden_act")):
        edit_json((folder := copy_of(name)) / "config.json", **harmless, **{activation: "gelu_fast"})
        assert assert_agrees(folder).config.activation == "gelu_tanh"


def test_a_head_with_a_large_common_row_is_centred_and_keeps_its_probabilities(copy_of):
    path = copy_of("neox") / "model.safetensors"
    tensors = {
        name: tensor + 2 * ("embed_out" in name or "lm_head" in name) for name, tensor in load_file(path).items()
    }
    save_file(tensors, path, {"format": "pt"})
    bundle = read_hugging_face(Source(path.parent))
    actual, expected = Decoder(bundle.config, bundle.weights).sequence_logits(IDS), bundle.original.load()(IDS)
    np.testing.assert_allclose(log_softmax(actual), log_softmax(expected), atol=1e-4)
    assert abs(bundle.weights["lm_head.weight"]).max() < 1
    assert "centred" in bundle.notes[0]


def test_mistral_with_a_window_on_some_layers(copy_of):
    folder = copy_of("mistral")
    edit_json(folder / "config.json", layer_types=["full_attention", "sliding_attention"])
    assert assert_agrees(folder).config.windows == (None, 5)


@pytest.mark.parametrize("model_type", sorted(FAMILIES.keys() - {"gpt2"}))
def test_settings_left_out_have_the_defaults_of_transformers(model_type):
    from transformers import AutoConfig

    sizes = {"vocab_size": 64, "hidden_size": 512, "num_attention_heads": 64}
    sizes |= {"num_hidden_layers": 7, "intermediate_size": 8}
    complete = json.loads(AutoConfig.for_model(model_type, **sizes).to_json_string(use_diff=False))
    assert read_config(sizes | {"model_type": model_type}, "short") == read_config(complete, "complete")


def test_old_gpt2_files_have_no_prefix_and_hold_buffers(copy_of):
    import torch

    path = copy_of("gpt2") / "model.safetensors"
    tensors = {name.removeprefix("transformer."): tensor.clone() for name, tensor in load_file(path).items()}
    tensors |= {"h.0.attn.bias": torch.ones(1, 1, 48, 48).tril(), "h.0.attn.masked_bias": torch.tensor(-1e4)}
    save_file(tensors, path, {"format": "pt"})
    assert_agrees(path.parent)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("llama", {"model_type": "gemma"}, 'model_type is "gemma".*gemma3_text, gpt2, gpt_neox, llama'),
        ("llama", {"num_local_experts": 8}, "num_local_experts is 8.*experts"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config.*unquantized"),
        ("llama", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map.*never runs"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "architectures.*LlamaForCausalLM"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, 'under rope_scaling: type is "dynamic"'),
        ("llama", {"rope_parameters": {"rope_type": "yarn"}}, 'under rope_parameters: rope_type is "yarn"'),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "under rope_parameters: factor is missing"),
        ("llama", {"rope_parameters": {"mrope_section": [2, 2]}}, "under rope_parameters: mrope_section"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved is true"),
        ("llama", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30.0.*does not know"),
        ("llama", {"sliding_window": 4}, "sliding_window is 4"),
        ("llama", {"hidden_act": "quick_gelu"}, 'hidden_act is "quick_gelu"'),
        ("llama", {"hidden_size": "32"}, "hidden_size.*whole number"),
        ("llama", {"num_attention_heads": 0}, "num_attention_heads is 0"),
        ("llama", {"rope_theta": float("nan")}, "rope_theta is NaN"),
        ("llama", {"is_causal": False}, "is_causal is false"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx is true"),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30.0"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ("gemma3", {"text_config": {"model_type": "gemma3_text"}}, "text_config.*language model of this one alone"),
        ("phi3", {"rope_parameters": {"rope_type": "longrope", "short_factor": [1]}}, "divisors must be 8 numbers"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention is true"),
        ("qwen3", {"layer_types": ["linear_attention"] * 2}, "layer_types.*not 'linear_attention'"),
        ("qwen3", {"layer_types": ["full_attention"]}, "1 entries for 2 layers"),
        ("qwen3", {"use_sliding_window": False}, "turns the sliding window off"),
    ],
)
def test_what_could_change_the_arithmetic_is_refused_by_name(copy_of, name, changes, words):
    folder = copy_of(name)
    edit_json(folder / "config.json", **changes)
    with pytest.raises(InputError, match=f"config.json[:,] .*{words}"):
        read_hugging_face(Source(folder))
