import json
import shutil
from dataclasses import replace

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.cases import outcomes
from vpack.io.text import json_text
from vpack.model.weights import model_sha256


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def language():
    return vpack.Language("xx", tiny.Plugin(), "vpack-xx 1.0")


@pytest.fixture(scope="module")
def coarse(tiny_source, tmp_path_factory):
    output = tmp_path_factory.mktemp("coarse") / "release"
    return tiny.build(tiny_source, output, recipe="int4-channel", graphs="rank,kv", limits={"mean_kl": 9.0}).output


def test_fp32_scores_are_those_of_the_plain_forward_pass(tiny_source, rows, write_cases, tmp_path):
    cases = write_cases(rows := rows[:40])
    built = tiny.build(tiny_source, tmp_path / "fp32", recipe="fp32", graphs="rank", cases=cases)
    found = vpack.evaluate(built.output, cases, output=tmp_path / "out")
    decoder = vpack.Decoder(tiny.CONFIG, vpack.random_weights(tiny.CONFIG, 0))
    encode, right = tiny.tokenizer().encode, 0
    for row, saved in zip(rows, read_lines(tmp_path / "out/scores.jsonl"), strict=True):
        start, sums = len(encode(row["context"])), {}
        for text in row["candidates"]:
            ids = encode(row["context"] + text)
            values = vpack.log_softmax(decoder.sequence_logits([2, *ids[:-1]]))
            sums[text] = sum(values[at, ids[at]] for at in range(start, len(ids)))
        assert saved["scores"] == pytest.approx(list(sums.values()), abs=3e-4)
        right += max(sums, key=sums.get) == row["answer"]
    assert found.metrics["all"].model.top1_correct == right == built.report.gates[-1].figures["model"]["top1_correct"]


def test_results_do_not_depend_on_the_number_of_threads(tiny_release, rows, write_cases, tmp_path, monkeypatch):
    for workers in (1, 3):
        monkeypatch.setattr("vpack.parallel.worker_count", lambda count=workers: count)
        monkeypatch.setattr(outcomes, "worker_count", lambda count=workers: count)
        vpack.evaluate(tiny_release, write_cases(rows[:70]), output=tmp_path / str(workers))
    assert (tmp_path / "1/manifest.json").read_bytes() == (tmp_path / "3/manifest.json").read_bytes()


def test_cases_are_read_only_a_little_ahead(tiny_release):
    release = vpack.Release.open(tiny_release)
    numbers = iter(range(100_000))
    cases = (vpack.Case(id=str(number), context="", candidates=("a",), answers=("a",)) for number in numbers)
    next(outcomes.score_cases(release.runner("rank"), release.encoder, cases))
    assert next(numbers) <= 256


def test_awkward_pools_stay_in_the_denominator(tiny_release, write_cases, tmp_path):
    cases = write_cases(
        [
            {"context": "the", "candidates": [" cat", " dog", " cat"], "answers": [" cat", " dog"]},
            {"context": "the", "candidates": [], "answer": " cat"},
            {"context": "the", "candidates": [" dog" * 99, " cat"], "answer": " cat"},
            {"context": "the", "candidates": [" dog" * 99, " cat" * 99], "answer": " cat" * 99},
        ]
    )
    found = vpack.evaluate(tiny_release, cases, output=tmp_path / "out")
    assert found.fallbacks == {"empty_candidates": 1, "context_length": 1}
    assert found.metrics["all"].model.top1_accuracy == 2 / 4
    twice, _, one_long, long = read_lines(tmp_path / "out/scores.jsonl")
    assert (twice["candidates"], len(twice["scores"])) == ([" cat", " dog"], 2)
    assert (one_long["scores"][0], one_long["order"][0]) == (None, " cat")
    assert (long["scores"], long["order"]) == (None, long["candidates"])
    again = vpack.evaluate(tiny_release, cases, baseline=tmp_path / "out").comparison
    assert (again.fallbacks_changed, again.max_score_change) == (0, 0)


def test_a_release_and_its_saved_scores_are_the_same_baseline(tiny_release, coarse, rows, write_cases, tmp_path):
    cases = write_cases(rows[:12])
    vpack.evaluate(tiny_release, cases, output=tmp_path / "old")
    found = vpack.evaluate(coarse, cases, baseline=tiny_release, output=tmp_path / "new")
    for saved in (tmp_path / "old", tmp_path / "old/scores.jsonl"):
        assert vpack.evaluate(coarse, cases, baseline=saved) == found
    pairs = zip(*(read_lines(tmp_path / side / "scores.jsonl") for side in ("old", "new")), strict=True)
    changed = [new["id"] for old, new in pairs if old["order"] != new["order"]]
    assert changed == [row["id"] for row in read_lines(tmp_path / "new/changes.jsonl")]
    assert found.comparison.orders_changed == len(changed) > 0
    assert [sample.prompt for sample in found.baseline.samples] == list(tiny.TEXTS.prompts)


