"""Conversion in Swift, held to Python's."""

import json
import random
import shutil

import pytest

import vpack
from support import tiny
from support.swift import assert_same, hard_strings, model_folder, python_answers
from vpack.clients.swift.fixtures import Request

pytestmark = [pytest.mark.swift]

# Model-written: a context, what is typed, and a user's words.
TYPED = {
    "zh": (
        "我们明天早上八点在学校门口见面，",
        "women'yiqiqu xi'an zhrmghg2024nianlvse,ATMjisbzhangjunhenh",
        (
            ("add", "张珺", "Zhang1 jun4"),
            ("learn", "意气", "yiqi"),
            ("learn", "窝"),
            ("block", "一起"),
            ("add", "@", "wm"),
        ),
    ),
    "ja": (
        "明日は雨が降るそうですが、私",
        "hawatanabesantoｶﾞｯｺｳde3.5jikanmatcha-wononndeNHKのごひゃくごじゅうしねpikachuu",
        (
            ("add", "渡邉", "ワタナベ"),
            ("learn", "葉", "は"),
            ("learn", "歯"),
            ("add", "笑", "wm"),
            ("learn", "wm", "wm"),
            ("block", "学校"),
        ),
    ),
}


def typing(keys, steps, seed=0):
    rng, length = random.Random(seed), 0
    for _ in range(steps):
        length = max(0, min(len(keys), length + rng.choice([1, 1, 1, 2, 3, -1])))
        yield keys[:length], rng.choice([1, 5, 5, 30])


@pytest.mark.parametrize("code", TYPED)
def test_typing_and_deleting(driver, workspace, code):
    (context, keys, steps), answers = TYPED[code], python_answers(workspace / "dist" / code)
    requests = [Request(context, reading=reading, count=count) for reading, count in typing(keys, 60)]
    requests += [Request("", reading=each[:16], count=9) for each in hard_strings(25, [keys])]
    for allows, reading in enumerate((keys[:2], keys[:14], keys[-22:], keys[2:10], "wm")):
        requests.append(
            Request(context * 9, reading=reading, count=9, user_words=steps, allow_offensive=allows % 2 > 0)
        )
    requests += [
        Request("", reading=(keys * 9)[:length], count=count) for length, count in ((256, 5), (257, 5), (1, 0))
    ]
    for request in requests:
        assert_same(driver.ask(code, request), answers.to(request), request)


@pytest.mark.parametrize("code", TYPED)
def test_a_key_costs_under_two_calls(driver, code):
    context, keys, _ = TYPED[code]
    requests = [Request(context, reading=keys[:end], count=5, user_words=(("keep", ""),)) for end in range(len(keys))]
    calls = [driver.ask(code, request)["statistics"]["calls"] for request in requests]
    assert len(keys) / 2 < calls[-1] - calls[0] < 1.5 * len(keys)


def test_a_model_with_a_prompt_and_one_that_cannot_convert(driver, tiny_release, tmp_path):
    rules = vpack.TextRules(**vars(tiny.RULES) | {"reading_prompt": tiny.PROMPT})
    weights = vpack.random_weights(tiny.CONFIG, 0)
    source = vpack.write_bundle(
        tmp_path / "source", weights, tiny.CONFIG, tiny.tokenizer(), rules=rules, original="unchecked"
    )
    (words := tmp_path / "words.tsv").write_text(
        "word\treading\n" + "".join(f"{each}\t{each[0]}\n" for each in tiny.WORDS)
    )
    release = tiny.build(source, tmp_path / "xx", lexicon=words).output
    manifest = json.loads((release / "manifest.json").read_text("utf-8"))
    (release / "manifest.json").write_text(json.dumps(manifest | {"conversion": {"model": 0.3, "prompt": 1.5}}))
    package = vpack.swift([release, shutil.copytree(tiny_release, tmp_path / "plain")], tmp_path / "Models").output
    answers = python_answers(release)
    for reading, count in typing("tcdsr" * 9 + "▁tc", 45):
        request = Request("the cat", reading=reading, count=count)
        assert_same(driver.ask(model_folder(package, "xx"), request), answers.to(request), request)
    assert driver.ask(model_folder(package, "plain"), Request("", reading="a", count=1))["refusal"] == "invalid_request"
