"""The starter models and the texts."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import vpack
from support.cli import invoke
from support.vimeml import PLUGINS
from vpack.release.probes import read_probes


@pytest.fixture(scope="module", params=["ja", "zh"])
def starter(request):
    plugin = PLUGINS[request.param]
    bundle = plugin.load_bundle(vpack.Source())
    return bundle, plugin.fixture_texts(bundle)


def mean_loss(bundle, texts):
    """Nats for each token."""
    decoder, losses = vpack.Decoder(bundle.config, bundle.weights), []
    for ids in map(bundle.tokenizer.encode, texts):
        losses += list(-vpack.log_softmax(decoder.sequence_logits([2, *ids[:-1]]))[np.arange(len(ids)), ids])
    return np.mean(losses)


def test_a_starter_is_small_and_has_the_real_vocabulary(starter):
    bundle, _ = starter
    assert sum(record.bytes for record in bundle.files.values()) <= 5_000_000
    assert bundle.config.vocab_size == {"ja": 16384, "zh": 12288}[bundle.provenance.language]
    assert bundle.config.context_length == 128
    assert bundle.provenance.starter
    assert bundle.provenance.version.startswith("starter-")
    assert bundle.provenance.details["credits"]


def test_a_starter_has_learned_word_order(starter):
    bundle, texts = starter
    tokenizer, passages = bundle.tokenizer, texts.quality[:12]
    backwards = [tokenizer.decode(tokenizer.encode(text)[::-1]).replace("\ufffd", "") for text in passages]
    assert mean_loss(bundle, passages) < mean_loss(bundle, backwards) - 1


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


@pytest.mark.parametrize("lang", ["ja", "zh"])
def test_the_default_build_is_one_function_that_fits_and_names_no_other_app(lang, tmp_path):
    printed = invoke("build", "--lang", lang, "--output", tmp_path / "out").stdout
    assert ("fits the 40 MB" in printed, "vime" in printed.lower()) == (True, False)
    [package], release = vpack.inspect(tmp_path / "out"), vpack.Release.open(tmp_path / "out")
    assert (list(release.manifest.graphs), len(package.functions), package.findings) == (["rank"], 1, ())

    completer, text = release.completer(), read_probes(release.root).texts.quality[0][:40]
    assert all(completer.complete(text[:length]) for length in range(len(text)))
    assert completer.stats.calls <= 2 * len(text)


def test_a_model_from_vimeml_keeps_its_clients_graphs_even_once_exported(originals, tmp_path):
    for lang, model in originals.items():
        exported = vpack.export(lang, model.bundle, tmp_path / lang).output
        for source in (model.bundle, exported):
            assert PLUGINS[lang].load_bundle(vpack.Source(source)).default_graphs == ("stateless", "kv")


def test_importing_a_plugin_loads_no_heavy_library():
    heavy = {"numpy", "torch", "sentencepiece", "pydantic", "coremltools"}
    code = f"import sys, vpack_ja_v2, vpack_zh_v1; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
