"""Which words a build takes, and how `evaluate` measures them."""

import json
from dataclasses import replace

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.building.lexicon import GivenLists, build_lexicon
from vpack.config.file import read_config

OWN = vpack.WordList(name="own", licence="CC0", counts=lambda: {"cat": 3, "darn": 2, "darns": 2, "heck": 1, "hecks": 1})


def speaking(answer):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def lexicon(self):
            return answer

    return Plugin()


def test_given_lists_merge_and_replace_the_languages_own_but_not_its_block(build, write):
    plugin = speaking(vpack.Lexicon(lists=(OWN,), blocked=("darn",), inflect=lambda word: [f"{word}s"]))
    lists = [write("a/one.txt", "dart\ndarns\n"), write("two.combined", " word=hen,f=9\n word=hex,f=0\n")]
    write("a/LICENSE", "The terms.")
    built = build(plugin, lexicon=["default", *lists], block=write("block.txt", "Heck\n"))
    assert built.manifest.lexicon.sources == ("own", "one.txt", "two.combined")
    assert {each.text.lower() for each in vpack.complete(built.output, "", 100)} <= {"cat", "dart", "hen"}
    assert [each.text.lower() for each in vpack.complete(built.output, "the he")] == ["hen"]
    assert (built.output / "lexicon-licence.txt").read_text().startswith("own\n\nCC0\n\n\none.txt\n\nThe terms.")
    assert [note.split()[0] for note in built.report.notes if "states no licence" in note] == ["two.combined"]

    built = build(plugin, lexicon=lists[0])
    assert built.manifest.lexicon.sources == ("one.txt",)
    assert [each.text.lower() for each in vpack.complete(built.output, "the dar")] == ["dart"]
    assert "darns" in invoke("complete", built.output, "the dar", "--allow-offensive").stdout.lower()
    (table := built.output / "lexicon.table").write_bytes(table.read_bytes()[:-8] + b"changed!")
    assert not vpack.verify(built.output).passed
    with pytest.raises(vpack.InputError, match=r"lexicon\.table"):
        vpack.complete(built.output, "the dar")


def test_the_memory_gate_fails_on_a_lexicon_that_is_too_large(build, write):
    words = write("words.txt", "\n".join(f"{number:06}-is-a-long-word" for number in range(8000)))
    with pytest.raises(vpack.CheckError, match=r"memory gate.*give --lexicon a shorter list"):
        build(lexicon=words, max_memory="9MB")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (["cat"], "must be Lexicon"),
        (vpack.Lexicon(blocked="darn"), "blocked of its answer"),
        (vpack.Lexicon(confusions={"f": 4}), "two spellings"),
        (vpack.Lexicon(lists=(replace(OWN, counts=lambda: ["cat"]),)), "what its function gives"),
        (vpack.Lexicon(blocked=("darn",), inflect=lambda word: 1 / 0), "failed in lexicon: ZeroDivisionError"),
    ],
)
def test_a_plugins_mistake_is_named(build, answer, message):
    with pytest.raises(vpack.PluginError, match=message):
        build(speaking(answer))


def test_a_config_names_lists_from_its_own_folder(write):
    path = write("a/vpack.toml", '[targets.en]\nlang = "en"\nlexicon = ["default", "b.txt"]\nblock = "c.txt"\n')
    [target] = read_config(path, {})
    assert list(target.settings.inputs.values()) == [path.with_name("b.txt"), path.with_name("c.txt")]
    with pytest.raises(vpack.InputError, match=r"targets\.en\.block: is 3; it must be a path in quotes, or a list"):
        read_config(write("bad.toml", '[targets.en]\nlang = "en"\nblock = 3\n'), {})


@pytest.mark.parametrize(("details", "has_list"), [({}, True), ({"trained_from": {}}, False)])
def test_a_short_text_does_not_limit_a_model_that_learned_its_language_elsewhere(tiny_source, details, has_list):
    bundle = vpack.read_bundle(tiny_source)
    bundle = replace(bundle, words={"cat": 2}, texts=("a cat",), provenance=replace(bundle.provenance, details=details))
    lexicon, notes = build_lexicon(GivenLists([], [], True), vpack.Language("xx", tiny.Plugin()), bundle, ())
    assert (bool(lexicon), any("too few" in note for note in notes)) == (has_list, not has_list)


CASES = [
    {"context": "I went to ", "typed": "teh", "answer": "the", "groups": ["slips"]},
    {"context": "see you", "typed": "tomorow", "answer": "Tomorrow"},
    {"context": "I went to ", "typed": "teh", "answer": "tea"},
    {"typed": "john@gmial", "answer": "john@gmail"},
    {"typed": "Hello", "answer": "hello"},
    {"context": "I ", "typed": "dont", "answer": "dont"},
]


def test_evaluate_counts_typos_fixed_and_right_words_kept(english_release, write_cases, write, tmp_path):
    found = vpack.evaluate(english_release, write_cases(CASES), output=tmp_path / "saved")
    assert vars(found.metrics["all"]) == {
        "typos": 4,
        "fixed": 2,
        "miscorrected": 1,
        "suggested": 3,
        "right_words": 2,
        "kept": 1,
    }
    assert (found.metrics["slips"].typos, found.metrics["slips"].fixed) == (1, 1)
    rows = map(json.loads, (tmp_path / "saved/scores.jsonl").read_text().splitlines())
    assert [row["correction"] for row in rows] == ["the", "tomorrow", "the", None, None, "don't"]

    lines = (
        f"{row['answer']};{row['typed']};{row.get('context', '').strip()};{''.join(row.get('groups', ''))}"
        for row in CASES
    )
    sheet = write("cases.csv", "\r\n".join(("\ufeffMy typos", "Answer;Typed;Context;Group", *lines)))
    printed = invoke("evaluate", english_release, "--cases", sheet, "--baseline", tmp_path / "saved").stdout
    assert [line.split() for line in printed.splitlines() if "all" in line] == [
        ["all", "4", "50.0%", "25.0%", "75.0%", "2", "50.0%"]
    ] * 2
    with pytest.raises(vpack.InputError, match="holds figures for other cases"):
        vpack.evaluate(english_release, write_cases(CASES[1:]), baseline=tmp_path / "saved")


def test_evaluate_refuses_mixed_cases_and_a_release_with_no_list(tiny_release, write_cases):
    ranking = {"context": "a", "candidates": ["b"], "answer": "b"}
    for rows, message in (
        ([ranking, CASES[0]], "line 2: has a typed word"),
        ([CASES[0], ranking], "line 2: has candidates"),
        (CASES, "no word list"),
    ):
        with pytest.raises(vpack.InputError, match=message):
            vpack.evaluate(tiny_release, write_cases(rows))
