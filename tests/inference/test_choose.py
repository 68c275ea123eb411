"""`choose`, against transformers reading each whole prompt with no cache."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import vpack
from support.hugging_face import CORPUS, assert_choices_equal_transformers, build_model, save_tokenizer
from vpack.cli import app
from vpack.inference.choose import Chooser, Question


def row(name, state=CORPUS[0], question="Who jumps?", options=("the fox", "the dog")):
    listed = [{"id": f"o{number}", "description": text} for number, text in enumerate(options)]
    return {"id": name, "state": state, "question": question, "options": listed}


ROWS = [
    row("a"),
    row("b", question="Who is lazy?", options=("a boat", "the dog", "the sea")),
    row("a again"),
    row(4, state=CORPUS[3]),
    row("a after another state"),
]


@pytest.fixture(scope="module")
def source(saved):
    return saved("gemma3", length=192)


@pytest.fixture(scope="module")
def release(source, tmp_path_factory):
    return build_model(source, tmp_path_factory.mktemp("chat") / "out", graphs="stateless,kv,rank,batch").output


def run(release, path, *flags):
    return CliRunner().invoke(app, ["choose", str(release), "--rows", str(path), *flags])


@pytest.mark.parametrize(
    ("graph", "cache"), [("rank", True), ("batch", True), ("kv", True), ("stateless", True), ("rank", False)]
)
def test_probabilities_equal_those_of_transformers(source, release, graph, cache):
    choices = list(vpack.choose(release, ROWS, graph=graph, cache=cache))
    assert_choices_equal_transformers(source, ROWS, choices, 1e-5)
    cached = cache and graph != "stateless"
    assert [choice.cache_hit for choice in choices] == [False, cached, cached, False, False]
    assert choices[0].option_logits == choices[2].option_logits == choices[4].option_logits
    assert (choices[0].prefix_sha256 != choices[3].prefix_sha256) == cached


def test_the_state_is_read_once_on_the_cheapest_graph(release):
    opened = vpack.Release.open(release)
    chooser = Chooser(engine := opened.generator().engine, opened.tokenizer)
    choices = [chooser.choose(Question.parse(values, "row")) for values in ROWS[:3]]
    [(graph, prefix)] = {(choice.graph, choice.prefix_tokens) for choice in choices}
    assert graph == "rank"
    assert prefix > len(opened.tokenizer.encode(CORPUS[0]))
    assert engine.tokens_computed == sum(choice.input_tokens for choice in choices) - 2 * prefix


def test_the_prefix_backs_off_where_a_question_changes_its_last_token(source, release):
    # The space that ends the prefix is a token of its own before "Who", and part of one in " the".
    rows = [row("apart"), row("joined", question="the fox?"), row("apart again")]
    choices = list(vpack.choose(release, rows))
    assert [choice.prefix_tokens - choices[0].prefix_tokens for choice in choices] == [0, -1, 0]
    assert_choices_equal_transformers(source, rows, choices, 1e-5)


def test_rows_are_answered_as_they_are_read(release):
    rows = iter(ROWS)
    assert next(vpack.choose(release, rows)).id == "a"
    assert len(list(rows)) == len(ROWS) - 1


def test_spaces_around_a_question_or_an_option_change_nothing(release):
    plain, spaced = vpack.choose(
        release, [row("a"), row("a", question=" Who jumps?\n", options=("the fox ", " the dog"))]
    )
    assert plain.prompt_sha256 == spaced.prompt_sha256


def test_a_state_may_be_a_table(release):
    table, text = vpack.choose(release, [row("a", state={"rain": True}), row("a", state='{"rain": true}')])
    assert table.prompt_sha256 == text.prompt_sha256


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (row("x", state="word " * 200), "too long: the prompt has"),
        (row("x", state="w" * 1_000_001), "too long: 1,000,"),
        (row("x", state=None), "state is missing"),
        (row("x", state={"depth": float("nan")}), "state holds a value that JSON does not have"),
        (row("x", state="\ud800"), "not valid Unicode"),
        (row("x", question=" "), "question is empty"),
        (row("x", options=["one"]), "give from 2 to 26"),
        (row("x", options=["many"] * 27), "give from 2 to 26"),
        (row("x", options=["one", 2]), "option 2: description is 2, but must be text"),
        (row("x") | {"options": ["yes", "no"]}, "option 1 is not an object"),
        (row("x") | {"options": row("x")["options"][:1] * 2}, "two options have the id 'o0'"),
        ({"rows": ROWS}, "wraps rows in 'rows'"),
        (row(True), "id is True"),
        ("a line", "is a str"),
    ],
)
def test_a_bad_row_is_reported_and_leaves_the_cache_alone(release, bad, words):
    first, failed, last = vpack.choose(release, [ROWS[0], bad, ROWS[0]])
    assert failed.line == 2
    assert failed.error.startswith("row 2")
    assert words in failed.error
    assert last.cache_hit
    assert last.probabilities == first.probabilities


def test_the_command_reports_bad_lines_and_runs_the_others(release, tmp_path):
    lines = [json.dumps(ROWS[0]), "", "{broken", json.dumps(row("long", state="word " * 200)), json.dumps(ROWS[1])]
    (path := tmp_path / "rows.jsonl").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    result = run(release, path, "--json")
    results = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 2
    assert [(at["id"], at.get("line")) for at in results] == [("a", None), (None, 3), ("long", 4), ("b", None)]
    assert results[3]["calibrated"] is False
    np.testing.assert_allclose(results[3]["probabilities"], next(vpack.choose(release, ROWS[1:])).probabilities)
    assert f"{path}, line 3: not valid JSON" in result.stderr
    assert "2 of 4 rows got no answer" in result.stderr


def test_the_command_says_that_probabilities_are_uncalibrated(release, tmp_path):
    (path := tmp_path / "rows.json").write_text(json.dumps([row("[red]\x1b[2J")], indent=2))
    result = run(release, path)
    assert result.exit_code == 0
    assert result.stdout.startswith(f"[red]\\x1b[2J: {next(vpack.choose(release, path)).best}")
    assert "uncalibrated" in result.stdout


def test_what_stops_every_row_is_one_error(release, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text("\n")
    assert "has no rows" in run(release, path).stderr
    with pytest.raises(vpack.InputError, match="no such file"):
        vpack.choose(release, tmp_path / "absent.jsonl")
    engine = vpack.Release.open(release).engine("kv")
    with pytest.raises(vpack.InputError, match="has no chat template"):
        Chooser(engine, vpack.load_tokenizer(save_tokenizer(tmp_path, "sentencepiece")))


def test_choosing_imports_neither_transformers_nor_torch(release):
    script = (
        f"import sys, vpack; [choice] = vpack.choose(sys.argv[1], {ROWS[:1]!r}, runtime='portable')\n"
        "print(choice.option_ids, sorted({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, release], text=True) == "('o0', 'o1') []\n"
