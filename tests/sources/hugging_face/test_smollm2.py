"""A real chat model from the hub, through the example plugin: in FP32 against transformers, and in INT8."""

import importlib
from pathlib import Path

import pytest

import vpack
from support.hugging_face import (
    SMOLLM2,
    assert_choices_equal_transformers,
    greedy_by_transformers,
    load_with_transformers,
    require_hub,
)
from vpack.io.fields import read_rows

EXAMPLE = Path(__file__).parents[3] / "examples" / "vpack-en"


pytestmark = [pytest.mark.hub]


@pytest.fixture
def plugin(monkeypatch):
    require_hub(SMOLLM2)
    monkeypatch.syspath_prepend(EXAMPLE / "src")
    return importlib.import_module("vpack_en")


def test_smollm2_passes_every_gate_in_int8(plugin, tmp_path):
    built = vpack.build(vpack.Language("en", plugin), graphs="kv", context_length=128, output=tmp_path / "out")
    assert [gate.name for gate in built.report.gates] == [
        "source",
        "tokenizer",
        "fp32",
        "lint",
        "compressed",
        "quality",
    ]
    assert sum(tensor.format == "int8-b32" for tensor in built.manifest.tensors) == 30 * 7 + 1
    made = vpack.generate(built.output, "The capital of France is", vpack.Sampling(temperature=0, max_new_tokens=4))
    assert "Paris" in made.text


def test_smollm2_generates_and_chooses_as_transformers_does(plugin, tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    language = vpack.Language("en", plugin)
    built = vpack.build(language, recipe="fp32", graphs="kv", context_length=128, output=tmp_path / "out")
    revision = plugin.DEFAULT_MODEL.partition("@")[2]
    assert (built.manifest.provenance.details["revision"], built.manifest.provenance.licence) == (
        revision,
        "apache-2.0",
    )

    folder = Path(hf_hub_download(SMOLLM2, "config.json", revision=revision)).parent
    release, theirs = vpack.Release.open(built.output), AutoTokenizer.from_pretrained(folder)
    for text in plugin.fixture_texts().tokenization:
        assert release.tokenizer.encode(text) == theirs.encode(text, split_special_tokens=True)
    prompt = "The capital of France is"
    made = release.generator().generate(prompt, vpack.Sampling(temperature=0, max_new_tokens=16))
    ids = theirs.encode("\n" + prompt)  # the start token that the build chose
    assert made.new_token_ids == greedy_by_transformers(load_with_transformers(folder), ids, 16)

    rows = [row.fields for row in read_rows(EXAMPLE / "rows.jsonl")]
    choices = list(vpack.choose(built.output, rows))
    assert [choice.cache_hit for choice in choices] == [False, True, False]
    assert_choices_equal_transformers(folder, rows, choices, 1e-3)
