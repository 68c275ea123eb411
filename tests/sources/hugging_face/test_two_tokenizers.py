"""A tokenizer.json beside a SentencePiece model: refused if they read plain text differently, and only then."""

import json
import re
import shutil

import pytest
from transformers import AutoTokenizer

import vpack
from support import shipped
from support.hugging_face import CORPUS, VOCABULARY, edit_json

LLAMA = {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False}


@pytest.fixture
def converted(copy_of):
    """Give a model whose tokenizer.json transformers made from a SentencePiece model with these options."""

    def convert(name="tokenizer.model", settings=None, **options):
        folder = copy_of("gpt2")
        for old in ("tokenizer.json", "chat_template.jinja"):
            (folder / old).unlink()
        shipped.pieces(folder, name, {"tokenizer_class": "LlamaTokenizer"} | (settings or {}), **LLAMA | options)
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
        return folder

    return convert


def load(folder, tokenizer=None):
    return vpack.load_source(vpack.Source(folder, tokenizer=tokenizer)).tokenizer


def swap_two_ids(folder):
    document = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = document["model"]["vocab"]
    vocabulary["公"], vocabulary["园"] = vocabulary["园"], vocabulary["公"]
    shipped.write(folder / "tokenizer.json", document)


def respell_a_letter(folder):
    edit_json(folder / "tokenizer.json", normalizer={"type": "Replace", "pattern": {"String": "园"}, "content": "公"})


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"normalization_rule_name": "nmt_nfkc"}, None),
        ({"add_dummy_prefix": False}, None),
        ({"name": "spiece.model", "settings": {"tokenizer_class": "T5Tokenizer", "extra_ids": 0}}, None),
        ({}, swap_two_ids),
        ({}, respell_a_letter),
        ({}, shipped.byte_level),
    ],
    ids=["lost normalizer", "gained prefix", "lost byte fallback", "rare ids", "one letter", "another tokenizer"],
)
def test_files_that_disagree_need_a_choice_and_either_choice_works(converted, options, change):
    folder = converted(**options)
    if change:
        change(folder)
    for given in (None, folder):
        with pytest.raises(vpack.InputError, match=r"tokenizer\.json: disagrees with \w+\.model") as caught:
            load(folder, given)
    pieces, document = (load(folder, folder / name) for name in re.findall(r"--tokenizer (\S+)", str(caught.value)))
    assert ("tokenizer.model" in pieces.files, "tokenizer.json" in document.files) == (True, True)


def add_words(folder):
    (theirs := AutoTokenizer.from_pretrained(folder)).add_tokens(["weather", "😀"])
    theirs.save_pretrained(folder)


def lower_case(folder):
    edit_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})


def leave_a_larger_model(folder):
    texts = [*CORPUS, *map(chr, range(0x4E00, 0x4E00 + VOCABULARY))]
    shipped.pieces(folder, texts=texts, vocab_size=3 * VOCABULARY)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"settings": {"legacy": False}}, None),
        ({"settings": {"legacy": True}}, None),
        ({"settings": {"add_prefix_space": False}}, None),
        ({"settings": {"add_prefix_space": True}, "add_dummy_prefix": False}, None),
        ({"remove_extra_whitespaces": True}, None),
        ({"byte_fallback": False, "vocab_size": 150}, None),
        ({}, add_words),
        ({"texts": [*map(str.lower, CORPUS)]}, lower_case),
        ({}, leave_a_larger_model),
        ({}, lambda folder: shutil.copy(folder / "config.json", folder / "tokenizer.model")),
    ],
    ids=["plain", "legacy", "no prefix", "prefix", "spaces", "unknown", "added", "lower case", "trimmed", "damaged"],
)
def test_a_harmless_difference_is_not_refused(converted, options, change):
    folder = converted(**options)
    if change:
        change(folder)
    assert list(folder.glob("*.model"))
    assert "tokenizer.json" in load(folder).files
