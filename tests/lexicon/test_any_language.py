"""Lists, blocks and inflections in any language, with a stand-in for a model that knows some sentences by heart."""

import pytest

import vpack
from support import shipped
from support.hugging_face import save_tokenizer
from support.lexicons import WORDS, compiled
from support.reciter import Reciter
from vpack.inference.encoder import TextEncoder
from vpack.lexicon.blocking import contains_blocked
from vpack.lexicon.counting import count_words

STEMS = {"talo": 5, "on": 9, "me": 9, "asumme": 3, "iso": 4}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    def make(kind, *sentences):
        kind(folder := tmp_path_factory.mktemp("tokenizer"))
        encoder = TextEncoder(vpack.load_tokenizer(folder), vpack.TextRules(start_ids=(1,), sentence_ends=".。"), 256)
        engine = Reciter(encoder, sentences)
        engine.config = vpack.ModelConfig(vocab_size=encoder.tokenizer.vocab_size, context_length=256)
        return engine, encoder

    return make


def texts(found):
    return [each.text for each in found]


@pytest.mark.parametrize(
    "kind",
    [save_tokenizer, shipped.pieces, shipped.older_llama, shipped.word_pieces]
    + [
        lambda folder, key=key: shipped.pieces(folder, **{key: key != "add_dummy_prefix"})
        for key in ("add_dummy_prefix", "treat_whitespace_as_suffix")
    ],
)
def test_the_model_chooses_among_corrections_with_every_kind_of_tokenizer(parts, tmp_path, kind):
    lexicon = compiled(tmp_path, {"when": 9, "the": 9, "rain": 1, "ran": 50, "stops": 1})
    completer = vpack.Completer(*parts(kind, "When the rain stops."), lexicon)
    assert [completer.complete(text).correction for text in ("When the raon", "When the rain", "Wehn")] == [
        "rain",
        None,
        "When",
    ]


def test_a_rich_morphology_gets_the_inflections_that_its_list_lacks(parts, tmp_path):
    model = parts(save_tokenizer, "me asumme talossamme.", "me asumme kylässä.")
    rich = vpack.Completer(*model, compiled(tmp_path, STEMS, passages=["talot on iso", "me asumme talossa"]))
    assert rich.complete("me asumme ta")[0].text == "talossamme"
    assert rich.complete("me asumme talossamme").correction is None
    assert "kylässä" not in texts(rich.complete("me asumme ky"))  # it has no listed stem
    poor = vpack.Completer(*model, compiled(tmp_path, STEMS, passages=["talo on iso", "me asumme Talolla"]))
    assert texts(poor.complete("me asumme ta")) == ["talo"]


@pytest.mark.parametrize(
    ("blocked", "before", "text", "expected"),
    [
        ("darn", "oh ", "DARN", True),
        ("darn", "oh ", "darning", False),
        ("darn", "darn ", "it", False),
        ("darn", "", "l'darn'", True),
        ("darn*", "", "darning", True),
        ("darn*", "", "godarn", False),
        ("*darn", "", "godarn", True),
        ("hell", "", "he'll", False),
        ("lồn", "", "lon", False),
        ("darn it", "oh darn ", "it", True),
        ("darn it", "oh ", "it", False),
        ("笨蛋", "你是", "大笨蛋啊", True),
        ("笨蛋", "你是笨", "蛋啊", True),
        ("笨蛋", "你是笨蛋", "啊", False),
        ("笨蛋", "你是笨，", "蛋", False),
        ("笨蛋,-不笨蛋", "你不笨", "蛋", False),
        ("笨蛋,-笨蛋糕", "你", "笨蛋糕", False),
        ("笨蛋,-笨蛋糕", "你", "笨蛋啊", True),
        ("*darn*,-darning", "", "darning", False),
        ("*darn*,-darning", "darning ", "darns", True),
    ],
)
def test_what_a_blocked_word_matches(tmp_path, blocked, before, text, expected):
    assert contains_blocked(compiled(tmp_path, blocked=blocked.split(",")).blocked, before, text, WORDS) is expected


def test_a_blocked_phrase_is_neither_completed_nor_generated(parts, tmp_path):
    model, lexicon = parts(save_tokenizer, "你是笨蛋。"), compiled(tmp_path, blocked=["笨蛋"])
    for table, is_allowed in ((None, True), (lexicon, False)):
        assert ("笨蛋" in texts(vpack.Completer(*model, table).complete("你是"))) is is_allowed
        assert (
            any(each.text.startswith("蛋") for each in vpack.Generator(*model, table).phrases("你是笨")) is is_allowed
        )
    assert vpack.Completer(*model, lexicon, allow_offensive=True).complete("你是")[0].text == "笨蛋"


@pytest.mark.parametrize(
    ("code", "before", "text"), [("zh", "你这个傻", "逼"), ("zh", "", "他媽的"), ("ja", "お前は", "死ねばいい")]
)
def test_chinese_and_japanese_block_words_too(tmp_path, code, before, text):
    [path] = vpack.load_language(code).lexicon().blocked
    trie = compiled(tmp_path, blocked=path.read_text("utf-8").splitlines()[2:]).blocked
    assert contains_blocked(trie, before, text, WORDS)
    assert not any(
        contains_blocked(trie, "", line, WORDS) for line in path.with_name("passages.txt").read_text("utf-8").split()
    )


def test_the_rest_of_a_users_word_is_a_phrase(parts):
    completer = vpack.Completer(*parts(save_tokenizer, "他是老师。"))
    completer.user_words.add("渡邉", reading="わたなべ")
    assert completer.complete("他是渡")[0].text == "邉"
    assert "渡邉" not in texts(completer.complete("他很", 20))


def test_adding_a_blocked_phrase_lets_its_rest_be_suggested(parts, tmp_path):
    completer = vpack.Completer(*parts(save_tokenizer, "他是老师。"), compiled(tmp_path, blocked=["笨蛋"]))
    completer.user_words.add("笨蛋")
    assert completer.complete("他是笨")[0].text == "蛋"


def test_an_imes_latin_words_are_no_word_list(tmp_path, write):
    assert not compiled(tmp_path, write("ime.txt", "ぐーぐる\tGoogle\t名詞\n")).has_words


def test_a_texts_words_are_those_of_two_passages_in_their_usual_spelling():
    passages = [
        "The cat met Priya.",
        "the cat's 'toy' 42",
        "Priya has the toy, 42",
        "A secret secret",
        "A secret secret",
    ]
    assert count_words(passages, WORDS, {"the": 2, "dog": 1}) == {"the": 5, "Priya": 2, "toy": 2, "dog": 1}
    assert count_words(["thanks"] * 3, WORDS, {}) == {"thanks": 2}
    assert count_words(["今天的天气很好 OK", "明天的天气不好 OK"], WORDS, {}) == {}
