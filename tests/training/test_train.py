"""`vpack train`, on sentences from a small grammar."""

import json
import re

import numpy as np
import pytest

import vpack
from support import tiny
from support.cli import invoke
from support.grammar import LINES
from vpack.commands.train import _size_remedy
from vpack.training.scratch import model_config
from vpack.training.sizes import default_vocabulary, parameter_count

LANGUAGE = vpack.Language("xx", tiny.Plugin())


def test_two_commands_take_a_language_with_no_plugin_from_text_to_a_checked_release(text, tmp_path):
    model, release = tmp_path / "model", tmp_path / "release"
    trained = invoke("train", "--lang", "pt-BR", "--text", text, "--output", model, "--steps", 12)
    assert "held-out loss" in trained.stdout
    assert "No plugin is installed for 'pt-br'" in trained.stdout
    assert "plugins for en, ja, zh" in trained.stdout
    assert "tokens/s, 0:00:00 left, held-out loss" in trained.stderr
    flags = ("--source", model, "--graphs", "stateless", "--output", release, "--json")
    assert "build it with --lang pt-br" in invoke("build", "--lang", "pt", *flags).stderr
    report = json.loads(invoke("build", "--lang", "PT-br", *flags).stdout)
    assert (report["passed"], list(report["not_run"])) == (True, ["native"])
    assert "a guess" not in (release / "report.json").read_text()
    assert (release / "Resources/PtBrINT8.mlpackage").is_dir()
    scores = vpack.score(release, "My sister", [" the walked to", " walked to the"])
    assert scores.sums[1] > scores.sums[0] + 3
    assert list(vpack.complete(release, "...\n")) == list(vpack.complete(release, "")) != []
    words = {word.lower() for word in re.findall(r"\w+", text.read_text())}
    assert {each.text.lower() for each in vpack.complete(release, "My sister ", 20)} <= words
    assert vpack.complete(release, "My sistre").correction == "sister"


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
    assert list(tmp_path.iterdir()) == [text]


def test_a_seed_repeats_on_any_number_of_cores_and_the_loss_is_of_unseen_lines(text, tmp_path, monkeypatch):
    def train(name, seed):
        done = vpack.train(LANGUAGE, text, tmp_path / name, steps=2, seed=seed)
        return done, vpack.read_bundle(done.output)

    (done, first), (_, other) = train("first", 1), train("other", 2)
    monkeypatch.setattr("vpack.parallel.MAX_WORKERS", 1)
    assert first.sha256 == train("again", 1)[1].sha256 != other.sha256
    assert first.provenance.version != other.provenance.version

    decoder, losses = vpack.Decoder(first.config, first.weights), []
    assert len(first.texts) == len(set(LINES)) // 20
    for ids in map(first.tokenizer.encode, first.texts):
        losses += list(-vpack.log_softmax(decoder.sequence_logits([2, *ids]))[np.arange(len(ids) + 1), [*ids, 3]])
    assert done.held_out_loss == pytest.approx(np.mean(losses), abs=1e-4)
    assert done.held_out_loss < done.losses[0] - 1


def test_a_model_for_chinese_meets_its_plugins_contract(text, tmp_path):
    vpack.train("zh", text, tmp_path / "model", steps=1, licence="MIT", credits=["a grammar"])
    bundle = vpack.load_language("zh").load_bundle(vpack.Source(tmp_path / "model"))
    assert (bundle.provenance.architecture, bundle.tokenizer.piece(4)) == ("tiny_gpt_zh13", "<CTX>")
    assert bundle.rules.knows_line_breaks is False  # though its tokenizer has a token for one
    assert (bundle.provenance.licence, bundle.provenance.details["credits"]) == ("MIT", ["a grammar"])


@pytest.mark.parametrize("tokens", [500, 8192, 16384, 65536])
@pytest.mark.parametrize("size", ["1M", "2.5m", "8,000,000", "50M"])
def test_a_model_has_nearly_the_parameters_asked_for_and_a_usual_shape(size, tokens):
    wanted = parameter_count(size)
    config = model_config(wanted, default_vocabulary(tokens, wanted), 128)
    assert 0.93 * wanted < config.parameter_count <= wanted
    assert config.d_model >= 20 * config.n_layers
    assert 2 <= config.d_ff / config.d_model <= 4
    assert config.d_model % 32 == config.d_ff % 32 == 0


@pytest.mark.parametrize("millions", [12, 20, 50])
def test_the_vocabulary_named_for_a_new_model_still_fits_once_the_model_is_wider(millions):
    tokens = int(_size_remedy(model_config(size := millions * 10**6, 32_000, 128), size).split()[-1])
    assert _size_remedy(model_config(size, tokens, 128), size) is None


def test_the_sizes_asked_for_reach_the_bundle(text, tmp_path):
    flags = ("--parameters", "1M", "--vocabulary", 320, "--steps", 1, "--json")
    done = json.loads(invoke("train", "--lang", "xx", "--text", text, "--output", tmp_path / "model", *flags).stdout)
    config = vpack.read_bundle(tmp_path / "model").config
    assert (config.vocab_size, round(config.parameter_count, -5)) == (done["vocab_size"], 1_000_000) == (320, 1_000_000)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (b"One line.\n", {}, "too little text: 9 bytes in 1 different line; training needs at least 10,000 bytes"),
        (b"One line.\n" * 9000, {}, "1 different line"),
        (b"a\n" + "日本語".encode("shift_jis"), {}, "line 2: not UTF-8"),
        (None, {"steps": 0}, "--steps is 0"),
        (b"\n \n", {}, "holds no text"),
        (None, {"seed": -1}, "--seed is -1"),
        (None, {"parameters": 8}, "give from 1M to 50M"),
        (None, {"parameters": "51M"}, "give from 1M to 50M"),
        (None, {"parameters": "large"}, "give from 1M to 50M"),
        (None, {"vocabulary": 10}, "--vocabulary is 10; give from 300"),
        (None, {"device": "gpu"}, "--device is 'gpu'"),
        (None, {"device": "cuda"}, "--device is cuda, but torch .* or use --device cpu"),
        (None, {"device": "mps"}, "no Apple GPU"),
        (None, {"source": "model", "parameters": "2M"}, "leave out --parameters"),
        (None, {"tokenizer": "tokenizer.model"}, "a new model gets its own"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_refused_before_training(text, tmp_path, monkeypatch, content, options, words):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    text.write_bytes(content or text.read_bytes())
    with pytest.raises(vpack.InputError, match=words):
        vpack.train(LANGUAGE, text, tmp_path / "model", progress=pytest.fail, **options)
    assert list(tmp_path.iterdir()) == [text]


def test_an_output_that_is_in_use_is_refused_before_training(text, tmp_path):
    with pytest.raises(vpack.InputError):
        vpack.train(LANGUAGE, text, tmp_path, force=True, progress=pytest.fail)
    assert text.exists()
