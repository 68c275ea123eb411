"""The search, against one that tries every split, and against itself however the keys were typed."""

import random
from dataclasses import replace

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.inference import candidates, paths
from vpack.lexicon import readings
from vpack.lexicon.readings import Listed
from vpack_zh_v1.pinyin import RULES as PINYIN

CLASSES = 4
PIECES = (*(f" {word}" for word in tiny.WORDS), "s", "t")  # the last two change the tokens before them


def random_lexicon(rng, units="abc", size=24):
    """Costs are whole eighths, as in the table. Every unit is a word, so that nothing passes through."""
    spelled = [*units, *(" ".join(rng.choices(units, k=rng.randint(1, 3))) for _ in range(size))]
    entries = [
        vpack.Entry(rng.choice(PIECES), reading, rng.randint(8, 40) / 8, *rng.choices(range(CLASSES), k=2))
        for reading in spelled
    ]
    return entries, np.array([[rng.randint(0, 24) / 8 for _ in range(CLASSES)] for _ in range(CLASSES)])


def every_split(reading, entries, connections, right=0):
    if not reading:
        yield "", connections[right, 0]
    for each in entries:
        if reading.startswith(own := each.reading.replace(" ", "")):
            for text, cost in every_split(reading[len(own) :], entries, connections, each.right):
                yield each.text + text, connections[right, each.left] + each.cost + cost


