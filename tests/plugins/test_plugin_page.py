"""The examples of the pages on plugins and models, each put in the file that its first line names."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import vpack
from support import tiny
from vpack.plugins.language import HOOKS

PAGE = "".join(
    (Path(__file__).parents[2] / "docs/reference" / name).read_text("utf-8") for name in ("plugins.md", "models.md")
)


@pytest.fixture(autouse=True)
def _examples(tmp_path, monkeypatch):
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        with (tmp_path / re.match(r"# (\w+\.py)\n", block)[1]).open("a", encoding="utf-8") as file:
            file.write(block)
    (tmp_path / "tokenizer.model").write_bytes(tiny.tokenizer().files["tokenizer.model"])
    (tmp_path / "model.py").write_text("from support.nano_gpt import NanoGpt\nmodel = NanoGpt()")
    embedding, head = np.random.default_rng(0).normal(0, 0.4, (2, 320, 64))
    np.savez(tmp_path / "mean.npz", embedding=embedding, head=head)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("model", None)


def test_every_hook_has_an_example():
    assert set(re.findall(r"@vpack.hookimpl\ndef (\w+)", PAGE)) == set(HOOKS)


def test_the_plugin_builds_its_own_bundle():
    runpy.run_path("write_model.py")
    language = vpack.Language("ko", importlib.import_module("vpack_ko"))
    built = vpack.build(language, graphs="kv")
    formats = {tensor.name: tensor.format for tensor in built.manifest.tensors}
    assert (formats["token_embedding.weight"], formats["blocks.0.ffn.up.weight"]) == ("fp32", "int8-b32")
    assert built.report.starter
    assert "cache_length" in vpack.Release.open(built.output).runner("kv").signature().describe()
    assert vpack.read_json(built.output / "Resources/KoreanManifest.json")["format"] == "my_keyboard_v1"
    Path("cases.tsv").write_text("a\tc\tb\n")
    assert list(language.load_cases(Path("cases.tsv"))) == [
        vpack.Case(id="0", context="a", candidates=("b", "c"), answers=("c",))
    ]


def test_a_plugin_sets_the_default_graphs_and_ships_an_asset():
    runpy.run_path("write_model.py")
    language = vpack.Language("ko", importlib.import_module("vpack_words"))
    Path("words.txt").write_text("커피\n")
    built = vpack.build(language, source="model", asset={"words": "words.txt"})
    assert list(built.manifest.graphs) == ["rank"]
    assert (built.output / "Resources/KoreanWords.txt").read_text() == "커피\n"
    assert vpack.verify(built.output).passed
    with pytest.raises(vpack.InputError, match=r"takes no asset 'word' .*did you mean 'words'"):
        vpack.build(language, source="model", asset=["word=words.txt"], output="other")


def test_a_plugin_adds_zhuyin_to_a_dictionary_of_pinyin():
    runpy.run_path("write_model.py")
    Path("words.txt").write_text("你好\tni hao\t9\n天气\ttianqi\t9\n好\thao\t9\n", "utf-8")
    language = vpack.Language("ko", importlib.import_module("vpack_tw"))
    built = vpack.build(language, source="model", lexicon="words.txt", recipe="fp32")
    typed = ("ㄋㄧˇㄏㄠˇ", "ㄋㄏ", "ㄊㄧㄢㄑㄧˋㄏ")
    assert [vpack.convert(built.output, keys)[0].text for keys in typed] == ["你好", "你好", "天气好"]


def test_a_prompt_like_zenzs_is_stored_in_the_release():
    runpy.run_path("write_model.py")
    plugin = importlib.import_module("vpack_zenz")
    built = vpack.build(vpack.Language("ko", plugin), source="model", graphs="stateless", recipe="fp32")
    encode, bundle = tiny.tokenizer().encode, vpack.read_bundle("model")
    for context, prompt in (("a b\n", "\uee02a\u3000b\uee00ハシ\uee01"), ("", "\uee00ハシ\uee01")):
        [scored] = vpack.score(built.output, context, ["橋"], reading="はし").candidates
        assert (scored.prompt_ids, scored.output_ids) == (tuple(encode(prompt)), (*encode("橋"), 3))
        logits = vpack.Decoder(bundle.config, bundle.weights).sequence_logits(scored.prompt_ids + scored.output_ids)
        expected = vpack.log_softmax(logits[-5:-1])[range(4), scored.output_ids].sum()
        assert (scored.final_score, scored.lm_score) == (pytest.approx(expected, abs=3e-4), None)
    [row] = vpack.read_json(built.output / "KoreanFixtures.json")["readings"]
    assert (row["reading"], len(row["candidates"])) == ("はし", 2)


def test_a_torch_model_builds_as_a_bundle_and_as_a_module():
    runpy.run_path("write_nanogpt.py")
    built = tiny.build("nanogpt", "out", graphs="stateless")
    assert "reference" in [gate.name for gate in built.report.gates]
    result = vpack.testing.check_plugin(vpack.Language("module", importlib.import_module("vpack_module")))
    assert result.passed, str(result)


def test_an_architecture_of_its_own_passes_the_gates():
    details = {check.name: check.detail for check in runpy.run_path("check.py")["result"].checks}
    assert (details["trace_graph"], details["select_quantizable"]) == (
        "stateless",
        "2 of 2 eligible tensors, the same when asked again",
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda logits: logits * 1.01, "the fp32 gate failed"), (lambda logits: logits[None], "vpack_mean.*the shape")],
)
def test_a_forward_pass_that_is_not_the_traced_one_is_caught(monkeypatch, spoil, message):
    plugin = importlib.import_module("vpack_mean")
    forward = plugin.forward
    monkeypatch.setattr(plugin, "forward", lambda weights: lambda ids: spoil(forward(weights)(ids)))
    with pytest.raises(vpack.VpackError, match=message):
        vpack.build(vpack.Language("mean", plugin), graphs="stateless")
