"""`vpack train`, on sentences from a small grammar."""

import codecs
import json
import random
import unicodedata

import numpy as np
import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.training.corpus import read_corpus

PARTS = (
    ("The cat", "My sister", "A small dog", "Our teacher", "The café's owner", "Nobody"),
    ("walked to", "looked at", "came back from", "wrote about", "never found"),
    ("the river", "the old station", "a quiet harbour", "her office", "the market"),
    ("today.", "last week.", "in the rain.", "before nine.", "again!"),
)
LINES = [" ".join(map(random.Random(seed).choice, PARTS)) for seed in range(600)]
LANGUAGE = vpack.Language("xx", tiny.Plugin())


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text("\n".join(LINES), encoding="utf-8")
    return path


def test_two_commands_take_a_language_with_no_plugin_from_text_to_a_checked_release(text, tmp_path):
    model, release = tmp_path / "model", tmp_path / "release"
    trained = invoke("train", "--lang", "pt-BR", "--text", text, "--output", model, "--steps", 12)
    assert "held-out loss" in trained.stdout
    assert "No plugin is installed for 'pt-br'" in trained.stdout
    assert "plugins for en, ja, zh" in trained.stdout
    assert trained.stderr.count("held-out loss") > 5
    flags = ("--source", model, "--graphs", "stateless", "--output", release, "--json")
    assert "build it with --lang pt-br" in invoke("build", "--lang", "pt", *flags).stderr
    report = json.loads(invoke("build", "--lang", "PT-br", *flags).stdout)
    assert (report["passed"], list(report["not_run"])) == (True, ["native"])
    assert "a guess" not in (release / "report.json").read_text()
    assert (release / "Resources/PtBrINT8.mlpackage").is_dir()
    scores = vpack.score(release, "My sister", [" the walked to", " walked to the"])
    assert scores.sums[1] > scores.sums[0] + 3
    assert list(vpack.complete(release, "My sister.\n")) == list(vpack.complete(release, "")) != []


def test_a_token_that_is_kept_for_a_line_break_was_never_met(text, tmp_path):
    class WithLineBreak:
        @vpack.hookimpl
        def training_setup(self):
            return vpack.TrainingSetup(user_symbols=("\n",))

    done = vpack.train(vpack.Language("xx", WithLineBreak()), text, tmp_path / "model", steps=1)
    assert vpack.read_bundle(done.output).rules.knows_line_breaks is False


def test_by_default_a_short_text_is_read_a_few_times(text, tmp_path):
    def stop_at_training(step):
        if step.stage == "Training":
            raise KeyboardInterrupt(step.total)

    with pytest.raises(KeyboardInterrupt) as stopped:
        vpack.train(LANGUAGE, text, tmp_path / "model", progress=stop_at_training)
    assert 40 <= stopped.value.args[0] < 50
    assert not (tmp_path / "model").exists()


def test_a_seed_repeats_on_any_number_of_cores_and_the_loss_is_of_unseen_lines(text, tmp_path, monkeypatch):
    def train(name, seed):
        done = vpack.train(LANGUAGE, text, tmp_path / name, steps=2, seed=seed)
        return done, vpack.read_bundle(done.output)

    (done, first), (_, other) = train("first", 1), train("other", 2)
    monkeypatch.setattr("vpack.parallel.MAX_WORKERS", 1)
    assert first.sha256 == train("again", 1)[1].sha256 != other.sha256
    assert first.provenance.version != other.provenance.version

    corpus, decoder, losses = read_corpus(text, 1), vpack.Decoder(first.config, first.weights), []
    assert not set(corpus.held_out) & set(corpus.training)
    assert sorted(first.texts) == sorted(corpus.held_out)
    for ids in map(first.tokenizer.encode, corpus.held_out):
        losses += list(-vpack.log_softmax(decoder.sequence_logits([2, *ids]))[np.arange(len(ids) + 1), [*ids, 3]])
    assert done.held_out_loss == pytest.approx(np.mean(losses), abs=1e-4)
    assert done.held_out_loss < done.losses[0] - 1


def test_a_model_for_chinese_meets_its_plugins_contract(text, tmp_path):
    vpack.train("zh", text, tmp_path / "model", steps=1, licence="MIT", credits=["a grammar"])
    bundle = vpack.load_language("zh").load_bundle(vpack.Source(tmp_path / "model"))
    assert (bundle.provenance.architecture, bundle.tokenizer.piece(4)) == ("tiny_gpt_zh13", "<CTX>")
    assert (bundle.provenance.licence, bundle.provenance.details["credits"]) == ("MIT", ["a grammar"])


def test_a_text_as_people_save_it_gives_the_same_passages(text, tmp_path):
    saved = unicodedata.normalize("NFD", " \r\n\r\n".join(LINES))
    for content in (codecs.BOM_UTF8 + saved.encode(), saved.encode("utf-16")):
        (tmp_path / "saved.txt").write_bytes(content)
        assert read_corpus(tmp_path / "saved.txt", 0) == read_corpus(text, 0)


def test_one_long_line_is_cut_after_its_sentences(text):
    text.write_text(" ".join(LINES), encoding="utf-8")
    corpus = read_corpus(text, 0)
    assert all(len(passage) <= 400 and passage[-1] in ".!" for passage in corpus.training)
    assert sorted(" ".join(corpus.training + corpus.held_out).split()) == sorted(" ".join(LINES).split())


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"One line.\n", {}, "too little text: 9 bytes in 1 different line; training needs at least 10,000 bytes"),
        (b"One line.\n" * 9000, {}, "1 different line"),
        (b"a\n" + "日本語".encode("shift_jis"), {}, "line 2: not UTF-8"),
        (None, {"steps": 0}, "--steps is 0"),
        (None, {"seed": -1}, "--seed is -1"),
    ],
    ids=["short", "repeated", "encoding", "steps", "seed"],
)
def test_bad_input_is_refused_before_training(text, tmp_path, content, options, words):
    text.write_bytes(content or text.read_bytes())
    with pytest.raises(vpack.InputError, match=words):
        vpack.train(LANGUAGE, text, tmp_path / "model", progress=pytest.fail, **options)
    assert not (tmp_path / "model").exists()


def test_an_output_that_is_in_use_is_refused_before_training(text, tmp_path):
    with pytest.raises(vpack.InputError):
        vpack.train(LANGUAGE, text, tmp_path, force=True, progress=pytest.fail)
    assert text.exists()
