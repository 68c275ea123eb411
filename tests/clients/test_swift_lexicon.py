"""Corrections, blocks and the user's words in Swift, held to Python's."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest

import vpack
from support import tiny
from support.swift import assert_same, model_folder, python_answers, typing
from vpack.clients.swift.fixtures import Request
from vpack_en.texts import passages

pytestmark = [pytest.mark.swift]
STORED_WORDS = Path(__file__).parents[1] / "release/stored/v3-lexicon/user_words.json"
ODD = (
    "teh",
    "Dr. Teh",
    "iPh",
    "Teh",
    "TEH",
    "I dont",
    "did’nt",
    "tothe",
    "john@gmial",
    "3rd",
    "the dogs'",
    "what the fuc",
    "oh shti",
)


@pytest.fixture(scope="module")
def model(english_release, tmp_path_factory):
    return model_folder(vpack.swift(english_release, tmp_path_factory.mktemp("en") / "Models").output, "en")


def with_typos(texts, count):
    rng, words = random.Random(0), [match for text in texts for match in re.finditer(r"\w{3,}", text)]
    for match in rng.sample(words, count):
        word, at = match[0], rng.randrange(len(match[0]))
        typed = word[:at] + rng.choice(["", "e", word[at] * 2, word[at]]) + word[at + 1 :]
        steps = (("add", f"{word[:2]}xO"), ("learn", word.title()), ("learn", word), ("block", "the"), ("forget", word))
        yield Request(
            match.string[: match.start()] + typed[: rng.choice([1, 3, 99, 99])],
            count=rng.choice([1, 3, 3, 12]),
            user_words=tuple(rng.choices(steps, k=rng.choice([0, 0, 4]))),
        )


def assert_as_python(driver, model, release, requests):
    answers, corrections = python_answers(release), 0
    for request in requests:
        assert_same(found := driver.ask(model, request), answers.to(request), request)
        corrections += any(each.get("correction") for each in found["results"])
    assert corrections > 5


def test_the_default_english_build(driver, model, english_release):
    odd = [Request(text, count=3, allow_offensive=allows) for text in ODD for allows in (False, True)]
    typed = [Request(text, count=3) for text, _ in typing(passages(), 60, hard=0.1)]
    assert_as_python(driver, model, english_release, [*odd, *typed, *with_typos(passages(), 120)])
    assert "Permission is hereby granted" in (model / "lexicon-licence.txt").read_text()


def test_a_list_that_lacks_inflections(driver, tiny_source, tmp_path):
    (words := tmp_path / "words.txt").write_text("\n".join(word[:3] for word in tiny.WORDS))
    built = tiny.build(tiny_source, tmp_path / "xx", lexicon=words)
    assert built.manifest.lexicon.unlisted_cost is not None
    model = model_folder(vpack.swift(built.output, tmp_path / "Models").output, "xx")
    assert_as_python(driver, model, built.output, with_typos(tiny.sentences(20, seed=1), 50))


def test_a_users_phrase_and_a_blocked_one(driver, workspace):
    answers = python_answers(workspace / "dist/zh")
    for text, steps in (
        ("他叫欧", (("add", "欧阳娜娜"),)),
        ("你这个混", ()),
        ("你这个混", (("add", "混蛋"),)),
        ("我妈妈", ()),
        ("生日", (("block", "快乐"),)),
    ):
        request = Request(text, count=3, user_words=steps)
        assert_same(driver.ask("zh", request), answers.to(request), request)


def first(driver, model, text, *steps):
    reply = driver.ask(model, Request(text, count=1, user_words=steps))
    return reply.get("refusal") or "".join(map(chr, reply["results"][0]["text"]))


def test_both_languages_read_the_words_that_the_other_saved(driver, model, tmp_path):
    saved, keep = str(tmp_path / "new/words.json"), ("keep", "")
    assert first(driver, model, "Hi Oluw", ("load", str(STORED_WORDS)), ("save", saved)) == "Oluwaseun"
    assert json.loads(Path(saved).read_text("utf-8")) == json.loads(STORED_WORDS.read_text("utf-8"))
    assert first(driver, model, "Hi Nkec", keep, ("add", "Nkechi"), ("save", saved)) == "Nkechi"
    assert "Nkechi" in vpack.UserWords.load(saved)
    assert first(driver, model, "Hi Nkec", keep, ("forget", "nkechi")) != "Nkechi"
    assert first(driver, model, "teh", ("load", str(tmp_path / "none yet"))) == "the"
    Path(saved).write_text(STORED_WORDS.read_text("utf-8").replace('"format_version": 1', '"format_version": 2'))
    assert (
        first(driver, model, "a", ("load", saved))
        == first(driver, model, "a", ("save", f"{saved}/x"))
        == "user_words_file"
    )


def test_a_space_corrects_only_the_text_that_was_answered(driver, model):
    def field(*keys):
        return driver.do("type", model, keys=[*keys, "<correct>", " ", "<wait>"])["shown"][-1]["field"]

    driver.ask(model, Request("a", count=1))  # a new user
    assert field("I went to teh", "<wait>") == "I went to the "
    assert field("I went to teh", "<wait>", "r") == "I went to tehr "
    assert field("I went to the", "<wait>") == "I went to the "


def test_a_damaged_lexicon_is_refused(driver, model, tmp_path):
    table = shutil.copytree(model, tmp_path / "en") / "lexicon.table"
    table.write_bytes(table.read_bytes()[:-8] + b"changed!")
    assert driver.ask(table.parent, Request("teh", count=1))["refusal"] == "unreadable_file"
