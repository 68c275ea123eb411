"""Cutting a tokenizer of each kind. tests/clients has the same in Swift."""

import pytest

import vpack
from support.swift import hard_strings
from support.tokenizer_kinds import KINDS, cut_by_a_quarter, passages
from vpack.tokenizer.cut import cut_tokenizer, needed_tokens

BPE = ["byte-level BPE", "SentencePiece BPE, as Llama's", "BPE, as older Llama's"]
QUICK = [*BPE, "SentencePiece with settings", "WordPiece"]


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[pytest.mark.full] * (kind not in QUICK)) for kind in KINDS])
def test_any_text_comes_back_as_it_did_and_special_tokens_keep_their_roles(tokenizer_of, tmp_path, kind):
    whole = tokenizer_of(kind)
    for name, content in cut_by_a_quarter(whole).files.items():
        (tmp_path / name).write_bytes(content)
    cut = vpack.load_tokenizer(tmp_path)
    assert cut.vocab_size < whole.vocab_size
    for sample in (*passages()[::5], *hard_strings(150, passages())):
        text = f"7 7 {sample}"  # a decoder may drop the spaces of the first token, however far it reaches
        assert cut.decode(ids := cut.encode(text)) == whole.decode(whole.encode(text))
        assert max(ids, default=0) < cut.vocab_size

    def roles(each):
        named = [None if token is None else each.piece(token) for token in vars(each.special).values()]
        return named, {text: each.piece(token) for text, token in each.controls.items()}

    assert roles(cut) == roles(whole)


@pytest.mark.parametrize("kind", BPE[:2])
def test_a_rare_word_of_the_text_stays_one_token_where_the_first_tokens_would_split_it(tokenizer_of, kind):
    whole = tokenizer_of(kind)
    words = {word for text in passages() for word in text.split() if word.isascii() and word.isalpha()}
    rare = max(
        (word for word in words if len(whole.encode(f"a {word}")) == 2), key=lambda word: whole.encode(f"a {word}")
    )

    def length(texts):
        return len(cut_tokenizer(whole, needed_tokens(whole, texts, 400)).encode(f"a {rare}"))

    assert length([f"a {rare}"] * 500) == 2 < length([])


def test_a_vocabulary_too_small_for_the_characters_is_refused(tokenizer_of):
    with pytest.raises(vpack.InputError, match=r"--vocabulary is 300, but this model needs [\d,]+ tokens"):
        needed_tokens(tokenizer_of("WordPiece"), [], 300)
