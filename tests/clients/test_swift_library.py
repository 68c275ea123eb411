"""What a keyboard relies on besides right answers: the cache, loading, cancelling, threads, and damaged files."""

import json
import random
import re
import secrets
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vpack
from support import tiny
from support.swift import Driver, assert_same, model_folder, python_answers, swift
from vpack.clients.swift.fixtures import Request

pytestmark = [pytest.mark.swift]
STORED = Path(__file__).parents[1] / "release/stored"
RANK, COMPLETE = Request("今日は朝からとても", ("暑い", "厚い", "熱い")), Request("今日は朝からとて", count=3)
MANY_CALLS = Request("今天", tuple(f"{chr(0x4E00 + at)}天气很好，我们走" for at in range(1500)))


@pytest.fixture
def model(workspace, tmp_path):
    """A copy of the Japanese model's folder."""
    return shutil.copytree(model_folder(workspace / "Models", "ja"), tmp_path / "ja")


@pytest.fixture(scope="module")
def batch_model(tiny_source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("batch")
    release = tiny.build(tiny_source, folder / "batch", graphs="batch", recipe="fp32").output
    return model_folder(vpack.swift(release, folder / "Models").output, "batch")


def cost(driver, model, request):
    before, after = driver.do("tokenize", model)["statistics"], driver.ask(model, request)["statistics"]
    return {name: after[name] - before[name] for name in after}


def edit(model, change):
    change(document := json.loads((model / "model.json").read_text()))
    (model / "model.json").write_text(json.dumps(document))


def test_the_code_of_the_manual_runs(workspace):
    ran = swift("run", workspace / "App", "--skip-build", "-c", "release", "Manual", home=workspace / "cache")
    best = vpack.score(workspace / "dist/zh", "今天的", ["田七", "天气"]).ranked()[0]
    converted, suggested, ranked = ran.stdout.splitlines()
    assert converted == "今天天气很好"
    assert json.loads(suggested) == [each.text for each in vpack.complete(workspace / "dist/zh", "今天的")]
    assert (ranked.split()[0], float(ranked.split()[1])) == (best.text, pytest.approx(best.lm_score, abs=1e-4))


def test_an_unknown_name_lists_the_models(driver):
    assert driver.do("names")["names"] == ["ja", "zh"]
    reply = driver.ask("../ko", RANK)
    assert (reply["refusal"], reply["message"]) == ("model_not_found", 'there is no model "../ko"; choose from ja, zh')


def test_the_cache_survives_typing_on_and_backspace(driver, workspace, model):
    scorer, text = (
        vpack.Release.open(workspace / "dist/ja").scorer(),
        "今日は朝からとても暑いので、冷たいお茶を飲みます。",
    )
    costs = []
    for length in (16, 17, 18, 19, 18, 17, 22):
        request = Request(text[:length], RANK.candidates)
        expected, found = scorer.score(request.text, request.candidates), cost(driver, model, request)
        assert (found["calls"], found["tokens"]) == (1, expected.tokens_computed)
        costs.append(found["tokens"])
    assert max(costs[1:-1]) < costs[0] / 2
    assert cost(driver, model, COMPLETE)["calls"] > 0
    assert cost(driver, model, COMPLETE)["calls"] == 0


def test_one_function_is_loaded_once_for_every_kind_of_request(driver, model):
    assert driver.do("tokenize", model)["statistics"]["loads"] == 0
    assert driver.do("prepare", model)["statistics"] == {"loads": 1, "calls": 0, "tokens": 0}
    first = cost(driver, model, RANK)
    others = (COMPLETE, replace(RANK, text="a", candidates=(" cat", " dog"), whole_words=True), RANK)
    assert [cost(driver, model, request)["loads"] for request in others] == [0, 0, 0]
    assert cost(driver, model, RANK)["tokens"] < first["tokens"]
    driver.do("dropCaches", model)
    assert cost(driver, model, RANK) == first
    assert cost(driver, model, COMPLETE)["calls"] > 0
    driver.do("unload", model)
    assert cost(driver, model, RANK) == first | {"loads": 1}


def test_batch_loads_its_function_for_completion_last_and_only_for_that(driver, batch_model):
    assert driver.do("prepare", batch_model)["statistics"]["loads"] == 2
    driver.do("unload", batch_model)
    assert cost(driver, batch_model, Request("the c", count=3))["loads"] == 3


def test_a_budget_sizes_the_calls_and_changes_no_result(driver, workspace, model):
    choices, answers = vpack.read_json(model / "model.json")["memory"]["choices"], python_answers(workspace / "dist/ja")
    pool = tuple(f"{chr(0x4E00 + at)}から{'とても' * (at % 20)}word" for at in range(24))
    requests = [Request(RANK.text * 14, pool, whole_words=True), Request("今日はi", count=20), Request("a", count=3)]
    default = max(each["tokens_per_call"] for each in choices if each["total"] <= 40_000_000)
    calls = []
    for budget, most in ((0, 16), (choices[2]["total"], 32), (None, default), (10**9, 256)):
        driver.do("prepare", model, budget=budget)
        spent = cost(driver, model, requests[0])
        assert most / 2 < spent["tokens"] / spent["calls"] <= most or (most, spent["calls"] < 6) == (256, True)
        calls.append(spent["calls"])
        for request in requests:
            assert_same(driver.ask(model, request), answers.to(request), request)
        driver.do("close", model)
    assert calls == sorted(set(calls), reverse=True)


def test_it_does_not_load_without_the_memory_and_makes_do_with_little(workspace, model, tmp_path):
    least = vpack.read_json(model / "model.json")["memory"]["choices"][0]["total"]
    with Driver(workspace / "App", tmp_path / "home") as app:
        for reply in (app.do("prepare", model, available=least - 1), app.do("request", model, RANK, available=0)):
            assert reply["refusal"] == "not_enough_memory"
            assert f"needs about {-(-least // 10**6)} MB" in reply["message"]
        assert app.do("tokenize", model, available=least)["statistics"]["loads"] == 0
        assert not list((tmp_path / "home").rglob("*.mlmodelc"))
        spent = cost(app, model, Request(RANK.text * 14, RANK.candidates))
        assert (spent["loads"], spent["tokens"] <= 16 * spent["calls"]) == (1, True)


@pytest.mark.parametrize("action", ["requestAndCancel", "requestAndCancelTask"])
def test_a_request_is_cancelled_between_calls(driver, workspace, action):
    before = driver.do("tokenize", "zh")["statistics"]["calls"]
    reply = driver.do(action, "zh", MANY_CALLS)
    assert reply["refusal"] == "cancelled"
    assert reply["statistics"]["calls"] - before < 20  # of about 50
    assert_same(driver.ask("zh", RANK), python_answers(workspace / "dist/zh").to(RANK), RANK)


def test_threads_take_turns_and_unloading_spoils_no_request(driver):
    request = Request(MANY_CALLS.text, MANY_CALLS.candidates[:200])
    alone = driver.ask("zh", request)["results"]
    assert [request.candidates[each["index"]] for each in alone] == ["".join(map(chr, each["text"])) for each in alone]
    # The cache decides where a list is split between calls, and so how its scores round.
    assert_same(driver.do("requestAndUnload", "zh", request), {"results": alone}, request)
    assert cost(driver, "zh", RANK)["loads"] == 1
    together = driver.do("requestTogether", "zh", request)["together"]
    assert len(together) == 4
    for results in together:
        assert_same({"results": results}, {"results": alone}, request)


def test_a_package_is_compiled_once_and_again_only_if_the_copy_is_damaged_or_old(workspace, model, tmp_path):
    def kept_after_a_launch():
        with Driver(workspace / "App", tmp_path / "home") as app:
            assert app.ask(model, RANK)["results"]
        [kept] = (tmp_path / "home").rglob("*.mlmodelc")
        return kept

    (kept := kept_after_a_launch()).joinpath("mark").touch()
    assert (kept_after_a_launch() / "mark").exists()
    next(kept.rglob("model.mlmodel")).write_bytes(b"damaged")
    assert not (kept_after_a_launch() / "mark").exists()
    edit(model, lambda document: [graph.update(sha256="0" * 64) for graph in document["graphs"].values()])
    assert kept_after_a_launch() != kept


@pytest.mark.parametrize("name", ["model.json", "tokenizer.table", "words.table"])
def test_a_damaged_file_is_named(driver, model, name):
    whole, path = (model / name).read_bytes(), model / name
    flipped = whole[: len(whole) // 2] + bytes([whole[len(whole) // 2] ^ 0x80]) + whole[len(whole) // 2 + 1 :]
    for content in (b"", whole[:20], whole[: len(whole) // 16 * 8], flipped, b"version https://git-lfs" * 9, None):
        path.unlink()
        if content is not None:
            path.write_bytes(content)
        reply = driver.ask(model, COMPLETE)
        assert (reply["refusal"], reply["message"].partition(": ")[0]) == ("unreadable_file", str(path))
        driver.do("close", model)


@pytest.mark.parametrize("name", ["tokenizer.table", "words.table"])
def test_a_table_of_another_version_is_refused(driver, workspace, model, name):
    shutil.copyfile(model_folder(workspace / "Models", "zh") / name, model / name)
    assert driver.ask(model, COMPLETE)["message"].startswith(f"{model / name}: it is damaged, or belongs to another")


def test_a_feature_that_the_library_lacks_is_refused_by_name(driver, model):
    edit(model, lambda document: document["features"].append("block_list"))
    assert "it needs the feature block_list" in driver.ask(model, RANK)["message"]


@pytest.mark.parametrize("compiled", [False, True])
def test_writing_into_an_open_model_changes_nothing(driver, tmp_path, tiny_source, xcrun, core_ml, compiled):
    release = tiny.build(tiny_source, tmp_path / f"open{compiled}", recipe="fp32", no_compile=True).output
    if compiled:
        vpack.compile(release)
    model = model_folder(vpack.swift(release, tmp_path / "Models").output, release.name)
    if compiled:  # the stand-in runs the package that a compiled model holds
        shutil.copytree(next(release.rglob("*.mlpackage")), next(model.glob("*.mlmodelc")) / "source.mlpackage")
    requests, answers = (Request("the cat", (" sat", " ran")), Request("a d", count=3)), python_answers(release)
    assert "refusal" not in driver.do("prepare", model)
    for path in filter(Path.is_file, model.rglob("*")):
        path.write_bytes(b"")
    for action in ("dropCaches", "unload"):
        driver.do(action, model)
        assert_same(driver.ask(model, requests[0]), answers.to(requests[0]), action)
        if action == "dropCaches":
            assert_same(driver.ask(model, requests[1]), answers.to(requests[1]), action)


def test_a_damaged_compiled_download_is_refused(driver, tmp_path, tiny_source, xcrun, core_ml):
    vpack.compile(release := tiny.build(tiny_source, tmp_path / "download", recipe="fp32").output)
    model = model_folder(vpack.swift(release, tmp_path / "Models").output, release.name)
    (path := next(model.rglob("weight.bin"))).write_bytes(b"another version")
    assert driver.do("prepare", model)["message"].startswith(f"{path}: it is damaged")


def test_a_load_error_names_the_function_and_the_cause_and_a_repair_ends_it(driver, model):
    edit(model, lambda document: document.update(name="repaired"))
    whole = (path := next(model.rglob("Manifest.json"))).read_bytes()
    path.write_text("{")
    assert re.search(
        "function main of JapaneseRankINT8.mlpackage: the model did not load, because: .*Manifest.json",
        driver.ask(model, RANK)["message"],
    )
    assert not list(driver.home.rglob("repaired/*"))
    path.write_bytes(whole)
    assert_same(driver.ask(model, RANK), driver.ask("ja", RANK), RANK)


def unchecked(document):
    """Let a changed model compile, under a name of its own."""
    document["name"] += "-changed"
    for graph in document["graphs"].values():
        graph.update(checksums={}, sha256=secrets.token_hex(32))


@pytest.mark.parametrize("name", ["weight.bin", "model.mlmodel"])
def test_a_damaged_package_is_not_compiled(driver, model, name):
    whole = (path := next(model.rglob(name))).read_bytes()
    edit(model, lambda document: document.update(name=f"damaged {name}"))
    for content in (whole[:-1] + bytes([whole[-1] ^ 1]), whole + b"\0", whole[:1000]):
        path.write_bytes(content)
        assert driver.ask(model, RANK)["message"].startswith(f"{path}: it is damaged")
    path.write_bytes(whole)
    assert_same(driver.ask(model, RANK), driver.ask("ja", RANK), RANK)


def test_a_model_that_does_not_load_is_an_error(driver, model):
    next(model.rglob("weight.bin")).write_bytes(b"short")
    edit(model, unchecked)
    assert driver.ask(model, RANK)["refusal"] == "core_ml"
    shutil.rmtree(next(model.glob("*.mlpackage")))
    assert driver.ask(model, RANK)["refusal"] == "unreadable_file"


def test_a_smaller_completion_cache_costs_calls_and_changes_no_result(driver, model):
    request = Request("今日はi", count=20)
    with_room, without = (
        driver.do("request", folder, request, cache_bytes=size) for folder, size in ((model, 10**9), (f"{model}/", 0))
    )
    assert_same(without, with_room, request)
    assert cost(driver, model, request)["calls"] == 0 < cost(driver, f"{model}/", request)["calls"]


def test_long_candidates_go_in_fewer_rows_of_batch(driver, batch_model):
    for length, calls in ((5, 1), (14, 3)):  # in bytes, that is 15 and 42 tokens
        request = Request("", tuple(chr(0xA000 + 64 * at) * length for at in range(16)))
        driver.ask(batch_model, request)
        assert cost(driver, batch_model, request)["calls"] == calls


def test_a_model_that_gives_no_numbers_is_refused(driver, workspace, model):
    for folder in (model, shutil.copytree(model_folder(workspace / "Models", "zh"), model.with_name("zh"))):
        words = np.fromfile(path := next(folder.rglob("weight.bin")), "<u4")
        headers = (words[at : at + 6] for at in range(0, len(words), 16) if words[at] == 0xDEADBEEF)
        [_, _, _, _, start, _] = next(header for header in headers if header[1] == 2)  # the first tensor of floats
        words[start // 4 : start // 4 + 16] = np.float32(3e38).view("<u4")
        words.tofile(path)
        edit(folder, unchecked)
        assert {driver.ask(folder, request)["refusal"] for request in (RANK, COMPLETE)} == {"not_finite"}


def test_a_model_that_an_earlier_vpack_wrote_still_opens(driver, tmp_path):
    release = STORED / "v1-no-bos"
    folder = shutil.copytree(STORED / "v1-swift-model", tmp_path / "old")
    shutil.copytree(package := next(release.glob("Resources/*.mlpackage")), folder / package.name)
    for request in (Request("the cat", (" sat", " ran on")), Request("the ca", count=3)):
        assert_same(driver.ask(folder, request), python_answers(release).to(request), request)


def test_no_value_in_the_manifest_causes_a_trap(driver, model):
    original, rng, refusals = (model / "model.json").read_text(), random.Random(0), set()

    def spoil(node):
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.9:
            return spoil(node[key])
        node[key] = rng.choice([0, 1, 2, 3, -1, 7, 2**28, 2**63 - 1, 1e300, "", "T", "../x", "\0", [], [5], {}, None])
        return None

    for _ in range(150):
        (model / "model.json").write_text(original)
        edit(
            model,
            lambda document: spoil(rng.choice([document, *map(document.get, ("rules", "memory", "graphs", "graphs"))])),
        )
        refusals |= {driver.ask(model, request).get("refusal") for request in (RANK, Request("今日", count=1))}
        driver.do("close", model)
    assert refusals >= {None, "unreadable_file", "core_ml"}


@pytest.mark.parametrize("name", ["tokenizer.table", "words.table"])
def test_no_content_of_a_table_causes_a_trap_even_with_its_checksum(driver, model, name):
    original, rng, outcomes = (model / name).read_bytes(), np.random.default_rng(0), set()
    first = 8 + int.from_bytes(original[24:32], "little")
    edit(model, lambda document: document.pop("checksums"))
    for share in (0.0001, 0.001, 0.01, 0.1, 0.5) * 2:
        body = np.frombuffer(original[24:], "<i4").copy()
        places = rng.integers(first // 4, len(body), int(share * len(body)))
        body[places] = rng.choice([-(2**31), -1, 0, 1, 300, 0xD800, 2**31 - 1], len(places))
        sums = body.view("<u8").cumsum(dtype=np.uint64)
        (model / name).unlink()
        (model / name).write_bytes(original[:8] + struct.pack("<QQ", sums[-1], sums.sum()) + body.tobytes())
        outcomes |= {driver.ask(model, request).get("refusal") for request in (RANK, COMPLETE, Request("é", count=1))}
        driver.do("close", model)
    assert None in outcomes


def test_the_packages_own_tests_print_a_receipt_and_can_fail(workspace, tmp_path, xcrun, core_ml, tiny_source):
    plain = STORED / "v1-no-bos"
    release = tiny.build(tiny_source, tmp_path / "xx", graphs="stateless,rank", recipe="fp32", merge=True).output
    vpack.compile(release)
    package = vpack.swift([plain, release], tmp_path / "Models").output
    assert {path.suffix for path in model_folder(package, "xx").iterdir()} == {".mlmodelc", ".table", ".json"}

    def receipt():
        ran = swift("test", package, home=workspace / "cache")
        assert "warning: " not in ran.stdout + ran.stderr
        [line] = (line for line in ran.stdout.splitlines() if line.startswith("{"))
        assert json.loads(line)["passed"] == (ran.returncode == 0)
        return json.loads(line)

    good = receipt()
    assert (good["passed"], good["runtime"], "peak_footprint_bytes" in good) == (True, "portable", False)
    own = good["releases"][plain.name]
    assert list(own["packages"].values()) == [vpack.Release.open(plain).package_sha256("stateless")]
    assert set(own["checks"]) == {"files", "tokenizations", "rankings", "completions", "refusals"}
    assert (own["tolerance_used"] < 1, own["estimated_bytes"] > 7.5e6) == (True, True)
    assert own["milliseconds"]["rankings"]["median"] > 0

    path = package / "Tests/VPackModelsTests/Fixtures/xx.json"
    fixtures = json.loads(path.read_text())
    completion = next(case for case in fixtures["cases"] if case["request"]["count"])
    fixtures["files"]["model.json"] = "0" * 64
    fixtures["tokenization"][0]["ids"] += [1]
    fixtures["cases"][0]["results"][0]["score"] *= 1.002
    fixtures["cases"][1]["results"].reverse()
    completion["results"][0]["text"] += [0x78]
    fixtures["cases"][-1]["refusal"] = "context_length"
    path.write_text(json.dumps(fixtures))
    bad = receipt()
    assert (bad["passed"], len(bad["releases"]["xx"]["failures"]), bad["releases"][plain.name]["failures"]) == (
        False,
        6,
        [],
    )
    assert vpack.swift(release, package, force=True).models[0].name == "xx"  # over what Swift has built in it
