"""One start token for each model, the same for every pool and prompt."""

import importlib
from dataclasses import replace

import pytest
import torch

import vpack
from support import tiny
from support.hugging_face import CORPUS, Plugin, build_model, load_with_transformers, require_hub
from vpack.building.start_token import with_start_token

TEXTS = Plugin().fixture_texts()


@pytest.mark.parametrize("trained_with", ["<|endoftext|>", "<|im_end|>", "\n"])
def test_the_token_that_a_model_was_trained_after_is_chosen(saved, trained_with):
    bundle = vpack.load_source(vpack.Source(saved("llama")))
    tokenizer = bundle.tokenizer
    start = tokenizer.controls.get(trained_with, tokenizer.encode("\n")[0])
    model = vpack.Decoder(bundle.config, bundle.weights).requires_grad_(True)  # trains the bundle's own arrays
    rows, optimizer = (
        torch.tensor([[start, *tokenizer.encode(text)[:8]] for text in CORPUS]),
        torch.optim.Adam(model.parameters(), 0.01),
    )
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:]).backward()
        optimizer.step()
    short = replace(TEXTS, quality=tuple(tokenizer.decode(row[1:]) for row in rows.tolist()))
    chosen = with_start_token(bundle, short, None)
    assert chosen.rules.start_ids == (start,)
    assert repr(trained_with) in chosen.notes[-1]
    assert "likeliest" in chosen.notes[-1]


def test_a_model_that_knows_nothing_of_the_language_starts_with_the_bos_that_it_names(saved):
    chosen = with_start_token(vpack.load_source(vpack.Source(saved("llama"))), TEXTS, None)
    assert chosen.rules.start_ids == (1,)
    assert "than chance" in chosen.notes[-1]


def test_the_configured_token_is_stored_and_starts_every_pool_and_prompt(saved, tmp_path):
    built = build_model(saved("gpt2"), tmp_path / "out", graphs="stateless", start_token="<|endoftext|>")
    release, model = vpack.Release.open(built.output), load_with_transformers(saved("gpt2"))
    assert vpack.read_json(built.output / "Resources/TinyManifest.json")["text_rules"]["start_ids"] == [0]
    assert release.encoder.prompt("") == release.encoder.prompt("the")[:1] == (0,)
    for context, candidates in (("", ["The fox", "A boat"]), ("She sells", [" sea", " dogs"])):
        scores = release.scorer().score(context, candidates)
        ids = [0, *release.tokenizer.encode(context + candidates[0])]
        values = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        expected = sum(values[at - 1, ids[at]] for at in range(scores.common_prefix_tokens_including_bos, len(ids)))
        assert scores.sums[0] == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("wanted", "words"),
    [("<S>", "did you mean '<s>'"), (320, "ids end at 319"), (-1, "not a token"), ("", "not a token")],
)
def test_a_start_token_that_the_model_lacks_is_refused(tiny_source, tmp_path, wanted, words):
    with pytest.raises(vpack.InputError, match=words):
        tiny.build(tiny_source, tmp_path / "out", start_token=wanted)


@pytest.mark.hub
def test_on_distilgpt2_the_chosen_token_makes_there_beat_their():
    language = vpack.Language("en", importlib.import_module("vpack_en"))
    bundle = language.load_bundle(vpack.Source.parse(f"hf:{require_hub('distilbert/distilgpt2')}"))
    start = with_start_token(bundle, language.fixture_texts(bundle), None).rules.start_ids
    decoder, encode = vpack.Decoder(bundle.config, bundle.weights), bundle.tokenizer.encode
    after_hi, after_thank = (decoder.sequence_logits([*start, *encode(text)])[-1] for text in ("Hi", "Thank"))
    [there], [their], [you] = map(encode, (" there", " their", " you"))
    assert after_hi[there] > after_hi[their] + 2
    assert after_thank.argmax() == you