def test_the_gate_measures_what_a_source_baseline_does(tiny_source, coarse, rows, write_cases, tmp_path):
    vpack.evaluate(coarse, write_cases(rows[:30]), output=tmp_path / "out")
    scored = read_lines(tmp_path / "out/scores.jsonl")  # labelled so that every change of first place is a loss
    cases = write_cases([{**row, "answers": row["order"][1:]} for row in scored], "hard.jsonl")
    found = vpack.evaluate(coarse, cases, baseline=tiny_source, language=language())
    assert (found.baseline.recipe, found.comparison.improved) == ("fp32", 0)
    loss = found.comparison.top1_loss
    assert loss > 0.01

    options = {"recipe": "int4-channel", "graphs": "rank", "cases": cases}
    with pytest.raises(vpack.CheckError, match=r"ranking gate failed.*over the limit of 0\.01"):
        tiny.build(tiny_source, tmp_path / "new", limits={"mean_kl": 9.0}, **options)
    assert "Regressed" in (tmp_path / "new.failed/report.html").read_text()
    built = tiny.build(tiny_source, tmp_path / "new", limits={"mean_kl": 9.0, "top1_loss": loss}, **options)
    assert built.report.gates[-1].figures["comparison"] == json.loads(json_text(found.comparison))


def test_a_source_baseline_starts_with_the_same_token_as_the_release(tiny_source, rows, write_cases, tmp_path):
    built = tiny.build(tiny_source, tmp_path / "fp32", recipe="fp32", graphs="stateless", start_token=3)
    found = vpack.evaluate(built.output, write_cases(rows[:3]), baseline=tiny_source, language=language())
    assert found.comparison.max_score_change == pytest.approx(0, abs=1e-5)


def test_the_gate_refuses_bad_cases_first_and_fails_if_none_is_scored(tiny_source, write_cases, tmp_path):
    steps = []
    with pytest.raises(vpack.InputError, match="line 1"):
        tiny.build(tiny_source, tmp_path / "new", cases=write_cases([{}]), progress=steps.append)
    assert {step.stage for step in steps} == {"Loading the model"}
    cases = write_cases([{"context": "", "candidates": [], "answer": "a"}])
    with pytest.raises(vpack.CheckError, match="no case could be scored"):
        tiny.build(tiny_source, tmp_path / "new", recipe="fp32", graphs="stateless", cases=cases)


def test_baselines_of_other_cases_or_models_are_refused(tiny_release, rows, write_cases, tmp_path):
    cases, saved = write_cases(rows[:3]), tmp_path / "saved"
    vpack.evaluate(tiny_release, cases, output=saved)
    edited = [rows[0], {**rows[1], "answer": "other"}, rows[2]]
    for others, cause in ((rows[:2], "not for these 2"), (rows[:4], "not for these 4"), (edited, "case 2 .* answers")):
        with pytest.raises(vpack.InputError, match=cause):
            vpack.evaluate(tiny_release, write_cases(others, "others.jsonl"), baseline=saved)
    source = tiny.write_model(tmp_path / "source", seed=1)
    other = tiny.build(source, tmp_path / "other", recipe="fp32", graphs="stateless").output
    for baseline in (source, other):
        with pytest.raises(vpack.InputError, match="another model"):
            vpack.evaluate(tiny_release, cases, baseline=baseline, language=language())
    with pytest.raises(vpack.InputError, match="another model"):
        vpack.evaluate(other, cases, baseline=saved)
    (saved / "scores.jsonl").write_text((saved / "scores.jsonl").read_text().replace("[-", "[-1"))
    with pytest.raises(vpack.InputError, match=r"scores\.jsonl"):
        vpack.evaluate(tiny_release, cases, baseline=saved)


