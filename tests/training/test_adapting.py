"""`vpack train --from`: cutting a model's vocabulary, and going on from it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vpack
from support import hugging_face, tiny
from support.cli import invoke
from support.grammar import LINES
from vpack.release.footprint import fitting_vocabulary
from vpack.training.adapting import cut_model

LANGUAGE = vpack.Language("xx", tiny.Plugin())


@pytest.mark.parametrize(("name", "tokenizer"), [("gpt2", "bytes"), ("neox", "unigram")])
def test_a_cut_model_gives_transformers_logits_for_the_tokens_that_it_keeps(saved, corpus_of, text, name, tokenizer):
    folder = saved(name, tokenizer=tokenizer)
    whole = vpack.load_source(vpack.Source(folder))
    cut = cut_model(whole, corpus_of(text), whole.tokenizer.vocab_size - 20, 16)
    old = {whole.tokenizer.piece(token): token for token in range(whole.tokenizer.vocab_size)}
    kept = [old[cut.tokenizer.piece(token)] for token in range(whole.tokenizer.vocab_size - 20)]
    ids = cut.tokenizer.encode(LINES[0])[:16]
    expected = whole.original.load()([kept[token] for token in ids])[:, kept]
    found = vpack.Decoder(cut.config, cut.weights).sequence_logits(ids)
    np.testing.assert_allclose(vpack.log_softmax(found), vpack.log_softmax(expected), atol=1e-4)


def test_the_rules_follow_their_tokens(tiny_source, corpus_of, text):
    prompt = vpack.ReadingPrompt(template=(2, "context", 317, "reading"), end_ids=(318,))
    rules = vpack.TextRules(forbidden_ids=(0, *range(290, 320)), start_ids=(319,), reading_prompt=prompt)
    whole = replace(vpack.read_bundle(tiny_source), rules=rules)
    cut = cut_model(whole, corpus_of(text), 300, 128)

    def pieces(bundle, ids):
        return [*map(bundle.tokenizer.piece, ids)]

    assert pieces(cut, (*cut.rules.start_ids, *cut.rules.reading_prompt.ids)) == pieces(whole, (319, 2, 317, 318))
    forbidden = set(pieces(whole, rules.forbidden_ids)) & set(pieces(cut, range(300)))
    assert set(pieces(cut, cut.rules.forbidden_ids)) == forbidden


def test_two_commands_take_a_hugging_face_model_to_a_smaller_release_that_knows_the_text(saved, text, tmp_path):
    model, release = tmp_path / "model", tmp_path / "release"
    flags = ("--from", saved("llama"), "--vocabulary", 300, "--steps", 4, "--output", model)
    assert "300 tokens" in invoke("train", "--lang", "xx", "--text", text, *flags).stdout
    built = vpack.build("xx", source=model, output=release)
    assert (built.report.passed, list(built.report.not_run)) == (True, ["native"])
    tokenizer, whole = vpack.Release.open(release).tokenizer, vpack.load_source(vpack.Source(saved("llama")))
    assert (tokenizer.vocab_size, hugging_face.VOCABULARY) == (300, whole.config.vocab_size)
    assert tokenizer.decode(tokenizer.encode("猫 🐈\tdéjà")) == "猫 🐈\tdéjà"
    assert built.manifest.provenance.details["trained_from"]["sha256"] == whole.provenance.sha256


def test_going_on_lowers_the_loss_and_keeps_the_licence_and_the_credits(tiny_source, text, tmp_path):
    first = vpack.train(LANGUAGE, text, tmp_path / "a", source=tiny_source, steps=5, licence="MIT", credits=["one"])
    second = vpack.train(
        LANGUAGE, text, tmp_path / "b", source=first.output, steps=5, seed=1, credits=["two"], vocabulary=999
    )
    assert first.losses[0] > first.held_out_loss == pytest.approx(second.losses[0])  # on the same unseen lines
    assert second.losses[0] > second.held_out_loss
    provenance = vpack.read_bundle(second.output).provenance
    assert (provenance.licence, provenance.details["credits"]) == ("MIT", ["one", "two"])
    assert "The model has only 320 of the 999 tokens asked for." in second.notes
    with pytest.raises(vpack.InputError, match="holds the input"):
        vpack.train(LANGUAGE, text, first.output, source=first.output, force=True)


def test_a_source_that_cannot_be_trained_is_refused(tiny_source, text, tmp_path):
    class OwnArchitecture:
        @vpack.hookimpl
        def load_bundle(self, source):
            return replace(vpack.load_source(source), forward=lambda weights: vpack.Decoder(tiny.CONFIG, weights))

    with pytest.raises(vpack.InputError, match="architecture of the plugin's own"):
        vpack.train(vpack.Language("xx", OwnArchitecture()), text, tmp_path / "model", source=tiny_source)
    with pytest.raises(vpack.InputError, match="check the path given to --from"):
        vpack.train(LANGUAGE, text, tmp_path / "model", source=tmp_path / "missing")


def test_a_text_in_a_script_that_the_model_lacks_is_refused(tiny_source, tokenizer_of, corpus_of, text):
    bundle = replace(vpack.read_bundle(tiny_source), tokenizer=tokenizer_of("WordPiece"))
    text.write_text("\n".join(f"Привет, {line}" for line in LINES), encoding="utf-8")
    with pytest.raises(vpack.InputError, match="no tokens for characters in most lines"):
        cut_model(bundle, corpus_of(text), None, 128)


@pytest.mark.parametrize(
    ("fitting", "remedy"), [(300, "give --vocabulary 300"), (0, "choose a smaller model, as no --vocabulary is enough")]
)
def test_a_model_too_large_for_a_keyboard_is_named_before_it_trains(tiny_source, text, monkeypatch, fitting, remedy):
    def stop_at_the_warning(step):
        assert step.stage != "Training"
        if step.stage.startswith("Too large"):
            raise KeyboardInterrupt(step.stage)

    monkeypatch.setattr("vpack.commands.train.fitting_vocabulary", lambda config: fitting)
    with pytest.raises(KeyboardInterrupt, match=remedy):
        vpack.train(LANGUAGE, text, text.with_name("model"), source=tiny_source, progress=stop_at_the_warning)


def test_a_model_too_large_for_the_machine_is_refused(tiny_source, text, tmp_path, monkeypatch):
    monkeypatch.setattr("vpack.training.adapting.machine_memory", lambda: 1_000_000)
    with pytest.raises(vpack.InputError, match="give a smaller --vocabulary or model"):
        vpack.train(LANGUAGE, text, tmp_path / "model", source=tiny_source)


@pytest.mark.hub
def test_distilgpt2_fits_a_keyboard_at_the_vocabulary_that_vpack_names(tmp_path):
    text = Path(__file__).parents[2] / "tools/starters/everyday_en.txt"  # real English, as the text chooses the tokens
    source = f"hf:{hugging_face.require_hub('distilbert/distilgpt2')}"
    vocabulary = fitting_vocabulary(vpack.load_source(vpack.Source.parse(source)).config)
    done = vpack.train("en", text, tmp_path / "model", source=source, vocabulary=vocabulary, steps=1)
    built = vpack.build("en", source=done.output, output=tmp_path / "release")
    assert (built.report.passed, built.report.footprint.fits, done.notes) == (True, True, ())
    assert vocabulary == 7000  # as the guide has it
