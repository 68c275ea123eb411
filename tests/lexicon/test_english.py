"""The default English build, as a keyboard uses it. The sentences are model-written."""

import re
from pathlib import Path

import pytest
import torch

import vpack
from vpack_en import words

BLOCKED = re.compile(r"fuck|shit|bitch|nigg|fagg?(ot|s?$)|cunt|whore|slut|asshole|retard(ed|s)?$|kikes?$|chinks?$")


@pytest.fixture(scope="module")
def completer(english):
    return english.completer()


def texts(found):
    return [each.text for each in found]


@pytest.mark.parametrize(
    ("text", "correction"),
    [
        ("I went to teh", "the"),
        ("teh", "the"),
        ("Thnaks", "Thanks"),
        ("see you tomorow", "tomorrow"),
        ("that is a grest", "great"),
        ("I did not recieve", "receive"),
        ("I am so happpy", "happy"),
        ("we went tothe", "to the"),
        ("I dont", "don't"),
        ("he did’nt", "didn’t"),
        ("im", "I'm"),
        ("we live in londn", "London"),
        ("we flew to nigeira", "Nigeria"),
        ("it is a rhododendrn", "rhododendron"),
        ("she is my best frend", "friend"),
        ("call me on the fone", "phone"),
        ('he said "teh', "the"),
        ("WE WENT TO TEH", "THE"),
    ],
)
def test_a_space_fixes_a_typo(completer, text, correction):
    found = completer.complete(text)
    assert found.correction == correction
    assert correction in texts(found)


@pytest.mark.parametrize(
    "text",
    [
        *("I filled in the form", "it lost its", "we are well", "my favourite colour", "my favorite color", "haha lol"),
        *("I met Siobhan", "Dear Mr. Yoo", "Oluwaseun", "Thanks, Teh", "ask the NASB", "my iPhoen", "I met john"),
        *("on the 3rd", "room 1o1", "plan b", "john@gmial", "www.gogle", "http://teh", "#teh", "see foo_teh"),
        *("the dogs'", "say 'hello'", "see you tomor", "xqzj", "we saw a quokka and then a quokka", ""),
    ],
)
def test_a_space_leaves_right_words_names_numbers_and_addresses_alone(completer, text):
    assert completer.complete(text).correction is None


def test_every_suggestion_is_a_word_and_a_keystroke_takes_under_two_calls(english):
    listed, completer = {word.lower() for word in words.counts()}, english.completer()
    sentence = "I dont think we cant go to teh zoo"
    for length in range(len(sentence) + 1):
        own = sentence[:length].lower().split(" ")[:-1]
        for text in texts(completer.complete(sentence[:length])):
            assert all(part in listed or part in own for part in text.lower().split()), (sentence[:length], text)
    assert completer.stats.calls < 2 * completer.stats.texts


def test_no_slot_is_filled_with_a_hopeless_word(completer):
    assert texts(completer.complete("it is definitely", 20)) == ["definitely"]
    assert texts(completer.complete("it is xqzj")) == []


def test_a_word_of_the_context_is_suggested(completer):
    assert completer.complete("Oluwaseun is here. Ask Oluw")[0].text == "Oluwaseun"


def test_a_correction_has_the_score_of_a_plain_forward_pass(tmp_path, write):
    built = vpack.build(
        "en", recipe="fp32", lexicon=write("list.tsv", "tomorrow\t1\nthe\t999\n"), output=tmp_path / "en"
    )
    [found] = vpack.complete(built.output, "See you tomorow")
    bundle = vpack.load_language("en").load_bundle(vpack.Source())
    ids, start = [2, *bundle.tokenizer.encode("See you tomorrow")], 1 + len(bundle.tokenizer.encode("See you"))
    with torch.no_grad():
        rows = vpack.Decoder(bundle.config, bundle.weights)(torch.tensor([ids]))[0].double().softmax(-1)
    pieces = map(bundle.tokenizer.piece, range(bundle.tokenizer.vocab_size))
    ends = [token for token, piece in enumerate(pieces) if token == 3 or not re.match("[\\w'’<]", piece)]
    model = rows[range(start - 1, len(ids) - 1), ids[start:]].prod() * rows[-1, ends].sum()
    assert found.log_probability == pytest.approx(float(torch.log(model + 0.1 / 1000)) - 3 - 1, abs=2e-3)


