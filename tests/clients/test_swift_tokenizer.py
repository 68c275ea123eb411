"""The Swift tokenizer against the libraries that Python runs."""

import json
from pathlib import Path

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import vpack
from support import shipped
from support.hugging_face import require_hub
from support.swift import hard_strings
from support.tokenizer_kinds import KINDS, cut_by_a_quarter, passages
from vpack.clients.swift.characters import all_characters
from vpack.clients.swift.pattern import regex_pattern
from vpack.clients.swift.tokenizer_table import tokenizer_table

ROOT = Path(__file__).parents[2]


def assert_same_ids(driver, tokenizer, folder, texts=None):
    (table := folder / "tokenizer.table").write_bytes(tokenizer_table(tokenizer))
    names = (*tokenizer.controls, "<unk>", "<left>", "<right>", "<right>>", "The")
    texts = texts or ["", "\ufeffa", "\n".join(passages()), *hard_strings(1500, passages(), names)]
    found = driver.do("tokenize", table, texts=texts)["ids"]
    wrong = [(text, ids) for text, ids in zip(texts, found, strict=True) if ids != tokenizer.encode(text)]
    text, ids = min(wrong, key=lambda pair: len(pair[0]), default=("", []))
    assert ids == tokenizer.encode(text), f"{len(wrong)} texts differ, such as {text[:200]!a}"


@pytest.mark.swift
@pytest.mark.parametrize("kind", KINDS)
def test_ids_equal_pythons(driver, tokenizer_of, tmp_path, kind):
    assert_same_ids(driver, tokenizer_of(kind), tmp_path)


@pytest.mark.swift
@pytest.mark.parametrize("kind", KINDS)
def test_ids_equal_pythons_after_a_cut(driver, tokenizer_of, tmp_path, kind):
    assert_same_ids(
        driver, cut_by_a_quarter(tokenizer_of(kind)), tmp_path, [*passages(), *hard_strings(200, passages())]
    )


@pytest.mark.swift
@pytest.mark.parametrize("starter", sorted(ROOT.glob("plugins/*/*/starter")), ids=lambda path: path.parent.name)
def test_the_starters_ids(driver, tmp_path, starter):
    assert_same_ids(driver, vpack.load_tokenizer(starter), tmp_path)


@pytest.mark.swift
@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_ids(driver, tmp_path, name):
    from huggingface_hub import hf_hub_download

    require_hub(name)
    assert_same_ids(driver, vpack.load_tokenizer(Path(hf_hub_download(name, "tokenizer.json"))), tmp_path)


@pytest.mark.swift
@pytest.mark.parametrize("kind", ["byte-level BPE, as Llama 3's and Qwen's", "WordPiece", "unigram, as T5's"])
def test_every_character_of_unicode(driver, tokenizer_of, tmp_path, kind):
    assigned = all_characters()[:0x32000] + "".join(map(chr, range(0xE0000, 0xE0200)))
    texts = ["".join(f"ª{each}\u0323 " for each in assigned[at : at + 64]) for at in range(0, len(assigned), 64)]
    assert_same_ids(driver, tokenizer_of(kind), tmp_path, texts)


def refusal(folder):
    with pytest.raises(vpack.InputError, match=r"cannot reproduce exactly; .* --tokenizer") as caught:
        tokenizer_table(vpack.load_tokenizer(folder))
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "the pre-tokenizer UnicodeScripts"),
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}}, "the model WordLevel"),
        (
            {"model": {"type": "Unigram", "vocab": [["a", -1.0], ["▁", -1.0]]}},
            "a Unigram model without its unknown token",
        ),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [], "end_of_word_suffix": "</w>"}}, "'</w>'"),
        (
            {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}},
            "after the normalizer Prepend",
        ),
    ],
)
def test_a_tokenizer_json_that_it_cannot_reproduce_is_refused_by_name(tmp_path, changes, named):
    shipped.older_llama(tmp_path)
    document = json.loads((tmp_path / "tokenizer.json").read_text("utf-8"))
    shipped.write(tmp_path / "tokenizer.json", document | {"post_processor": None} | changes)
    assert named in refusal(tmp_path)


def test_a_sentence_piece_model_that_it_cannot_reproduce_is_refused_by_name(tmp_path):
    shipped.pieces(tmp_path, model_type="word")
    assert "the SentencePiece model type word" in refusal(tmp_path)
    model = ModelProto.FromString(shipped.pieces(tmp_path, model_type="bpe").serialized_model_proto())
    model.pieces[300].type = ModelProto.SentencePiece.UNUSED
    (tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    assert "marked as unused" in refusal(tmp_path)


@pytest.mark.parametrize(
    "regex",
    [
        r"\bx",
        "x$",
        "(ab)+",
        "(ab)??",
        "a+?",
        "a{1,2}+",
        "a{,2}",
        r"(a)\1",
        "(?=ab)",
        "(?>a)",
        "(?i)a",
        "(?i:ss)",
        "(?i:é)",
        r"(?i:\w)",
        r"\X",
        "a)",
    ],
)
def test_a_regular_expression_is_refused_unless_all_of_it_is_understood(regex):
    with pytest.raises(vpack.InputError, match="the regular expression"):
        regex_pattern(regex)