def exhaustive(release, reading, context, entries, connections, weight):
    costs = {}
    for text, cost in every_split(reading, entries, connections):
        costs[text] = min(cost, costs.get(text, cost))
    runner = release.runner("stateless")

    def log_probability(text):
        ids = [2, *release.tokenizer.encode(text)]
        rows = vpack.log_softmax(runner.run("main", {"input_ids": [ids]})["logits"][0])
        return sum(float(rows[at, token]) for at, token in enumerate(ids[1:]))

    gains = {text: weight and log_probability(context + text) - log_probability(context) for text in costs}
    return {text: weight * gains[text] - (1 - weight) * cost for text, cost in costs.items()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("graph", ["rank", "batch"])
def test_with_no_limits_the_best_are_those_of_an_exhaustive_search(converter, monkeypatch, seed, graph):
    for name in ("BEAM", "MAX_TEXTS", "MAX_NODES", "HOPELESS", "LAG"):
        monkeypatch.setattr(paths, name, 10_000)
    monkeypatch.setattr(candidates, "FAR_BEHIND", 1000)
    monkeypatch.setattr("vpack.lexicon.lattice.UNREAD_COST", 1000)
    monkeypatch.setattr("vpack.lexicon.lattice.PASSING_COST", 1000)
    entries, connections = random_lexicon(rng := random.Random(seed), size=10)
    rules = vpack.ReadingRules(syllables=tuple(vpack.Syllable(key, key) for key in "abc"))
    reading, context = "".join(rng.choices("abc", k=3)), ["", "the cat"][seed % 2]
    found = converter(entries, rules, 0.5, connections=lambda: connections, graph=graph).convert(reading, context, 8)
    expected = exhaustive(converter.release, reading, context, entries, connections, 0.5)
    best = sorted(expected, key=expected.get, reverse=True)[:4]
    assert {each.text: each.score for each in found[: len(best)]} == pytest.approx(
        {text: expected[text] for text in best}, abs=1e-3
    )


def test_the_dictionary_alone_finds_its_best_path_with_no_call(converter):
    rules = vpack.ReadingRules(syllables=tuple(vpack.Syllable(key, key) for key in "abc"))
    for seed in range(12):
        entries, connections = random_lexicon(rng := random.Random(seed), size=16)
        reading = "".join(rng.choices("abc", k=7))
        found = converter(entries, rules, connections=lambda: connections).convert(reading)  # noqa: B023
        expected = exhaustive(converter.release, reading, "", entries, connections, 0)
        assert (found[0].score, found.calls) == (max(expected.values()), 0)
        assert expected[found[0].text] == found[0].score


SYLLABLES = ("xi", "xian", "an", "a", "zhong", "guo", "ni", "na", "ge", "ha")


def same(found, expected):
    assert [replace(each, score=None) for each in found] == [replace(each, score=None) for each in expected]
    assert [each.score for each in found] == pytest.approx([each.score for each in expected], abs=1e-3)


def test_the_result_does_not_depend_on_how_it_was_typed_and_a_key_costs_about_one_call(converter):
    entries, connections = random_lexicon(rng := random.Random(0), SYLLABLES, 60)
    typing = converter(entries, PINYIN, 0.5, connections=lambda: connections)
    fresh = converter.release.converter("rank", weights=typing.weights)
    wanted, length = "xianzhongguonihaxi'anzgnageanguoha7ni", 0
    for step in range(60):
        length = max(1, min(len(wanted), length + rng.choice([1, 1, 1, 1, -1])))
        found = typing.convert(wanted[:length], "the cat", 8)
        if step % 6 == 0:
            fresh.forget()
            same(found, fresh.convert(wanted[:length], "the cat", 8))
    assert typing.stats.texts == 60
    assert 30 < typing.stats.calls < 90
    assert typing.convert(wanted[:length], "the cat").calls == 0


def test_the_work_for_a_key_does_not_grow_though_the_text_outgrows_the_models_context(converter):
    entries, connections = random_lexicon(rng := random.Random(1))
    own, reading = converter(entries, None, 0.5, connections=lambda: connections), "".join(rng.choices("abc", k=256))
    work = []
    for length in (64, 128, 192, 256):
        before = own.stats.tokens_computed
        found = own.convert(reading[:length], "the red hat " * 30)
        work.append(own.stats.tokens_computed - before)
        assert found.calls <= 66
    assert max(work) < 1.5 * min(work)
    assert len(converter.release.tokenizer.encode(found[0].text)) > tiny.CONFIG.context_length
    with pytest.raises(vpack.InputError, match="257 characters, over the limit of 256"):
        own.convert(reading + "a")


def test_a_prompt_rescores_the_best_in_one_more_call(converter):
    release, entries = converter.release, [f"{word} st 3" for word in ("sat", "sits", "mat", "hat")]
    release.encoder = replace(release.encoder, rules=replace(tiny.RULES, reading_prompt=tiny.PROMPT))
    plain, prompted = (converter(entries, None, 0.5, prompt).convert("st", "the cat ", 4) for prompt in (0, 2))
    gains = release.scorer("stateless").score("the cat ", [each.text for each in plain], reading="st").candidates
    expected = {
        each.text: each.score + 2 * gain.gen_score for each, gain in zip(plain, gains, strict=True) if not each.rest
    }
    assert {each.text: each.score for each in prompted if not each.rest} == pytest.approx(expected, abs=1e-3)
    assert prompted[0].text == max(expected, key=expected.get)
    assert prompted.calls == plain.calls + 1


def test_a_key_costs_under_two_calls_with_a_prompt_too(converter):
    converter.release.encoder = replace(
        converter.release.encoder, rules=replace(tiny.RULES, reading_prompt=tiny.PROMPT)
    )
    entries, connections = random_lexicon(random.Random(0), SYLLABLES, 60)
    own, keys = converter(entries, PINYIN, 0.5, 1, connections=lambda: connections), "zhongguoxianhanageni"
    assert len(keys) * 1.3 < sum(own.convert(keys[: end + 1]).calls for end in range(len(keys))) < 2 * len(keys)


def test_the_table_gives_back_every_entry_even_with_more_letters_than_utf_8_has_before_its_gap(converter):
    rng, letters = random.Random(0), [chr(code) for code in range(0x20000, 0x20000 + 56_100)]
    texts = ["".join(letters[at : at + 187]) for at in range(0, len(letters), 187)]
    texts += [text[: rng.randint(1, 9)] for text in rng.choices(texts[:3], k=300)]
    entries = [
        vpack.Entry(text, "".join(rng.choices("ab", k=rng.randint(1, 5))), rng.randint(8, 60) / 8) for text in texts
    ]
    converter(entries, connections=lambda: np.zeros((1, 1)))
    table = converter.release.lexicon.readings

    def under(node, start):
        yield from table.bucket(node, start)
        for unit, child in table.starts.children(node):
            yield from under(child, start + unit)

    assert len(entries) > 4 * readings.BUCKET
    assert sorted(under(0, "")) == sorted(Listed(each.reading, each.text, 8 * each.cost, (0, 0)) for each in entries)
