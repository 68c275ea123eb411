"""Both kinds of tokenizer, against the libraries that define them."""

import codecs
import json
from functools import cache

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from support.hugging_face import CHAT_TEMPLATE, CORPUS, edit_json, save_tokenizer
from vpack import InputError, SpecialIds, Tokenizer, load_tokenizer

KINDS = ["bytes", "unigram", "sentencepiece"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """vpack's tokenizer of a kind, and its library's own `encode`."""

    @cache
    def make(kind):
        folder = save_tokenizer(tmp_path_factory.mktemp(kind), kind)
        if kind == "sentencepiece":
            return load_tokenizer(folder), SentencePieceProcessor(str(folder / "tokenizer.model")).encode
        library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        return load_tokenizer(folder), lambda text: library.encode(text, add_special_tokens=False).ids

    return make


@pytest.mark.parametrize("kind", KINDS)
@given(text=st.text(st.characters(codec="utf-8")) | st.sampled_from(CORPUS))
def test_plain_text_gets_the_librarys_ids(pair, kind, text):
    tokenizer, encode = pair(kind)
    assert isinstance(tokenizer, Tokenizer)
    assert tokenizer.encode(text) == encode(text)


@pytest.mark.parametrize("kind", KINDS)
def test_a_control_token_in_text_stays_text(pair, kind):
    tokenizer, _ = pair(kind)
    text = "say " + " and ".join(tokenizer.controls)
    ids = tokenizer.encode(text)
    assert len(tokenizer.controls) >= 2
    assert not set(ids) & set(tokenizer.controls.values())
    assert tokenizer.decode(ids) == text


@pytest.mark.parametrize("kind", ["bytes", "unigram"])
def test_a_prompt_in_parts_is_encoded_as_the_whole_would_be(pair, kind):
    tokenizer, encode = pair(kind)
    parts = ["the sea", 1, "user\nthe fox", 2, " the dog", 2, 1]
    assert tokenizer.encode_parts(parts) == encode(
        "the sea<|im_start|>user\nthe fox<|im_end|> the dog<|im_end|><|im_start|>"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_control_tokens_and_unused_rows_decode_to_nothing(pair, kind):
    tokenizer, _ = pair(kind)
    assert tokenizer.decode([*tokenizer.encode("the sea"), 2, tokenizer.vocab_size]) == "the sea"
    assert (tokenizer.controls[tokenizer.piece(2)], tokenizer.piece(tokenizer.vocab_size)) == (2, "")


def test_bos_is_set_only_where_it_is_really_prepended(pair, tmp_path):
    assert pair("bytes")[0].special == SpecialIds(eos=2)
    assert pair("unigram")[0].special == SpecialIds(bos=1, eos=2)
    assert pair("sentencepiece")[0].special.bos == 1
    (save_tokenizer(tmp_path, "sentencepiece") / "tokenizer_config.json").write_text('{"add_bos_token": false}')
    assert load_tokenizer(tmp_path).special.bos is None


def test_settings_of_training_do_not_change_the_ids(pair, tmp_path):
    path = save_tokenizer(tmp_path) / "tokenizer.json"
    library = tokenizers.Tokenizer.from_file(str(path))
    library.enable_truncation(4)
    library.enable_padding(length=200)
    library.model.dropout = 0.9
    library.save(str(path))
    assert load_tokenizer(path).encode(CORPUS[1]) == pair("bytes")[1](CORPUS[1])


def test_the_shipped_files_stand_alone_and_load_to_the_same_bytes(tmp_path):
    source = save_tokenizer(tmp_path / "source")
    edit_json(source / "tokenizer_config.json", ["eos_token"], name_or_path=str(tmp_path), tokenizer_class=None)
    (source / "special_tokens_map.json").write_text('{"pad_token": {"content": "<|endoftext|>"}}')
    (source / "tokenizer.json").write_bytes(codecs.BOM_UTF8 + (source / "tokenizer.json").read_bytes())
    (source / "chat_template.jinja").write_bytes(CHAT_TEMPLATE.replace("\n", "\r\n").encode())
    first = load_tokenizer(source, default_eos=2)
    assert list(first.files) == ["tokenizer.json", "tokenizer_config.json"]
    assert json.loads(first.files["tokenizer_config.json"]) == {
        "bos_token": "<|im_start|>",
        "chat_template": CHAT_TEMPLATE,
        "eos_token": "<|im_end|>",
        "pad_token": {"content": "<|endoftext|>"},
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    (tmp_path / "Renamed.tokens").write_bytes(first.files["tokenizer.json"])
    (tmp_path / "tokenizer_config.json").write_bytes(first.files["tokenizer_config.json"])
    second = load_tokenizer(tmp_path / "Renamed.tokens")
    assert (second.files, second.special) == (first.files, SpecialIds(pad=0, eos=2))


@pytest.mark.parametrize(("saved", "shipped"), [("utf-8", "utf-8"), ("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_a_tokenizer_json_ships_as_it_was_saved_under_any_name(tmp_path, saved, shipped):
    text = (save_tokenizer(tmp_path) / "tokenizer.json").read_text("utf-8").replace("\n", "\r\n")
    (path := tmp_path / "Renamed.tokens").write_bytes(text.encode(saved))
    assert load_tokenizer(path).files["tokenizer.json"] == text.encode(shipped)
    assert load_tokenizer(path).encode(CORPUS[1]) == load_tokenizer(tmp_path).encode(CORPUS[1])


@pytest.mark.parametrize(("kind", "name"), [("bytes", "tokenizer.json"), ("sentencepiece", "tokenizer.model")])
@pytest.mark.parametrize("kept", [0, 500])
def test_a_truncated_file_is_named(tmp_path, kind, name, kept):
    path = save_tokenizer(tmp_path, kind) / name
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name}: truncated"):
        load_tokenizer(tmp_path)


def with_settings(folder, **settings):
    (save_tokenizer(folder, "sentencepiece") / "tokenizer_config.json").write_text(json.dumps(settings))
    return load_tokenizer(folder), SentencePieceProcessor(str(folder / "tokenizer.model"))


def test_sentencepiece_follows_the_tokens_that_its_settings_add(tmp_path):
    size = with_settings(tmp_path)[1].vocab_size()
    added = {size: {"content": "<|im_end|>", "special": True}, size + 1: {"content": "jellyfish"}}
    tokenizer, library = with_settings(tmp_path, added_tokens_decoder=added, eos_token="<|im_end|>", legacy=True)
    assert (tokenizer.vocab_size, tokenizer.special.eos) == (size + 2, size)
    assert tokenizer.encode("ajellyfishthe") == [*library.encode("a"), size + 1, *library.encode("the")]
    assert tokenizer.encode("<|im_end|>") == library.encode("<|im_end|>")
    assert tokenizer.decode([*library.encode("a"), size + 1, size]) == "ajellyfish"


def test_a_piece_that_the_settings_make_special_is_not_read_from_text(tmp_path):
    library = with_settings(tmp_path)[1]
    token = max(library.encode("the sea"), key=lambda token: len(library.id_to_piece(token)))
    tokenizer, _ = with_settings(
        tmp_path, added_tokens_decoder={token: {"content": library.id_to_piece(token), "special": True}}
    )
    assert token not in (ids := tokenizer.encode("the sea"))
    assert tokenizer.decode(ids) == "the sea"


def test_sentencepiece_lower_cases_and_drops_its_prefix_as_the_settings_say(tmp_path):
    tokenizer, library = with_settings(tmp_path, do_lower_case=True)
    assert tokenizer.encode("The SEA ΟΣ") == library.encode("the sea οσ")
    tokenizer, library = with_settings(tmp_path, add_prefix_space=False)
    assert not tokenizer.piece(tokenizer.encode("the")[0]).startswith("▁")
    with pytest.raises(InputError, match=r"has no token '<\|im_end\|>'"):
        with_settings(tmp_path, eos_token="<|im_end|>")