def test_identity_ignores_the_container_and_the_context_length_but_no_weight(tiny_source, tiny_release, tmp_path):
    bundle, identity = vpack.read_bundle(tiny_source), vpack.Release.open(tiny_release).manifest.model_sha256
    weights = dict(reversed(list(bundle.weights.items())))
    assert model_sha256(replace(bundle, weights=weights, sha256="")) == identity
    shorter = tiny.build(tiny_source, tmp_path / "short", graphs="stateless", context_length=32)
    assert shorter.manifest.model_sha256 == identity
    weights["position_embedding.weight"] = weights["position_embedding.weight"].copy()
    weights["position_embedding.weight"][-1, 0] += 1
    assert model_sha256(replace(bundle, weights=weights)) != identity


def test_the_command_writes_its_folder_only_where_it_may(tiny_release, coarse, rows, write_cases, tmp_path):
    start = ("evaluate", coarse, "--cases", write_cases(rows[:5]), "--baseline", tiny_release, "--output")
    shown = invoke(*start, tmp_path / "out")
    assert "not Core ML" in shown.stdout
    assert "Ranking the cases" in shown.stderr
    assert shown.stdout.startswith((tmp_path / "out/summary.txt").read_text())
    other = shutil.copytree(coarse, tmp_path / "another release")
    refused = [(tmp_path / "out",), (coarse / "out",), (tiny_release, "--force"), (other, "--force")]
    assert [invoke(*start, *rest).exit_code for rest in refused] == [2, 2, 2, 2]
    printed = json.loads(invoke(*start, tmp_path / "out", "--force", "--json").stdout)
    assert printed == json.loads((tmp_path / "out/metrics.json").read_text())
    assert "has no cases" in invoke("evaluate", coarse, "--cases", write_cases([])).stderr


def test_the_summary_escapes_what_could_steer_a_terminal(tiny_release, write_cases, tmp_path):
    cases = write_cases(
        [{"context": "", "candidates": ["a"], "answer": "a", "groups": ["\x1b[2J\u202e猫", "g" * 9000]}]
    )
    vpack.evaluate(tiny_release, cases, output=tmp_path / "out")
    summary = (tmp_path / "out/summary.txt").read_text()
    assert r"\x1b[2J\u202e猫" in summary
    assert all(line.isprintable() and len(line) < 200 for line in summary.split("\n"))


def test_a_sheet_with_a_misspelt_answer_serves_the_gate(tiny_source, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("context;candidates;answer\nthe; cat| dog;cat|dog\n")
    built = tiny.build(tiny_source, tmp_path / "new", recipe="fp32", graphs="rank", cases=cases)
    assert built.report.gates[-1].figures["model"]["top1_correct"] == 1
    assert "line 2: the answer" in (built.output / "report.html").read_text()


def test_notes_are_printed_and_saved_scores_keep_the_answers_as_given(tiny_release, write_cases, tmp_path):
    cases = write_cases([{"context": "the", "candidates": [" cat"], "answer": " cat "}])
    shown = invoke("evaluate", tiny_release, "--cases", cases, "--output", tmp_path / "out")
    assert "line 1: the answer ' cat ' is not quite ' cat'" in shown.stdout
    [row] = read_lines(tmp_path / "out/scores.jsonl")
    assert (row["answers"], row["rank"], "line" in row) == ([" cat "], 1, False)
    (sheet := tmp_path / "cases.tsv").write_text("context\tcandidates\tanswer\nthe\t cat\t cat \n")
    assert vpack.evaluate(tiny_release, sheet, baseline=tmp_path / "out").comparison.baseline.top1_correct == 1


def test_diff(tiny_release, coarse, tmp_path):
    found = vpack.diff(tiny_release, coarse)
    assert (found.same_model, found.identical) == (True, False)
    assert vpack.Difference("recipe", "int8-b32", "int4-channel") in found.settings
    assert {pair.new for pair in found.interfaces if pair.name.startswith("batch")} == {None}
    assert not [pair for pair in found.interfaces if pair.name.startswith("rank/")]
    named = {pair.name: pair for pair in found.sizes + found.quality}
    assert named["rank package"].new < named["rank package"].old
    assert named["mean_kl"].new > named["mean_kl"].old
    shown = invoke("diff", tiny_release, coarse).stdout
    lines = shown[: shown.index("Greedy samples")].splitlines()
    assert [line.split(",")[0] for line in lines[1:] if not line.startswith(" ")][:2] == ["Sizes", "Quality"]
    assert len(lines) < 45
    assert f"{len(found.tensors)} tensors  int8-b32  →  int4-channel" in shown

    copy = shutil.copytree(coarse, tmp_path / "copy")
    assert "identical" in invoke("diff", coarse, copy).stdout
    (copy / "probes.json").write_text("{}")
    assert invoke("diff", coarse, copy).exit_code == 2
