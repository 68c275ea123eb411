"""The plugin's own answers. `vpack plugins check en` tests them against the hooks' contracts."""

import re

import pytest

import vpack
import vpack_en


@pytest.mark.parametrize("location", ["hf:distilbert/distilgpt2", "my-model"])
def test_any_other_source_is_left_to_vpack(location):
    assert vpack_en.load_bundle(vpack.Source.parse(location)) is None


def test_there_is_enough_text_to_measure_quality():
    passages = vpack_en.fixture_texts().quality
    assert len(set(passages)) == len(passages)
    # No usual tokenizer joins two words, or a word and a mark, so this count is a lower bound on the tokens.
    assert sum(len(re.findall(r"\w+|[.,]", passage)) for passage in passages) >= 2000
