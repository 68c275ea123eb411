"""The three scores of zh-v2 and ja-v6, against a forward pass that shares nothing with vpack."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import vpack
from support.cli import invoke
from support.vime_client import shared_length
from support.vimeml import TEXTS, hiragana

STRICT = {"abs": 3e-4, "rel": 3e-4}


@pytest.fixture(scope="module")
def releases(current, small_client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("readings")
    for line, graphs in (("zh-v2", "rank"), ("ja-v6", "rank,batch")):
        model = current[line]
        with small_client():
            vpack.build(model.language, source=model.checkpoint, recipe="fp32", graphs=graphs, output=folder / line)
    return {line: folder / line for line in current}


def total(model, prefix, tail):
    return model.log_probabilities([*prefix, *tail[:-1]])[np.arange(len(tail)) + len(prefix) - 1, tail].sum()


def gen_score(model, context, reading, text):
    context, output, typed = context[-64:], [*model.encode(text), 3], model.encode(hiragana(reading))
    before = model.encode(re.split("[\n。！？!?]", context)[-1].lstrip() if model.language == "zh" else context)
    while 4 + len(before) + len(typed) + len(output) - 1 > 128:
        del before[0]
    return total(model, [2, 4, *before, 5, *typed, 6], output)


def lm_scores(model, context, texts):
    sequences = [[2, *model.encode(context + text)] for text in ("", *texts)]
    shared = min(shared_length(ids, sequences[0]) for ids in sequences)
    return [total(model, ids[:shared], ids[shared:]) for ids in sequences[1:]]


MORE = {
    "ja": [vpack.Pool("今日は。" * 18 + "川に", ("橋", "箸"), "ハシヴヷー"), vpack.Pool(" 一。 二", ("三",), "さん")],
    "zh": [
        vpack.Pool("好。\n 我们去", ("公司",), "gs"),
        vpack.Pool("好吗？", ("好",), "h"),
        vpack.Pool("我们" * 40, ("去",), "q"),
    ],
}


@pytest.mark.parametrize(("line", "graph"), [("zh-v2", "rank"), ("ja-v6", "rank"), ("ja-v6", "batch")])
def test_the_three_scores_are_the_forward_passs(current, releases, line, graph):
    model, scorer = current[line], vpack.Release.open(releases[line]).scorer(graph)
    for pool in (*TEXTS[model.language].scoring[::3], *MORE[model.language]):
        scores = scorer.score(pool.context, pool.candidates, reading=pool.reading)
        gen = np.array([gen_score(model, pool.context, pool.reading, text) for text in pool.candidates])
        lm = np.array(lm_scores(model, pool.context, pool.candidates))
        found = [(each.gen_score, each.lm_score, each.final_score) for each in scores.candidates]
        assert np.array(found) == pytest.approx(np.stack([gen, lm, gen + 1.6 * lm], 1), **STRICT)
        assert [each.text for each in scores.ranked()] == [pool.candidates[at] for at in np.argsort(-gen - 1.6 * lm)]


@pytest.mark.parametrize("graph", ["rank", "batch"])
def test_a_candidate_that_lacks_a_score_is_ranked_after_the_others(current, releases, graph):
    model, context = current["ja-v6"], "🦀" * 20  # four tokens each
    long, too_long = "𠀋" * 15, "𠀋" * 31
    pool = ["\u2581", too_long, "", long, "橋", "箸"]
    scores = vpack.score(releases["ja-v6"], context, pool, reading="はし", graph=graph, keep_end=False)
    by_text = {each.text: each for each in scores.candidates}
    assert [each.text for each in scores.ranked()][2:] == [long, "\u2581", too_long, ""]
    assert [bool(each.problem) for each in scores.candidates] == [True] * 4 + [False] * 2
    assert (by_text[long].lm_score, by_text[long].final_score) == (None, None)
    assert len(by_text[long].prompt_ids) == 129 - 61 < len(by_text["橋"].prompt_ids)
    assert by_text[long].gen_score == pytest.approx(gen_score(model, context, "はし", long), **STRICT)
    assert [by_text[text].lm_score for text in "橋箸"] == pytest.approx(lm_scores(model, context, "橋箸"), **STRICT)


def test_a_candidate_with_only_a_plain_score_counts_with_its_weight(releases):
    scores = vpack.score(releases["ja-v6"], "", ["橋", "𠀋" * 3], reading="🦀" * 30)
    assert [each.gen_score is None for each in scores.candidates] == [False, True]
    plain = scores.candidates[1]
    for gen, first in ((1.6 * plain.lm_score + 1, "橋"), (1.6 * plain.lm_score - 1, plain.text)):
        other = replace(scores.candidates[0], gen_score=gen, lm_score=None, final_score=None)
        assert replace(scores, candidates=(other, plain)).ranked()[0].text == first


def test_typing_on_reuses_both_caches(releases):
    scorer = vpack.Release.open(releases["zh-v2"]).scorer("rank")
    scorer.score("我每天坐地铁去", ["公", "工"], reading="gong")
    warm = scorer.score("我每天坐地铁去", ["公司", "公私"], reading="Gong si")
    scorer.forget()
    cold = scorer.score("我每天坐地铁去", ["公司", "公私"], reading="gong'si")
    assert (warm.calls, cold.calls, cold.tokens_reused) == (2, 2, 0)
    assert warm.tokens_reused == cold.tokens_computed - warm.tokens_computed > warm.candidates[0].prompt_ids.index(5)
    assert [each.final_score for each in warm.candidates] == pytest.approx([c.final_score for c in cold.candidates])


@pytest.mark.parametrize(
    ("reading", "reason"),
    [(" ", "empty_reading"), ("\u2581", "reading_roundtrip_mismatch"), ("🦀" * 40, "context_length")],
)
def test_with_a_reading_that_cannot_be_used_the_plain_score_decides(releases, reading, reason):
    pool = ["号", "好", "好", "浩"]
    scores, plain = (vpack.score(releases["zh-v2"], "你", pool, reading=each) for each in (reading, None))
    assert [(each.text, each.reason) for each in scores.ranked()] == [(each.text, reason) for each in plain.ranked()]


def test_repeats_priors_and_a_lost_character_by_reading(releases):
    [clean] = vpack.score(releases["zh-v2"], "你", ["好"], reading="hao").candidates
    scores = vpack.score(releases["zh-v2"], "我\u2581你", ["好", "好"], priors=[0, 2], reading="hao")
    assert [each.final_score for each in scores.ranked()] == pytest.approx([clean.final_score + 2, clean.final_score])


def test_the_command(current, releases, tiny_release):
    command = ("--context", "川に", "--reading", "はし", "橋", "\u2581")
    first, second = json.loads(invoke("score", releases["ja-v6"], *command, "--json").stdout)["candidates"]
    assert first["gen_score"] == pytest.approx(gen_score(current["ja-v6"], "川に", "はし", "橋"), **STRICT)
    assert first["final_score"] == pytest.approx(first["gen_score"] + 1.6 * first["lm_score"])
    assert second["final_score"] is None
    assert "no final score for 1 candidate" in invoke("score", releases["ja-v6"], *command).stdout
    refused = invoke("score", tiny_release, *command)
    assert (refused.exit_code, "has no prompt for readings" in refused.stderr) == (2, True)


def test_cases_with_a_reading(current, releases, tmp_path):
    model, release = current["ja-v6"], releases["ja-v6"]
    text = "context,Reading,candidates,answer\n川に,はし,橋|箸|\u2581,橋\n川に,,橋|箸,橋\n"
    (cases := tmp_path / "cases.csv").write_text(text, encoding="utf-8")
    evaluation = vpack.evaluate(release, cases, output=tmp_path / "saved")
    assert evaluation.by_reading == 1
    assert evaluation.notes[0].startswith("in 1 case a candidate has no final score")
    typed, plain = (row.values for row in vpack.read_tables(tmp_path / "saved/scores.jsonl"))
    assert typed["gen_score"][:2] == pytest.approx(
        [gen_score(model, "川に", "はし", text) for text in "橋箸"], **STRICT
    )
    for scores in (typed["lm_score"][:2], plain["scores"]):  # the second has its context cached, so it rounds otherwise
        assert scores == pytest.approx(lm_scores(model, "川に", "橋箸"), **STRICT)
    assert (typed["scores"], typed["scores"][2], typed["order"][2]) == (typed["final_score"], None, "\u2581")
    assert "reading" not in plain

    comparison = vpack.evaluate(release, cases, baseline=tmp_path / "saved", graph="batch").comparison
    assert (comparison.orders_changed, comparison.max_score_change) == (0, pytest.approx(0, abs=3e-4))
    cases.write_text(text.replace("はし", "ばし"), encoding="utf-8")
    with pytest.raises(vpack.InputError, match="differs in its reading"):
        vpack.evaluate(release, cases, baseline=tmp_path / "saved")


@pytest.mark.parametrize("reading", [["c", "t"], {"pinyin": "qu"}, 7])
def test_a_model_with_no_prompt_ignores_the_readings_of_cases(tiny_release, write_cases, tmp_path, reading):
    row = {"context": "the", "candidates": [" cat", " dog"], "answer": " cat"}
    vpack.evaluate(tiny_release, write_cases([row]), output=tmp_path / "saved")
    again = vpack.evaluate(tiny_release, write_cases([row | {"reading": reading}]), baseline=tmp_path / "saved")
    assert (again.by_reading, again.comparison.max_score_change) == (0, 0)
