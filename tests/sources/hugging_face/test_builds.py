"""Whole gated builds of tiny models, with windows shorter than the context, against transformers."""

import json

import numpy as np
import pytest
import torch

import vpack
from support.hugging_face import build_model, edit_json, greedy_by_transformers, load_with_transformers

# `batch` takes as long to convert as the rest together. test_choose.py runs it on this very Gemma.
ALL, SINGLE = "stateless,kv,rank,batch", "stateless,kv,rank"
CONTEXT, CANDIDATES = "She sells sea shells by the", [" sea shore, and the shells", " sea shore, and a dog", " fox"]


@pytest.mark.parametrize(
    ("name", "options", "recipe", "graphs"),
    [
        # Windows, shared heads, a rotary for each layer, and every norm and scale.
        ("gemma3", {"length": 192}, "fp32", SINGLE),
        # Learned positions, LayerNorm, biases and a head of its own.
        ("gpt2-untied-gelu", {"tokenizer": "sentencepiece"}, "int8-b32", "stateless,kv"),
        # A part of each head is rotated, and the two halves of a block run side by side.
        pytest.param("neox", {}, "int8-b32-gptq", ALL, marks=pytest.mark.full),
        # A layer with no positions.
        pytest.param("smollm3", {"tokenizer": "unigram", "dtype": "bfloat16"}, "fp32", SINGLE, marks=pytest.mark.full),
        # Rotations that are scaled.
        pytest.param("phi3-long", {}, "fp32", "stateless", marks=pytest.mark.full),
    ],
)
def test_every_graph_scores_and_generates_as_transformers_does(saved, tmp_path, name, options, recipe, graphs):
    folder = saved(name, **options)
    built = build_model(folder, tmp_path / "out", graphs=graphs, recipe=recipe, merge=True)
    assert built.manifest.compared == "log_probabilities"
    assert len({entry.path for entry in built.manifest.graphs.values()}) == 1
    gates = {gate["name"]: gate for gate in json.loads((built.output / "report.json").read_text())["gates"]}
    assert "transformers" in json.dumps(gates["fp32"])

    release, model = vpack.Release.open(built.output), load_with_transformers(folder)
    pool = release.encoder.pool(CONTEXT, CANDIDATES)
    assert min(map(len, pool.sequences.values())) > max(filter(None, built.manifest.config.windows), default=0)
    expected = []
    for ids in pool.sequences.values():
        values = model(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()
        expected.append(sum(values[at - 1, ids[at]] for at in range(pool.shared, len(ids))))
    for graph in built.manifest.graphs:
        sums = release.scorer(graph).score(CONTEXT, CANDIDATES).sums
        np.testing.assert_allclose(sums, expected, atol=1e-3 if recipe == "fp32" else 0.2)
        if recipe == "fp32" and graph != "rank":
            made = release.generator(graph).generate("the sea", vpack.Sampling(temperature=0, max_new_tokens=16))
            forbidden = built.manifest.text_rules.forbidden_ids
            assert made.new_token_ids == greedy_by_transformers(model, release.encoder.prompt("the sea"), 16, forbidden)
    if name == "gpt2-untied-gelu":  # its feed-forward width, 40, does not divide into blocks of 32
        assert "40" in next(at.reason for at in built.manifest.tensors if at.name == "blocks.0.ffn.down.weight")


def test_generation_ends_at_any_of_the_models_end_tokens(copy_of, tmp_path):
    folder = copy_of("gemma3", length=192)
    ids = [1, *vpack.load_tokenizer(folder).encode("the sea")]
    third = greedy_by_transformers(load_with_transformers(folder), ids, 3)[-1]
    edit_json(folder / "generation_config.json", eos_token_id=[2, third])
    built = build_model(folder, tmp_path / "out", graphs="stateless", start_token=1)
    made = vpack.generate(built.output, "the sea", vpack.Sampling(temperature=0, max_new_tokens=16))
    assert made.new_token_ids == greedy_by_transformers(load_with_transformers(folder), ids, 16)
    assert (made.stop_reason, made.new_token_ids[-1]) == ("eos", third)
