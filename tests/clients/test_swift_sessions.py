"""An outside Swift program gets Python's rankings and completions, as someone types and deletes."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

import vpack
from support import reciter, tiny, vimeml
from support.hugging_face import english, require_hub
from support.swift import HARD, assert_same, model_folder, points, python_answers, typing
from support.tokenizer_kinds import passages
from vpack.clients.swift.fixtures import Request

pytestmark = [pytest.mark.swift]
STORED = Path(__file__).parents[1] / "release/stored"
SCRIPTS = (
    "いつもより早く起きて、パン屋まで",
    "今天天气很好，我们去公园",
    "She didn't say why, at 9.",
    *passages()[-2:],
)


def session(texts, keystrokes, readings=(), seed=0):
    """For each keystroke, a completion and a ranking, with options and candidates of every sort."""
    rng, source = random.Random(seed + 1), "".join(texts)
    for text, coming in typing(texts, keystrokes, seed):
        others = (source[(at := rng.randrange(len(source))) : at + rng.randint(1, 7)] for _ in range(rng.randint(0, 7)))
        odd = [rng.choice(["", coming[:2], *HARD])] * (rng.random() < 0.15)
        candidates = (*dict.fromkeys([coming[:2], coming[:5], *others]), *odd)
        reading = rng.choice(readings) if readings and rng.random() < 0.6 else None
        priors = tuple(rng.uniform(-9, 0) for _ in candidates) if rng.random() < 0.3 else None
        yield Request(text, candidates, reading, rng.random() < 0.15, keep_end=rng.random() < 0.8, priors=priors)
        yield Request(text, count=rng.choice([1, 3, 3, 3, 20]))


def assert_session(driver, model, release, requests):
    answers, answered = python_answers(release), 0
    for request in (requests := list(requests)):
        assert_same(found := driver.ask(model, request), answers.to(request), request)
        answered += bool(found.get("results"))
    assert answered > len(requests) / 4
    driver.do("close", model)


def assert_packaged_session(driver, release, folder, requests):
    [model] = vpack.swift(release, folder / "Models").models
    assert_session(driver, model_folder(folder / "Models", model.name), release, requests)


def language_texts(lang):
    language = vpack.load_language(lang)
    return language.fixture_texts(language.load_bundle(vpack.Source())).quality


@pytest.mark.parametrize("lang", ["zh", "ja"])
def test_the_starters(driver, workspace, lang):
    assert_session(driver, lang, workspace / "dist" / lang, session(language_texts(lang), 25))


@pytest.mark.parametrize(
    ("line", "readings"), [("zh-v2", ["tian qi", "Ni'Hao", "", "n" * 300]), ("ja-v6", ["テンキ", "あ"])]
)
def test_the_models_that_take_readings(driver, tmp_path, line, readings):
    model, lang = vimeml.write_current_model(tmp_path / "source", line), line[:2]
    assets = {"kana_index": tmp_path / "source/kana-index.json"} if lang == "ja" else {}
    built = vpack.build(lang, source=model.bundle, asset=assets, recipe="fp32", graphs="rank", output=tmp_path / line)
    requests = session(language_texts(lang), 25, readings)
    assert_packaged_session(driver, built.output, tmp_path, requests)


@pytest.mark.hub
def test_distilgpt2(driver, tmp_path):
    source = f"hf:{require_hub('distilbert/distilgpt2')}"
    built = vpack.build(english(), source=source, context_length=32, output=tmp_path / "en")
    gates = {gate.name: gate for gate in built.report.gates}
    assert list(gates) == ["source", "tokenizer", "fp32", "lint", "compressed", "quality"]
    assert any("transformers" in check.against for check in gates["fp32"].checks)
    texts = ["I'll see you tomorrow, and she didn’t say why. The café in Zürich opens at 9."]
    requests = [each for each in session(texts, 4) if each.count != 20]
    assert_packaged_session(driver, built.output, tmp_path, requests)

    model, hard = model_folder(tmp_path / "Models", "en"), Request("I'll see you tomor", count=16)
    driver.do("prepare", model, budget=300_000_000)
    first, again = (driver.ask(model, hard)["statistics"]["calls"] for _ in range(2))
    assert again == first > 3  # with room, its whole search stays cached
    assert "smaller vocabulary or width" in built.report.footprint.verdict

    completer = vpack.Release.open(built.output).completer()
    for text, first in (("See you tom", "tomorrow"), ("I dont", "don't"), ("tomorow", "tomorow"), ("at nas", "NASA")):
        found = [each.text for each in completer.complete(text)]
        assert (found[0], [word for word in found if word.isupper() and "NAS" not in word]) == (first, [])
    assert all(each.text.isascii() for each in completer.complete("Thanks. here"))


@pytest.mark.parametrize(
    "release", [*sorted(STORED.glob("*/release")), STORED / "v1-no-bos"], ids=lambda path: str(path.relative_to(STORED))
)
def test_stored_releases(driver, tmp_path, release):
    readings = ["st", "h"] if "reading" in release.parent.name else []
    assert_packaged_session(driver, release, tmp_path, session(tiny.TEXTS.quality, 15, readings))


@pytest.mark.parametrize("graphs", ["batch", "stateless", "rank,batch"])
def test_other_graphs_and_a_rank_graph_with_no_logits(driver, tiny_source, tmp_path, graphs):
    built = tiny.build(tiny_source, tmp_path / "xx", tiny.WithoutLogits(), graphs=graphs, recipe="fp32", merge=True)
    assert_packaged_session(driver, built.output, tmp_path, session(tiny.TEXTS.quality, 25))


@pytest.mark.parametrize(
    "kind",
    [
        "SentencePiece unigram without bytes",
        "SentencePiece with the space last",
        "SentencePiece with settings",
        "byte-level BPE",
        "BPE, as older Llama's",
        "BPE with every way to split",
        "unigram, as T5's",
        "WordPiece",
    ],
)
def test_each_kind_of_tokenizer_in_each_script(driver, tokenizer_of, tmp_path, kind):
    config = replace(tiny.CONFIG, vocab_size=4096)
    words = (
        vpack.WordRules(characters="-", ignore_case=False, decompose=False, phrase_length=3)
        if "T5" in kind
        else vpack.WordRules()
    )
    rules = vpack.TextRules(start_ids=(1,), sum_dtype="float32", words=words)
    source = vpack.write_bundle(
        tmp_path / "source",
        vpack.random_weights(config),
        config,
        tokenizer_of(kind),
        rules=rules,
        padded_vocabulary=True,
        original="unchecked",
    )
    built = tiny.build(source, tmp_path / "xx", recipe="fp32")
    seeds = random.Random(kind)  # so that between them the kinds meet many sorts of request
    requests = (each for text in SCRIPTS for each in session([text], 5, seed=seeds.randrange(1000)))
    assert_packaged_session(driver, built.output, tmp_path, requests)


def test_marks_and_case_with_a_model_that_knows_them(driver, tmp_path):
    rng, rows = random.Random(0), [*reciter.MARKS, *reciter.CASE]
    lines = [*reciter.SENTENCES * 60, *(f"{rng.random()}" for _ in range(100))]
    lines += [f"{rng.random()} " + "ㅋ" * rng.randint(1, 9) for _ in range(100)]
    (tmp_path / "text.txt").write_text("\n".join(lines), encoding="utf-8")
    turkish = vpack.Language("tr", tiny.Plugin())
    source = vpack.train(turkish, tmp_path / "text.txt", tmp_path / "model", steps=100).output
    built = vpack.build(turkish, source=source, graphs="batch", recipe="fp32", output=tmp_path / "tr")
    others = ["Bu ışık çok İY", "PLEASE CALL ME T", "Ο κόςε", "1️⃣", "1️⃣zu", "Hallo.\n", "a\u200d", "9" * 60, "xq" * 20]
    others += ["Ja. PLEASE CALL. WE D", "Wir fahren🙂", "Wir fahren❤️na", "we don''", "'" + "x " * 126 + "un p"]
    others += [reciter.THAI[:length] for length in range(6, 28, 3)]
    requests = [Request(text, count=3) for text in (*(typed for _, typed, _ in rows), *others)]
    requests += [Request("진짜 " + "ㅋ" * length, ("ㅋ", " 정말")) for length in range(900, 908)]
    assert_packaged_session(driver, built.output, tmp_path, requests)

    found = [driver.ask(model_folder(tmp_path / "Models", "tr"), Request(typed, count=1)) for _, typed, _ in rows]
    right = [
        points(word) in [one["text"] for one in each["results"]] for each, (*_, word) in zip(found, rows, strict=True)
    ]
    assert sum(right) > 0.8 * len(rows)  # a sentence that was held out is not known


@pytest.mark.parametrize("graph", ["rank", "batch"])  # the two that split a list between calls
def test_long_lists_contexts_and_candidates(driver, tmp_path, graph):
    config, rng = replace(tiny.CONFIG, context_length=700), random.Random(0)
    rules = replace(
        tiny.RULES, reading_prompt=replace(tiny.PROMPT, without_context=(2, "reading"), context_map=("ab", "c"))
    )
    source = vpack.write_bundle(
        tmp_path / "source", vpack.random_weights(config), config, tiny.tokenizer(), rules=rules, original="unchecked"
    )
    built = tiny.build(source, tmp_path / "xx", graphs=graph, recipe="fp32", context_length=700)
    many = tuple(dict.fromkeys(" " + " ".join(rng.choices(tiny.WORDS, k=rng.randint(1, 4))) for _ in range(400)))
    requests = [
        Request("the cat", many),
        Request(
            "the cat",
            tuple(first + second for first in "abcdefghijklmnopqrstuvwxyz" for second in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        ),
        Request("猫" * 200, many[:40]),
        Request("猫" * 30, ("犬" * 190, "犬" * 90, "犬" * 189 + "a", " cat")),
        *(Request("a cat " * 900, (" sat", "犬" * length)) for length in (170, 175, 180)),
        Request("a cat " * 9000, many[:5], keep_end=False),
        Request("a cat " * 300 + "▁a" + " dog" * 9, many[:5] * 2),
        Request("a cat", ()),
        Request("a cat " * 9000, many[:5]),
        Request("a cat " * 900, (" sat", "犬" * 200, "犬" * 300, ""), reading="ab"),
        Request("", (" sat", " ran"), reading="ab"),
        Request("", ("",), reading="ab"),
        Request("a", tuple(map(str, range(10_001)))),
        Request("a" * 1_000_000, ("b",)),
        Request("a cat " * 100_000, count=3),
        Request("a" * 65, count=3),
        Request("", ("が", "か\u3099")),
    ]
    assert_packaged_session(driver, built.output, tmp_path, requests)
