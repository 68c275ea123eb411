"""Weights as people save them: pickles, wrappers' names, and LoRA adapters."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import vpack
from support.hugging_face import edit_json, load_with_transformers

IDS = list(range(3, 40))


def assert_computes(folder, model):
    bundle, expected = vpack.load_source(vpack.Source(folder)), model(torch.tensor([IDS])).logits[0].numpy()
    for forward in (vpack.Decoder(bundle.config, bundle.weights).sequence_logits, bundle.original.load()):
        np.testing.assert_allclose(forward(IDS), expected, atol=5e-5)
    return bundle


def take_weights(folder):
    state = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return state


@pytest.mark.parametrize("name", ["gpt2", "neox"])
@pytest.mark.parametrize("wrap", [lambda state: state, lambda state: {"state_dict": state, "epoch": 3}])
def test_a_pickle(saved, copy_of, name, wrap):
    torch.save(wrap(take_weights(folder := copy_of(name))), folder / "pytorch_model.bin")
    assert_computes(folder, load_with_transformers(saved(name)))


def test_a_sharded_pickle(saved, copy_of):
    state = take_weights(folder := copy_of("llama"))
    places = {name: f"pytorch_model-0000{at % 2 + 1}-of-00002.bin" for at, name in enumerate(state)}
    for shard in set(places.values()):
        torch.save({name: state[name] for name in state if places[name] == shard}, folder / shard)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert_computes(folder, load_with_transformers(saved("llama")))


def test_a_pickle_that_would_run_code_is_refused(copy_of, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(take_weights(folder := copy_of("gpt2")) | {"extra": Touch()}, folder / "pytorch_model.bin")
    with pytest.raises(vpack.InputError, match="holds a pickled"):
        vpack.load_source(vpack.Source(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "rename",
    [
        "_orig_mod.{}".format,
        "module._orig_mod.{}".format,
        "base_model.model.{}".format,
        lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."),
    ],
)
def test_the_names_of_wrappers(saved, copy_of, rename):
    state = take_weights(folder := copy_of("qwen2"))
    save_file({rename(name): tensor for name, tensor in state.items()}, folder / "model.safetensors")
    assert_computes(folder, load_with_transformers(saved("qwen2")))


def add_adapter(folder, modules, scale=2.0, **settings):
    """Save an adapter of rank 4, and give transformers' model with the same change made by hand."""
    model, tensors, generator = load_with_transformers(folder), {}, torch.Generator().manual_seed(0)
    for name, module in model.named_modules():
        if name.endswith(modules):
            weight = module.weight if isinstance(module, torch.nn.Linear) else module.weight.T
            down, up = (
                torch.randn(shape, generator=generator) / 8 for shape in ((4, weight.shape[1]), (len(weight), 4))
            )
            tensors |= {f"base_model.model.{name}.lora_A.weight": down, f"base_model.model.{name}.lora_B.weight": up}
            weight += scale * up @ down
    save_file(tensors, folder / "adapter_model.safetensors")
    usual = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "rank_pattern": {}, "use_dora": False}
    (folder / "adapter_config.json").write_text(json.dumps(usual | settings))
    return model


@pytest.mark.parametrize(
    ("name", "modules", "options"),
    [
        ("llama", ("q_proj", "v_proj"), {}),
        ("gpt2", ("c_attn", "c_proj"), {"use_rslora": True, "scale": 4.0}),
        ("neox", ("query_key_value",), {}),
        ("phi3", ("gate_up_proj",), {}),
    ],
)
def test_an_adapter_is_merged(saved, copy_of, name, modules, options):
    bundle = assert_computes(folder := copy_of(name), add_adapter(folder, modules, **options))
    assert "adapter_model.safetensors was merged" in bundle.notes[0]
    base = vpack.load_source(vpack.Source(saved(name)))
    assert bundle.sha256 != base.sha256
    assert bundle.provenance.version != base.provenance.version


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: edit_json(folder / "adapter_config.json", use_dora=True), "use_dora.*merge_and_unload"),
        (lambda folder: edit_json(folder / "adapter_config.json", peft_type="IA3"), "peft_type is 'IA3'"),
        (lambda folder: edit_json(folder / "adapter_config.json", init_lora_weights="pissa"), "'pissa'"),
        (lambda folder: edit_json(folder / "adapter_config.json", r=8), "two factors of rank 8"),
        (lambda folder: (folder / "adapter_config.json").unlink(), "without its adapter_config.json"),
        (lambda folder: (folder / "adapter_model.safetensors").unlink(), "without its adapter_model"),
        (lambda folder: (folder / "config.json").unlink(), "an adapter without its base model"),
        (
            lambda folder: save_file({"lm_head.weight": torch.ones(1)}, folder / "adapter_model.safetensors"),
            "lm_head.weight is not a LoRA factor",
        ),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_never_ignored(copy_of, spoil, words):
    add_adapter(folder := copy_of("llama"), ("q_proj",))
    spoil(folder)
    with pytest.raises(vpack.InputError, match=words):
        vpack.load_source(vpack.Source(folder))
