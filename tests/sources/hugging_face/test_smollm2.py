"""A real chat model from the hub, through the example plugin, against transformers."""

from pathlib import Path

import pytest

import vpack
import vpack_en
from support.hugging_face import (
    SMOLLM2,
    assert_choices_equal_transformers,
    english,
    greedy_by_transformers,
    load_with_transformers,
    require_hub,
)
from vpack.io.fields import read_rows

EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = [pytest.mark.hub]


def test_smollm2_generates_and_chooses_as_transformers_does(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    require_hub(SMOLLM2)
    revision = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
    options = {"recipe": "fp32", "graphs": "stateless", "context_length": 128}
    built = vpack.build(english(), source=f"hf:{SMOLLM2}@{revision}", output=tmp_path / "out", **options)
    assert (built.manifest.provenance.details["revision"], built.manifest.provenance.licence) == (
        revision,
        "apache-2.0",
    )

    folder = Path(hf_hub_download(SMOLLM2, "config.json", revision=revision)).parent
    release, theirs = vpack.Release.open(built.output), AutoTokenizer.from_pretrained(folder)
    for text in vpack_en.fixture_texts().tokenization:
        assert release.tokenizer.encode(text) == theirs.encode(text, split_special_tokens=True)
    prompt = "The capital of France is"
    made = release.generator().generate(prompt, vpack.Sampling(temperature=0, max_new_tokens=16))
    ids = theirs.encode("\n" + prompt)  # the start token that the build chose
    assert made.new_token_ids == greedy_by_transformers(load_with_transformers(folder), ids, 16)

    rows = [row.fields for row in read_rows(EXAMPLES / "rows.jsonl")]
    choices = list(vpack.choose(built.output, rows))
    assert_choices_equal_transformers(folder, rows, choices, 1e-3)