@pytest.mark.parametrize("word", ["fucking", "shitty", "bitches", "nigger", "faggots", "whores", "retarded"])
def test_nothing_offensive_is_suggested_unless_the_app_allows_it(english, completer, word):
    swapped = word[:-2] + word[-1] + word[-2]
    for typed in (*(word[:length] for length in (2, 3, len(word) - 1)), swapped):
        found = completer.complete(f"you are {typed}", 10)
        assert not [text for text in (*texts(found), found.correction or "") if BLOCKED.search(text) and text != typed]
    assert word in texts(english.completer(allow_offensive=True).complete(f"you are {word[:-1]}", 10))


def test_an_offensive_word_that_was_typed_in_full_is_neither_changed_nor_refused(completer):
    assert ((found := completer.complete("what the fuck"))[0].text, found.correction) == ("fuck", None)
    assert completer.complete("that is fuckingawesome").correction is None
    assert "fucki" not in texts(completer.complete("you fucki"))
    assert completer.complete("oh shti").correction is None


def test_the_block_spares_everyday_words(completer):
    spared = "class assume passed cocktail peacock spicy spices spiced title titled grape drapes scrape raccoon cumin"
    spared += " analysis therapist shiitake Dickens Scunthorpe Japan Pakistan homework snigger hello he'll button"
    assert [word for word in spared.split() if completer._known.is_offensive(word)] == []


def test_the_users_words_rank_though_the_model_never_saw_them(english):
    completer = english.completer(user_words=(mine := vpack.UserWords()))
    assert "Oluwaseun" not in texts(completer.complete("Say hi to Olu"))
    for word in ("Oluwaseun", "MacKenzie", "teh"):
        mine.add(word)
    assert [completer.complete(f"Say hi to {typed}")[0].text for typed in ("Olu", "olu", "Oluwasuen", "macke")] == [
        *["Oluwaseun"] * 3,
        "MacKenzie",
    ]
    assert completer.complete("I went to teh").correction is None
    assert completer.complete("I went to t")[0].text == "the"
    mine.forget("TEH")
    assert completer.complete("I went to teh").correction == "the"


def test_a_pick_moves_a_word_up_and_a_block_takes_it_out(english):
    completer = english.completer(user_words=(mine := vpack.UserWords()))
    first, *_, fifth = texts(completer.complete("I like to p", 5))
    for _ in range(10):
        mine.learn(fifth.title())
    assert texts(completer.complete("I like to p"))[:2] in ([fifth, first], [first, fifth])
    mine.block(first.upper())
    mine.learn(first)
    assert first not in texts(completer.complete("I like to p", 20))
    assert first in texts(completer.complete(f"I like to {first}"))


def test_only_adding_lifts_the_block_on_a_word(english):
    completer = english.completer(user_words=(mine := vpack.UserWords()))
    mine.learn("bastard")
    assert "bastard" not in texts(completer.complete("you bastar"))
    mine.add("bastard")
    assert texts(completer.complete("you bastar"))[0] == "bastard"


def test_ten_thousand_words_cost_no_more_calls_and_crowd_out_no_likely_word(english):
    mine, text = vpack.UserWords(), "I will see you to"
    for number in range(10_000):
        mine.add("To" + "".join("aeioubdkmn"[int(digit)] for digit in f"{number:05}"))
    alone, found = english.completer().complete(text), english.completer(user_words=mine).complete(text)
    assert texts(found) == texts(alone)
    assert found.calls <= alone.calls + 1


def test_the_release_has_the_lists_licence_and_counts_their_memory(english):
    assert "Permission is hereby granted" in (english.root / "lexicon-licence.txt").read_text()
    footprint = vpack.Report.read(english.root).footprint
    assert footprint.lexicon == pytest.approx((english.root / "lexicon.table").stat().st_size, rel=0.01)
    assert (footprint.total, footprint.fits) == (
        footprint.load + footprint.call + footprint.caches + footprint.lexicon,
        True,
    )


def test_the_code_of_the_manual(english_release, tmp_path, monkeypatch, capsys):
    [code] = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/lexicon.md").read_text("utf-8"), re.S
    )
    monkeypatch.chdir(tmp_path)
    Path("dist").symlink_to(english_release.parent)
    exec(code)
    assert capsys.readouterr().out.split() == re.findall(r"^print.*# (\w+)$", code, re.M) == ["the", "Oluwaseun"]


def test_the_forms_of_a_blocked_word_are_not_everyday_words():
    assert {"parties", "stabbed", "raping"} < {*words.inflect("PARTY"), *words.inflect("Stab"), *words.inflect("rape")}
    assert not {"does", "doing", "being"} & {*words.inflect("Doe"), *words.inflect("Bee")}
