"""Conversion from the outside: building with a dictionary, the fitted weight, `convert` and `evaluate`."""

import json
from dataclasses import replace

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.building import fitting

# Model-written. The dictionary prefers the wrong word of each pair.
WORDS = """天启 tian qi 9, 天气 tian qi 3, 世间 shi jian 9, 时间 shi jian 3, 很好 hen hao 9, 好 hao 9"""
CASES = [
    {"context": "今天的", "reading": "tianqihenhao", "answer": "天气很好"},
    {"context": "对不起，我没有", "reading": "shijian", "answer": "时间", "groups": ["short"]},
    {"context": "", "reading": "henhao", "answer": "很好", "groups": ["short"]},
]


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zh")
    rows = (line.split() for line in WORDS.split(","))
    table = "".join(f"{word}\t{' '.join(reading)}\t{count}\n" for word, *reading, count in rows)
    (folder / "small.dict.yaml").write_text(f"name: small\n...\n{table}", "utf-8")
    (folder / "names.txt").write_text("好好\n张珺\n", "utf-8")
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in CASES))
    lists = [folder / "small.dict.yaml", folder / "names.txt"]
    return vpack.build("zh", lexicon=lists, cases=folder / "cases.jsonl", recipe="fp32", output=folder / "zh")


def test_a_model_that_helps_gets_a_weight(chinese):
    assert chinese.manifest.conversion.model > 0.3
    notes = " ".join(chinese.report.notes)
    assert "fitted on 3 cases of --cases, where top-1 is 100%, and 33% with the dictionary alone" in notes
    assert "1 word cannot be converted, as no reading is given or follows from other words: 张珺." in notes
    assert vpack.convert(chinese.output, "haohao", count=1)[0].reading == "hao hao"


@pytest.mark.full
@pytest.mark.parametrize("code", ["zh", "ja"])
def test_the_report_shows_conversions(starter_releases, code):
    samples = vpack.read_json(starter_releases / code / "report.json")["samples"]["conversions"]
    assert len(samples) == 4
    for each in samples:
        assert (
            each["suggestions"][0] == vpack.convert(starter_releases / code, each["reading"], each["context"])[0].text
        )


def test_the_command(chinese):
    result = invoke("convert", chinese.output, "tianqihenhao", "--context", "今天的", "--count", "3")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert (lines[1][2], lines[3][2:]) == ("天气很好", ["天气", "leaves", "henhao"])
    found = json.loads(invoke("convert", chinese.output, "sj", "--context", "我没有", "--json").stdout)
    assert found["conversions"][0] | {"score": 0} == {
        "text": "时间",
        "used": 2,
        "rest": "",
        "reading": "shi jian",
        "score": 0,
    }


def test_the_command_says_what_to_do_instead(chinese, tiny_source, tiny_release):
    for arguments, message in (
        ((tiny_source,), "run `vpack build --lang LANG --source MODEL`"),
        ((tiny_source / "weights.safetensors", "--output", "x"), "run `vpack build"),
        (("hf:org/name", "nihao"), "run `vpack build"),
        ((tiny_release, "nihao"), "has no words with readings"),
        ((chinese.output, "ni", "hao"), "in quotes"),
        ((chinese.output, "ni", "--cuont", "3"), "no option --cuont"),
    ):
        result = invoke("convert", *arguments)
        assert result.exit_code == 2
        assert message in result.stderr


def test_evaluate_counts_beside_the_dictionary_and_reads_a_sheet(chinese, tmp_path):
    found = vpack.evaluate(chinese.output, chinese.output.with_name("cases.jsonl"), output=tmp_path / "scores")
    assert vars(found.metrics["all"].model) == {"top1": 1, "top5": 1, "cer": 0}
    assert vars(found.metrics["all"].dictionary) == pytest.approx(
        {"top1": 1 / 3, "top5": 1, "cer": (1 / 4 + 1 / 2) / 3}
    )
    assert (found.metrics["short"].cases, found.metrics["short"].dictionary.top1) == (2, 0.5)
    row = json.loads((tmp_path / "scores/scores.jsonl").read_text("utf-8").splitlines()[1])
    assert (row["model"][0], row["dictionary"][0]) == ("时间", "世间")

    rows = (
        f"{case['reading']};{case['answer']};{case['context']};{'|'.join(case.get('groups', ()))}" for case in CASES
    )
    (sheet := tmp_path / "cases.csv").write_text(
        "\ufeffMy cases\r\nReading;Answer;Context;Groups\r\n" + "\r\n".join(rows), "utf-8"
    )
    shown = invoke("evaluate", chinese.output, "--cases", sheet, "--baseline", tmp_path / "scores").stdout
    assert [line.split() for line in shown.splitlines() if line.lstrip().startswith("all")] == 2 * [
        ["all", "3", "100.0%", "100.0%", "0.0%", "33.3%", "100.0%", "25.0%"]
    ]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"context": "", "candidates": ["a"], "answer": "a"}, "line 2: has candidates, but these cases need a reading"),
        ({"reading": " ", "answer": "a"}, "line 2.*no reading to convert"),
        ({"reading": "a" * 257, "answer": "a"}, "line 2: the reading must have 1 to 256 characters"),
    ],
)
def test_a_bad_case_is_named(chinese, write_cases, second, message):
    with pytest.raises(vpack.InputError, match=message):
        vpack.evaluate(chinese.output, write_cases([CASES[0], second]))


