"""File names, and the notes on what the Vime client will not accept."""

import dataclasses

import pytest

import vpack
from support.vimeml import PLUGINS

RELEASED = {
    "ja": {"vocab_size": 16384, "d_model": 320, "n_heads": 5, "n_kv_heads": 5, "n_layers": 6, "d_ff": 832},
    "zh": {"vocab_size": 12288, "d_model": 384, "n_heads": 6, "n_kv_heads": 6, "n_layers": 9, "d_ff": 960},
}


@pytest.fixture
def names(originals, current):
    def ask(line, graphs="stateless,kv", recipe="int8-b32", merge=False, architecture=None, **sizes):
        language = (model := (originals | current)[line]).language
        bundle = PLUGINS[language].load_bundle(vpack.Source(model.bundle))
        bundle = dataclasses.replace(
            bundle,
            config=dataclasses.replace(bundle.config, head_dim=64, **RELEASED["ja" if line == "ja" else "zh"] | sizes),
            provenance=dataclasses.replace(
                bundle.provenance, architecture=architecture or bundle.provenance.architecture
            ),
        )
        return PLUGINS[language].resource_names(bundle, tuple(graphs.split(",")), vpack.Recipe.parse(recipe), merge)

    return ask


def test_the_earlier_lines_keep_their_names(names):
    ja, zh = names("ja"), names("zh", "batch")
    assert (ja.packages["stateless"], ja.packages["kv"]) == ("TinyJapaneseV21INT8", "TinyJapaneseV21KVINT8")
    assert (zh.packages["stateless"], zh.packages["kv"]) == ("TinyChineseV1INT8", "TinyChineseV1KVChunkINT8")
    assert zh.packages["batch"] == "TinyChineseKVBatchV4FP32KVINT8"


@pytest.mark.parametrize(
    ("language", "graphs", "manifest"),
    [
        ("ja", "stateless,kv", "VimeLMManifestV21.json"),
        ("ja", "kv,rank", "VimeLMManifestV21KV.json"),
        ("ja", "batch", "JapaneseManifest.json"),
        ("zh", "batch,stateless", "VimeLMManifestZhV1.json"),
        ("zh", "kv,batch", "VimeLMManifestZhKVBatchV4-fp32kv.json"),
        ("zh", "kv,rank", "ChineseManifest.json"),
        ("zh-v2", "stateless,batch", "VimeLMManifestZhV2KVBatchV4-fp32kv.json"),
        ("ja-v6", "stateless,kv", "JapaneseManifest.json"),
    ],
)
def test_the_manifests_name_follows_the_graphs(names, language, graphs, manifest):
    assert names(language, graphs).manifest == manifest


@pytest.mark.parametrize("language", ["ja", "zh", "ja-v6", "zh-v2"])
@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"context_length": 64}, "context_length 128 (here 64)"),
        ({"norm_eps": 1e-6}, "norm_eps"),
        ({"recipe": "fp32"}, "FP32"),
        ({"merge": True}, "merged"),
    ],
)
def test_what_the_client_will_not_accept_is_noted(names, language, change, word):
    [note] = names(language, "stateless,batch", **change).notes
    assert word in note


@pytest.mark.parametrize(("language", "successor"), [("ja", "ja-v6"), ("zh", "zh-v2")])
def test_only_an_earlier_line_is_noted_as_one(names, language, successor):
    for graphs in ("stateless,kv", "stateless,kv,rank,batch"):
        [note] = names(language, graphs).notes
        assert f"Vime now ships {successor}" in note
    assert names(successor, "batch").notes == ()


@pytest.mark.parametrize("line", ["ja", "zh", "ja-v6", "zh-v2"])
def test_a_release_that_is_not_for_vime_gets_no_note(names, line):
    assert names(line, "rank", recipe="fp32").notes == names(line, "stateless,batch", architecture="llama").notes == ()


@pytest.mark.parametrize("language", ["ja", "zh"])
def test_names_follow_the_recipe_and_the_architecture(names, language):
    plain = names(language, recipe="fp32")
    assert all(name.endswith("FP32") for name in (*plain.packages.values(), plain.merged))
    other = names(language, architecture="llama")
    assert "Vime" not in other.manifest + other.fixtures + other.tokenizer
