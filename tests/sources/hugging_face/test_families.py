"""The decoder, on weights and settings read by vpack, against transformers on the same folder."""

import json

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from support.hugging_face import MODELS, VOCABULARY, edit_json
from vpack import Decoder, InputError, Source
from vpack.sources.hugging_face.families import read_config
from vpack.sources.hugging_face.reader import read_hugging_face

pytestmark = pytest.mark.slow  # whichever test runs first imports transformers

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


def test_mistral_with_a_window_on_some_layers(copy_of):
    folder = copy_of("mistral")
    edit_json(folder / "config.json", layer_types=["full_attention", "sliding_attention"])
    assert assert_agrees(folder).config.windows == (None, 5)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3"])
def test_settings_left_out_have_the_defaults_of_transformers(model_type):
    from transformers import AutoConfig

    sizes = {"vocab_size": 64, "hidden_size": 256, "num_attention_heads": 64}
    sizes |= {"num_hidden_layers": 2, "intermediate_size": 8}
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
        ("llama", {"model_type": "gemma"}, 'model_type is "gemma".*gpt2, llama, mistral, qwen2, qwen3'),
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
