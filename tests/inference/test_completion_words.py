"""Words in every kind of tokenizer and script, with a stand-in for a model that knows some sentences by heart."""

import unicodedata
from functools import cache

import pytest

import vpack
from support import shipped
from support.hugging_face import save_tokenizer
from support.reciter import Reciter
from vpack.inference.encoder import TextEncoder

ENGLISH = "When the rain stops, we walk."
KOREAN = "오늘 날씨가 좋아요 괜찮은 닭갈비"
KINDS = {
    "byte-level BPE": save_tokenizer,
    "unigram": lambda folder: save_tokenizer(folder, "unigram"),
    "SentencePiece unigram": shipped.pieces,
    "SentencePiece BPE": lambda folder: shipped.pieces(folder, model_type="bpe"),
    "no dummy prefix": lambda folder: shipped.pieces(folder, add_dummy_prefix=False),
    "space as a suffix": lambda folder: shipped.pieces(folder, treat_whitespace_as_suffix=True),
    "older Llama": shipped.older_llama,
    "long tokens": lambda folder: shipped.pieces(folder, user_defined_symbols=["ありがとう"]),
    "WordPiece": shipped.word_pieces,
}
WITH_BYTES = ["byte-level BPE", "SentencePiece BPE", "older Llama"]


@pytest.fixture(scope="module")
def completer(tmp_path_factory):
    @cache
    def encoder_for(kind, **rules):
        KINDS[kind](folder := tmp_path_factory.mktemp("tokenizer"))
        rules = vpack.TextRules(start_ids=(1,), words=vpack.WordRules(**rules))
        return TextEncoder(vpack.load_tokenizer(folder), rules, 256)

    def make(kind, *sentences, favoured=(), **rules):
        encoder = encoder_for(kind, **rules)
        return vpack.Completer(Reciter(encoder, sentences, favoured), encoder)

    return make


def texts(found):
    return [each.text for each in found]


@pytest.mark.parametrize("kind", KINDS)
def test_each_word_of_a_known_sentence_comes_first_however_much_is_typed(completer, kind):
    known = completer(kind, ENGLISH)
    for word, length in (("When", 0), ("When", 2), ("the", 0), ("rain", 1), ("stops", 5), ("we", 0), ("walk", 3)):
        found = known.complete(ENGLISH[: ENGLISH.index(word) + length], 1)
        uncased = kind == "WordPiece" and not length
        assert (found[0].text, found.typed) == (word.lower() if uncased else word, word[:length])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "space as a suffix"])
def test_a_word_after_a_comma_needs_its_space(completer, kind):
    known = completer(kind, ENGLISH)
    found = [known.complete(ENGLISH[:length], 1)[0] for length in (20, 21)]
    assert [(each.text, each.needs_space) for each in found] == [("we", True), ("we", False)]


@pytest.mark.parametrize("kind", WITH_BYTES)
def test_a_word_is_scored_with_its_end(completer, kind):
    known = completer(kind, "she didn't go.")
    found = known.complete("she di", 20)
    assert (found[0].text, found[0].log_probability) == ("didn't", pytest.approx(0, abs=1e-3))
    assert all(each.log_probability < -10 for each in found[1:])
    assert known.complete("she didn’", 1)[0].text == "didn’t"
    assert completer(kind, "she didn’t go.").complete("she didn'", 1)[0].text == "didn't"


@pytest.mark.parametrize("kind", WITH_BYTES)
@pytest.mark.parametrize(
    ("typed", "word"),
    [
        ("오늘 ㄴ", "날씨가"),
        ("오늘 나", "날씨가"),
        ("오늘 날씩", "날씨가"),  # the final consonant moves on to the next syllable
        ("오늘 날씨가 좋아요 고", "괜찮은"),  # half of a compound vowel
        ("오늘 날씨가 좋아요 괜찬", "괜찮은"),
        ("오늘 날씨가 좋아요 괜찮은 달", "닭갈비"),
        ("오늘 " + unicodedata.normalize("NFD", "날"), "날씨가"),
    ],
)
def test_a_half_composed_syllable_matches_across_byte_tokens(completer, kind, typed, word):
    assert completer(kind, KOREAN + ".").complete(typed, 1)[0].text == word


def test_the_rules_say_how_typed_text_is_matched(completer):
    def first(typed, **rules):
        return completer("byte-level BPE", "in Zürich e-mail.", **rules).complete(typed, 1)[0].text

    assert first("in zu") == first("in Zü") == "Zürich"
    assert first("in zu", ignore_case=False).startswith("z")
    assert first("in Zu", decompose=False).lower().startswith("zu")
    assert first("in ZU", ignore_case=False).startswith("ZU")
    assert (first("in Zürich e"), first("in Zürich e", inner="-")) == ("e", "e-mail")


@pytest.mark.parametrize("kind", [*WITH_BYTES, "WordPiece"])
def test_a_script_without_spaces_gets_short_phrases(completer, kind):
    known = completer(kind, shipped.CHINESE)
    for length in (0, 2, 3, 7, 10):
        found = known.complete(shipped.CHINESE[:length], 1)
        assert shipped.CHINESE.startswith(found[0].text, length)
        assert (found.typed, found[0].needs_space) == ("", False)
        assert len(found[0].text) >= 2


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((kind, "the ") for kind in KINDS),
        *zip(KINDS, ["<|im_end|>", "a\n", "\0", "猫", "", "the s", "é", "🙂 ", ""], strict=True),
    ],
)
def test_what_the_model_likes_best_is_not_suggested_unless_it_is_a_word(completer, kind, text):
    encoder = completer(kind).encoder
    spelled = encoder.vocabulary.spellings
    unfit = [token for token, part in enumerate(spelled) if not part.decode(errors="replace").strip().isalnum()]
    found = texts(completer(kind, favoured=unfit).complete(text, 5))
    assert len({word.lower() for word in found}) == len(found) > 0
    for word in found:
        assert all(unicodedata.category(each)[0] in "LMN" or each in "'’\u200c\u200d" for each in word), word


@pytest.mark.parametrize(
    ("kind", "word"),
    [
        ("byte-level BPE", "Xqzj"),
        ("byte-level BPE", "한국어"),
        ("SentencePiece BPE", "supercalifragilisticexpialidoc"),
        ("SentencePiece BPE", "𐐨𐐩"),
        ("older Llama", "Привет"),
    ],
)
def test_a_word_that_the_model_never_saw_is_still_completed_in_its_own_letters(completer, kind, word):
    found = completer(kind, ENGLISH).complete(f"When {word}")
    assert len(found) == 3
    assert found[0].text.lower() == word.lower()


def test_a_long_token_is_found_though_its_start_was_read_as_several(completer):
    known = completer("long tokens", "どうもありがとうございます。")
    assert len(known.encoder.tokenizer.encode("ありがと")) > 2
    assert known.complete("どうもありがと")[0].text.startswith("う")
    assert known.complete("どうもありがと")[0].log_probability == pytest.approx(0, abs=1e-3)


def test_limits(completer):
    known = completer("byte-level BPE")
    assert texts(known.complete("a" * 65)) == []
    for count in (0, 101):
        with pytest.raises(vpack.InputError, match="1 to 100"):
            known.complete("the", count)


@pytest.mark.parametrize("rules", [{"inner": " "}, {"phrase_length": 0}, {"unspaced": ((9, 1),)}])
def test_rules_that_cannot_work_are_refused(rules):
    with pytest.raises(vpack.InputError, match="word rules"):
        vpack.WordRules(**rules)
