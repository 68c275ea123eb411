"""Marks, case and invisible characters in completion, on tokenizers that split and normalize them in each way."""

from functools import cache, partial

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import vpack
from support import shipped
from support.reciter import CASE, LAUGHTER, MARKS, SENTENCES, THAI, Reciter
from vpack.inference.encoder import TextEncoder


def byte_level(folder, size, normalizer=None):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizer, decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<unk>", "<s>"]}
    tokenizer.train_from_iterator(SENTENCES, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    tokenizer.save(str(folder / "tokenizer.json"))


pieces = partial(shipped.pieces, texts=SENTENCES, vocab_size=700, model_type="bpe")
CASED = {
    "bytes": partial(byte_level, size=258),
    "parts of characters": partial(byte_level, size=400),
    "whole words": partial(byte_level, size=2000),
    "decomposed": partial(byte_level, size=400, normalizer=normalizers.NFD()),
    "NFKC": partial(pieces, normalization_rule_name="nfkc"),
}
KINDS = CASED | {
    "lower case": partial(pieces, texts=[each.lower() for each in SENTENCES], settings={"do_lower_case": True}),
    "no bytes": partial(pieces, byte_fallback=False),
}


@pytest.fixture(scope="module")
def completer(tmp_path_factory):
    @cache
    def encoder_for(kind, language, knows_line_breaks):
        KINDS[kind](folder := tmp_path_factory.mktemp("tokenizer"))
        rules = vpack.TextRules(start_ids=(1,), knows_line_breaks=knows_line_breaks)
        return TextEncoder(vpack.load_tokenizer(folder), rules, 256, language)

    def make(kind, *sentences, language="", knows_line_breaks=None, **options):
        encoder = encoder_for(kind, language, knows_line_breaks)
        return vpack.Completer(Reciter(encoder, sentences, **options), encoder)

    return make


def texts(completer, typed, count=3):
    return [each.text for each in completer.complete(typed, count)]


@pytest.mark.parametrize("kind", CASED)
def test_marks_may_be_left_out_and_case_follows_what_was_typed(completer, kind):
    found = [(typed, *texts(completer(kind, sentence), typed, 1)) for sentence, typed, _ in MARKS + CASE]
    assert found == [(typed, word) for _, typed, word in MARKS + CASE]


@pytest.mark.parametrize("kind", ["bytes", "whole words", "decomposed"])
@pytest.mark.parametrize(
    ("sentence", "typed"),
    [
        ("Tôi yêu Việt Nam.", "Tôi yêu Viế"),
        ("Tôi yêu Việt Nam.", "Tôi yêu Vị"),
        ("we were there.", "we we'"),
        ("Bu iyi.", "Bu ı"),
        ("मुझे किताब दो.", "मुझे कत"),  # a vowel sign is a letter
    ],
)
def test_a_mark_that_was_typed_is_meant(completer, kind, sentence, typed):
    assert sentence.split()[len(typed.split()) - 1].rstrip(".") not in texts(completer(kind, sentence), typed)


@pytest.mark.parametrize(
    ("typed", "word"),
    [
        ("PLEASE CALL ME TOMO", "TOMORROW"),
        ("PLEASE CALL ME T", "TOMORROW"),
        ("PLEASE CALL ME ", "TOMORROW"),
        ("Please call me T", "Tomorrow"),
        ("Please call ME t", "tomorrow"),
    ],
)
def test_case_with_a_tokenizer_that_has_none(completer, typed, word):
    assert texts(completer("lower case", "please call me tomorrow."), typed, 1) == [word]


@pytest.mark.parametrize("kind", ["whole words", "bytes"])
def test_case_follows_the_language(completer, kind):
    def first(typed, language):
        return texts(completer(kind, "Bu ışık çok iyi.", language=language), f"Bu ışık çok {typed}", 1)[0]

    assert (first("İ", "tr"), first("İY", "tr-TR"), first("IY", "en")) == ("İyi", "İYİ", "IYI")


@pytest.mark.parametrize("typed", ["I", "IJ", "Ijz"])
def test_a_dutch_ij_takes_its_capital_whole(completer, typed):
    assert texts(completer("bytes", "Het ijzer is heet.", language="nl"), f"Het {typed}", 1) == ["IJzer"]


def test_capitals_in_a_script_without_case_are_no_shouting(completer):
    sentence = "我看 CCTV 和 HBO 和 NBA game."
    assert texts(completer("bytes", sentence), sentence[:-5], 1) == ["game"]


def test_no_word_has_two_apostrophes_in_a_row(completer):
    assert texts(completer("bytes", "so we’'re here.", "so were we."), "so were", 1) == ["were"]


def test_a_word_that_the_tokenizer_cannot_hold_is_left_alone(completer):
    assert texts(completer("no bytes", "Wir fahren."), "Wir жW") == []


@pytest.mark.parametrize("symbol", ["🙂", "❤️", "\u00a0"])
def test_a_whole_word_follows_a_symbol_that_the_model_hardly_met(completer, symbol):
    known = completer("bytes", "Wir fahren.", f"Hallo{symbol}ng.", knows_line_breaks=False)
    assert texts(known, f"Hallo{symbol}", 1) == ["Wir"]


def test_a_lower_cased_dotted_capital_is_made_whole(completer):
    assert texts(completer("lower case", "Yarın İstanbul var."), "Yarın ist", 1) == ["İstanbul"]


def test_capitals_that_the_model_only_guesses_at_are_not_suggested(completer):
    spellings = completer("bytes").encoder.vocabulary.spellings
    shouting = completer("bytes", favoured=[token for token, text in enumerate(spellings) if text.isupper()])
    found = texts(shouting, "See you tom", 5)
    assert found == [word.lower() for word in found]
    assert found[0] == "tom"


@pytest.mark.parametrize("invisible", ["\u200d", "\u200c", "\ufe0f", "\u034f", "\u3164", "\u00ad"])
def test_nothing_invisible_is_suggested_where_the_script_needs_none(completer, invisible):
    found = texts(completer("bytes", f"Thanks. Here{invisible}s why."), "Thanks. here", 5)
    assert found
    assert not any(invisible in word for word in found)


@pytest.mark.parametrize("kind", CASED)
def test_each_part_of_a_thai_sentence_goes_on_as_the_sentence_does(completer, kind):
    known = completer(kind, THAI + ".")
    for length in range(len(THAI)):
        assert THAI.startswith(texts(known, THAI[:length], 1)[0], length), THAI[:length]


def test_characters_are_those_that_a_keyboard_types(completer):
    assert texts(completer("NFKC", LAUGHTER), "진짜 웃겨 ㅋ", 1) == ["ㅋㅋㅋ"]
    assert texts(completer("NFKC", LAUGHTER), "진짜 웃겨 ", 1) == ["ㅋㅋㅋ"]
    assert texts(completer("bytes", "the ofﬁce is."), "the offi", 1) == ["office"]
    assert texts(completer("bytes", "Ο κόςερα."), "Ο κός", 1) == ["κόσερα"]


def test_a_keycap_is_an_emoji_and_starts_no_word(completer):
    known = completer("bytes", "1️⃣Zürich.")
    assert (known.complete("1️⃣").typed, known.complete("1️⃣zu").typed) == ("", "zu")
    assert texts(known, "1️⃣zu", 1) == ["Zürich"]


@pytest.mark.parametrize("unreadable", ["\n", "\r\n", "\u2028", "🙂", "▁", "\ud83d"])
def test_the_text_starts_anew_after_what_the_model_cannot_read(completer, unreadable):
    known = completer("no bytes", "Wir fahren nach Zürich.")
    assert texts(known, f"Die Straße.{unreadable}", 1) == ["Wir"]
    assert texts(known, f"Die{unreadable}Straße.{unreadable}Wir fahren n", 1) == ["nach"]


def test_a_model_that_knows_line_breaks_reads_across_them(completer):
    sentences = ("Wir fahren.", "Hallo.\nDie Straße.")
    assert texts(completer("bytes", *sentences), "Hallo.\n", 1) == ["Die"]
    assert texts(completer("bytes", *sentences, knows_line_breaks=False), "Hallo.\n", 1) == ["Wir"]


@pytest.mark.parametrize("pasted", ["1234567890" * 6, "4111111111111111", "qzxjvkwpfh" * 6])
def test_a_long_pasted_word_takes_few_calls(completer, pasted):
    known = completer("bytes", f"see {pasted}ab.")
    assert texts(known, f"see {pasted}", 1) == ([] if pasted.isdigit() else [f"{pasted}ab"])
    assert known.engine.reads <= 5
