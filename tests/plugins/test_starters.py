"""The built-in models, and what a default build of each suggests."""

from pathlib import Path

import numpy as np
import pytest

import vpack
from support.cli import invoke
from vpack.release.probes import read_probes

ROOT = Path(__file__).parents[2]
# The training text has such greetings, so these show what a user first sees, and are no measure of the model.
GREETINGS = {
    "en": {"Good ": "morning", "Thank ": "you", "How are ": "you", "Happy ": "birthday", "Nice to meet ": "you"},
    "ja": {
        "おはよう": "ございます",
        "ありがとう": "ございま",
        "おやすみ": "なさい",
        "よろしく": "お願い",
        "お誕生日": "おめでとう",
    },
    "zh": {"晚安，": "好梦", "生日": "快乐", "新年": "快乐", "好久": "不见", "早上": "好"},
}


@pytest.fixture(scope="module", params=GREETINGS)
def starter(request):
    return request.param, vpack.load_language(request.param).load_bundle(vpack.Source())


def mean_loss(bundle, texts):
    """Nats for each token."""
    decoder, losses = vpack.Decoder(bundle.config, bundle.weights), []
    for ids in map(bundle.tokenizer.encode, texts):
        logits = decoder.sequence_logits([bundle.tokenizer.special.bos, *ids[:-1]])
        losses += list(-vpack.log_softmax(logits)[np.arange(len(ids)), ids])
    return np.mean(losses)


def test_a_starter_is_small_and_credits_its_texts(starter):
    lang, bundle = starter
    [folder] = ROOT.glob(f"plugins/{lang}*/*/starter")
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 10_000_000
    assert (bundle.provenance.starter, bundle.provenance.licence) == (True, "CC-BY-SA-4.0")
    notice, credits = (
        " ".join(folder.with_name("NOTICE").read_text("utf-8").split()),
        bundle.provenance.details["credits"],
    )
    assert credits
    assert [credit for credit in credits if credit not in notice] == []


def test_a_starter_has_learned_word_order(starter):
    lang, bundle = starter
    tokenizer, passages = bundle.tokenizer, vpack.load_language(lang).fixture_texts(bundle).quality[:4]
    backwards = [tokenizer.decode(tokenizer.encode(text)[::-1]).replace("\ufffd", "") for text in passages]
    assert mean_loss(bundle, passages) < mean_loss(bundle, backwards) - 1


@pytest.mark.parametrize("lang", [pytest.param(code, marks=[pytest.mark.full] * (code != "zh")) for code in GREETINGS])
def test_the_default_build_is_one_function_that_fits_and_finishes_greetings(lang, tmp_path):
    printed = invoke("build", "--lang", lang, "--output", tmp_path / "out").stdout
    assert ("fits the 40 MB" in printed, "vime" in printed.lower()) == (True, False)
    [package], release = vpack.inspect(tmp_path / "out"), vpack.Release.open(tmp_path / "out")
    assert (list(release.manifest.graphs), len(package.functions), package.findings) == (["rank"], 1, ())

    completer, text = release.completer(), read_probes(release.root).texts.quality[0][:40]
    assert all(completer.complete(text[:length]) for length in range(len(text)))
    assert completer.stats.calls <= 2 * len(text)
    for typed, expected in GREETINGS[lang].items():
        words = [word.text for word in completer.complete(typed)]
        assert any(word.lower().startswith(expected) for word in words), (typed, words)
