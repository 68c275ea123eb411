"""`evaluate --text`, and the typist that it and the benchmark count with."""

import codecs
import json
import math
from dataclasses import replace

import pytest
import torch

import vpack
from support import tiny
from support.cli import invoke
from vpack.evaluation.keystrokes import Typist
from vpack.lexicon.words import Words

LINES = ["the cat.", "a hat"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(LINES))
    return tmp_path / "text.txt"


@pytest.mark.parametrize(
    ("text", "shown", "taps", "right"),
    [
        ("see you", {}, 7, (2, 0, 0)),
        ("see you", {"": ["see"], "see ": ["me", "you"]}, 2, (2, 1, 2)),
        ("see you", {"se": ["see"], "see ": ["a", "b", "c", "you"]}, 6, (2, 0, 0)),
        ("see, you", {"": ["see"]}, 6, (2, 1, 1)),
        ("See", {"": ["see"]}, 3, (1, 0, 0)),
        ("didn’t", {"": ["didn"], "d": ["didn't"]}, 2, (1, 0, 0)),
        ("今天天气。", {"": ["今", "今天"], "今天": ["天气好", "天气"]}, 3, (2, 1, 2)),
    ],
)
def test_a_right_suggestion_and_its_space_cost_one_tap(text, shown, taps, right):
    typist = Typist(Words(vpack.WordRules()), lambda typed: shown.get(typed, []))
    typist.type(text)
    assert (typist.characters, typist.taps) == (len(text), taps)
    assert (typist.next_words, typist.first_right, typist.any_right) == right


def test_the_figures_are_those_of_a_plain_forward_pass_and_the_completer(tiny_source, text, tmp_path):
    release = tiny.build(tiny_source, tmp_path / "fp32", recipe="fp32", graphs="kv").output
    decoder, nats, tokens = vpack.Decoder(tiny.CONFIG, vpack.random_weights(tiny.CONFIG)), 0, 0
    for ids in map(tiny.tokenizer().encode, LINES):
        logits = decoder(torch.tensor([[2, *ids[:-1]]]))[0]
        nats += torch.nn.functional.cross_entropy(logits, torch.tensor(ids), reduction="sum").item()
        tokens += len(ids)
    metrics = vpack.evaluate(release, text=text).metrics
    assert metrics.perplexity == pytest.approx(math.exp(nats / tokens), rel=1e-4)
    assert metrics.bits_per_character == pytest.approx(nats / math.log(2) / sum(map(len, LINES)), rel=1e-4)

    first = vpack.complete(release, "")[0].text
    text.write_text(first)
    typing = vpack.evaluate(release, text=text).metrics.typing
    assert (typing.next_word_top1, typing.keystrokes_saved) == (1, pytest.approx(1 - 1 / len(first)))


def test_every_kind_of_baseline(tiny_release, tiny_source, text, tmp_path):
    language = vpack.Language("xx", tiny.Plugin(), "vpack-xx 1.0")
    text.write_text("a.")
    saved = vpack.evaluate(tiny_release, text=text, baseline=tiny_source, language=language, output=tmp_path / "out")
    assert saved.baseline.recipe == "fp32"
    assert 0 < abs(saved.metrics.bits_per_character - saved.baseline_metrics.bits_per_character) < 0.05
    for baseline in (tiny_release, tmp_path / "out"):
        assert vpack.evaluate(tiny_release, text=text, baseline=baseline).baseline_metrics == saved.metrics
    text.write_text("the dog")
    with pytest.raises(vpack.InputError, match="another text"):
        vpack.evaluate(tiny_release, text=text, baseline=tmp_path / "out")


def test_a_long_file_is_sampled_and_a_long_passage_is_scored_whole(tiny_release, text):
    lines, steps = [" ".join(["猫"] * 30)] + ["a"] * 999, []
    text.write_text("\n".join(lines))
    found = vpack.evaluate(tiny_release, text=text, characters=106, progress=steps.append)
    assert (found.scored.every, found.scored.passages, found.typed.passages) == (10, 100, 10)
    assert found.metrics.tokens == len(tiny.tokenizer().encode(lines[0])) + 99 > 99 + 2 * 48
    assert (steps[-1].done, steps[-1].total) == (found.typed.characters, found.typed.characters)


def test_lines_that_alternate_are_both_sampled(tiny_release, text):
    text.write_text(".\n...\n" * 100)
    scored = vpack.evaluate(tiny_release, text=text, characters=200).scored
    assert (scored.every, scored.passages) == (2, 100)
    assert 190 <= scored.characters <= 210


def test_the_command_reads_a_file_as_people_save_it(tiny_release, text, tmp_path):
    (other := tmp_path / "saved.txt").write_bytes(codecs.BOM_UTF8 + " \r\n\r\n".join(LINES).encode())
    command = ("evaluate", tiny_release, "--graph", "kv", "--text")
    plain, saved = (json.loads(invoke(*command, each, "--json").stdout) for each in (text, other))
    assert plain == saved
    assert f"{plain['metrics']['bits_per_character']:.4f}" in invoke(*command, text).stdout


def test_typing_is_not_run_without_logits(rank_without_logits, text):
    found = vpack.evaluate(rank_without_logits, text=text)
    assert (found.metrics.typing, list(found.not_run)) == (None, ["typing"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n\n", {}, "holds no text"),
        ("a▁b", {}, "every passage would lose"),
        ("a", {"characters": 0}, "1 or more"),
        ("a", {"cases": "cases.jsonl"}, "not both"),
    ],
)
def test_bad_input(tiny_release, text, content, options, message):
    text.write_text(content, encoding="utf-8")
    with pytest.raises(vpack.InputError, match=message):
        vpack.evaluate(tiny_release, text=text, **options)


def test_word_rules_travel_from_the_bundle_to_the_release_and_the_app(tmp_path):
    words = vpack.WordRules(inner="-", ignore_case=False, unspaced=((0x4E00, 0x9FFF),))
    weights, rules = vpack.random_weights(tiny.CONFIG), replace(tiny.RULES, words=words)
    source = vpack.write_bundle(
        tmp_path / "source", weights, tiny.CONFIG, tiny.tokenizer(), rules=rules, original="unchecked"
    )
    release = vpack.Release.open(tiny.build(source, tmp_path / "out", graphs="stateless").output)
    assert release.manifest.text_rules.words == words
    client = vpack.read_json(release.root / "Resources/TinyManifest.json")["text_rules"]["words"]
    assert (client["inner"], client["phrase_length"]) == ("-", 2)
    assert release.completer().complete("the red-h").typed == "red-h"