def test_a_weight_that_does_worse_than_the_dictionary_is_never_shipped(tiny_source, write_cases, tmp_path, monkeypatch):
    """The dictionary is right here, but its answers take many tokens, which an untrained model finds unlikely."""
    (words := tmp_path / "words.tsv").write_text("word\treading\tcount\n猫猫\tk\t2\ncat\tk\t1\n", "utf-8")
    keys = {"lexicon": words, "cases": write_cases([{"reading": "k", "answer": "猫猫"}]), "recipe": "fp32"}
    monkeypatch.setattr(fitting, "_likeliest_weights", lambda *_: vpack.ConversionWeights(0.8))
    built = tiny.build(tiny_source, tmp_path / "xx", **keys)
    assert built.manifest.conversion == vpack.ConversionWeights(0, 0)
    assert "Conversion uses the dictionary alone, as the model did not help on 1 case of --cases." in built.report.notes
    assert vpack.convert(built.output, "k")[0].text == "猫猫"
    with pytest.raises(vpack.InputError, match="has readings to convert, but no word has one"):
        tiny.build(tiny_source, tmp_path / "other", cases=keys["cases"])


def test_a_prompt_that_knows_the_answers_gets_a_weight(converter):
    """The answers are made to be those that the untrained prompt prefers."""
    release, words = converter.release, ("sat", "mat", "hat", "ran")
    release.encoder = replace(release.encoder, rules=replace(tiny.RULES, reading_prompt=tiny.PROMPT))
    converter([f"{word} k {3 + at / 8}" for at, word in enumerate(words)])

    def case(context):
        best = max(release.scorer().score(context, words, reading="k").candidates, key=lambda each: each.gen_score)
        return vpack.Case(id="", context=context, reading="k", candidates=(), answers=(best.text,))

    weights, note = fitting._fit(
        release, [case(f"{text} ") for text in tiny.sentences(12, seed=3)], "here", lambda _: None
    )
    assert weights.prompt >= 1
    assert "top-1 is 100%" in note
    assert "100% with the dictionary" not in note


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"syllables": (vpack.Syllable("a", ""),)}, "the syllable 'a' needs keys, a unit"),
        ({"same": {"aa": "a"}}, "one character for one"),
        ({"scripts": (vpack.Script({"ab": "A"}, 1, 1),)}, "a script has 'ab'"),
    ],
)
def test_a_plugins_mistake_in_its_rules_is_named(changes, message):
    class Plugin:
        @vpack.hookimpl
        def lexicon(self):
            return vpack.Lexicon(readings=replace(vpack.ReadingRules(), **changes))

    with pytest.raises(vpack.PluginError, match=message):
        vpack.Language("xx", Plugin(), "vpack-xx 1.0").lexicon()


@pytest.mark.full
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "zh",
            "jintiantianqihenhao 今天天气很好, nihao 你好, zhongg 中国, "
            "zhrmghg 中华人民共和国, lvse 绿色, yinhang 银行",
        ),
        (
            "ja",
            "kyouhaiitenkidesune 今日はいい天気ですね, にほん 日本, すまほ スマホ, "
            "いっぽん 一本, さんびゃくえん 300円, arigat ありがと",
        ),
    ],
    ids=["zh", "ja"],
)
def test_the_default_builds(starter_releases, code, expected):
    release = vpack.Release.open(starter_releases / code)
    for keys, text in map(str.split, expected.split(",")):
        assert release.converter().convert(keys)[0].text == text
    assert release.manifest.conversion.model >= 0.4
    assert "wordfreq" in (release.root / "lexicon-licence.txt").read_text("utf-8")
