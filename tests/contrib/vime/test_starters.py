"""The starter models and the texts, as Vime's lines need them."""

import dataclasses
import subprocess
import sys

import pytest

import vpack
from support.vimeml import PLUGINS


@pytest.fixture(scope="module", params=["ja", "zh"])
def starter(request):
    plugin = PLUGINS[request.param]
    bundle = plugin.load_bundle(vpack.Source())
    return bundle, plugin.fixture_texts(bundle)


def test_a_starter_has_the_real_vocabulary_and_context(starter):
    bundle, _ = starter
    assert bundle.config.vocab_size == {"ja": 16384, "zh": 12288}[bundle.provenance.language]
    assert bundle.config.context_length == 128


def test_the_texts_are_enough_for_the_gates_and_the_client(starter):
    bundle, texts = starter
    encode = bundle.tokenizer.encode
    assert sum(len(encode(text)) for text in texts.quality) >= 2000
    assert all(len(encode(pool.context)) < 30 for pool in texts.scoring)
    assert any(
        bundle.tokenizer.piece(token).startswith("<0x")
        for pool in texts.scoring
        for token in encode("".join(pool.candidates))
    )
    assert len(set(texts.tokenization)) == len(texts.tokenization)
    if bundle.provenance.language == "ja":
        assert len(texts.tokenization) > 1000
        assert len(set(texts.prompts)) == 20


def test_pools_that_a_short_context_cannot_hold_are_left_out(starter):
    bundle, texts = starter
    short = dataclasses.replace(bundle, config=dataclasses.replace(bundle.config, context_length=8))
    kept = PLUGINS[bundle.provenance.language].fixture_texts(short).scoring
    assert set() < set(kept) < set(texts.scoring)
    assert max(len(bundle.tokenizer.encode(pool.context + text)) for pool in kept for text in pool.candidates) < 8


def test_a_model_from_vimeml_keeps_its_clients_graphs_even_once_exported(originals, tmp_path):
    for lang, model in originals.items():
        exported = vpack.export(lang, model.bundle, tmp_path / lang).output
        for source in (model.bundle, exported):
            assert PLUGINS[lang].load_bundle(vpack.Source(source)).default_graphs == ("stateless", "kv")


def test_importing_a_plugin_loads_no_heavy_library():
    heavy = {"numpy", "torch", "sentencepiece", "pydantic", "coremltools"}
    code = f"import sys, vpack_ja_v2, vpack_zh_v1; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
