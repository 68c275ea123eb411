import json
import subprocess
import sys

import pytest

import vpack
from support.cli import invoke


def test_score_prints_a_ranking_or_only_json(tiny_release):
    arguments = ("score", tiny_release, "--context", "the cat", " sat", "[bold]\x1b[2J")
    result = json.loads(invoke(*arguments, "--json").stdout)
    assert [candidate["text"] for candidate in result["candidates"]] == [" sat", "[bold]\x1b[2J"]
    assert (result["common_prefix_tokens_including_bos"], result["calls"], result["graph"]) == (4, 1, "rank")
    table = invoke(*arguments, "--graph", "KV").stdout
    assert f"{result['candidates'][0]['log_probability_sum']:.3f}" in table
    assert "[bold]\\x1b[2J" in table, "text is shown as text"


@pytest.mark.parametrize(
    ("flag", "key"), [("--greedy", "new_token_ids"), ("--phrases", "phrases"), ("--next-pieces", "next_pieces")]
)
def test_generate(tiny_release, flag, key):
    result = json.loads(invoke("generate", tiny_release, "the cat", flag, "--json").stdout)
    assert result["graph"] == "rank"
    assert result[key]
    assert invoke("generate", tiny_release, "the cat", flag).stdout.strip()


def test_inspect_shows_ranges_operations_and_bits(tiny_release):
    result = invoke("inspect", tiny_release / "Resources/TinyKVINT8.mlpackage")
    assert result.exit_code == 0
    for expected in ("int32 [1, 1..48]", "linear 11", "token_embedding_weight", "9.00", "nothing found"):
        assert expected in result.stdout
    assert len(json.loads(invoke("inspect", tiny_release, "--json").stdout)["packages"]) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build", "say what to build"),
        ("build --lang jp", "language 'jp' is not installed; choose en or ja or zh, or name a model with --source"),
        ("export --lang jp --output out", "language 'jp' is not installed; choose en or ja or zh"),
        ("build --lang ../de --source model", "cannot be a language code"),
        ("train --lang de/ch --text text.txt --output model", "cannot be a language code"),
        ("build --lang zh --graphs stateles", "did you mean 'stateless'"),
        ("build --lang zh --source nowhere", "nowhere: no such file or folder"),
        ("build --lang zh --context-length 129", "has 128 positions"),
        ("score nowhere a", "nowhere: no such folder"),
        ("score RELEASE a --graph trie", "has no graph 'trie'"),
        ("score RELEASE a --runtime metal", "'metal' is unknown"),
        ("score RELEASE a --whole-context --context " + "猫" * 17, "shorten it"),
        ("generate RELEASE a --top-p 0", "top_p is 0"),
        ("inspect nowhere", "nowhere"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tiny_release, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = invoke(*(tiny_release if word == "RELEASE" else word for word in arguments.split()))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
    assert result.stderr.count("error:") == 1
    assert not list(tmp_path.iterdir())


def test_a_build_with_no_input_says_it_is_a_starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke("build", "--lang", "zh", "--graphs", "stateless")
    assert result.exit_code == 0, result.stderr
    assert "starter model" in result.stdout
    assert vpack.Release.open(tmp_path / "dist/zh").manifest.language == "zh"


def test_light_commands_stay_light(tiny_release):
    script = f"""
import sys, vpack, vpack_ja_v2, vpack_zh_v1, vpack.cli
assert not {{"numpy", "pydantic"}} & set(sys.modules)
vpack.score({str(tiny_release)!r}, "the", [" cat"], runtime="portable")
assert not {{"torch", "coremltools"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_resolves():
    assert all(getattr(vpack, name) is not None for name in vpack.__all__)


def test_a_path_that_just_misses_gets_a_hint(tiny_release, tiny_source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments, hint in [
        (("verify", tiny_release / "Resources"), f"did you mean {tiny_release}?"),
        (("score", tiny_release.parent, "a"), f"did you mean {tiny_release}?"),
        (("score", tiny_source, "a"), "build it first"),
        (("build", "--lang", "zh", "--source", tiny_release), "a built release, not a model"),
        (("build", "--lang", "zh", "--source", "org/model"), "write hf:org/model"),
        (("build", "--lang", "zh", "--source", "starter"), "give no source"),
    ]:
        result = invoke(*arguments)
        assert (result.exit_code, hint in result.stderr) == (2, True), result.stderr


def test_graphs_may_be_given_twice(monkeypatch):
    def build(graphs, **_):
        raise vpack.InputError(graphs)

    monkeypatch.setattr(vpack, "build", build)
    assert (
        invoke("build", "--lang", "zh", "--graphs", "rank", "--graphs", "kv,batch").stderr == "error: rank,kv,batch\n"
    )
