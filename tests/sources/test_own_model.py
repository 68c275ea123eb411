"""An author's own PyTorch model: under a family's names, held to its frozen outputs, or packaged whole."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import vpack
from support import nano_gpt, tiny
from support.cli import invoke
from support.hugging_face import load_with_transformers
from support.nano_gpt import NanoGpt

IDS = list(range(5, 30))


def write(folder, model, config=None, **options):
    config = config or nano_gpt.config()
    options = {"original": model} | options
    return vpack.write_bundle(folder, model.state_dict(), config, tiny.tokenizer(), names="gpt2", **options)


def build(source, output, plugin=None, **options):
    return tiny.build(source, output, plugin, **{"graphs": "stateless", "recipe": "fp32"} | options)


@pytest.mark.parametrize("bias", [True, False])
def test_nano_gpt_under_its_own_names(tmp_path, bias):
    bundle = vpack.read_bundle(write(tmp_path / "model", model := NanoGpt(bias=bias), nano_gpt.config(bias)))
    expected = model.eval()(torch.tensor([IDS]))[0][0].detach()
    np.testing.assert_allclose(vpack.Decoder(bundle.config, bundle.weights).sequence_logits(IDS), expected, atol=1e-5)


@pytest.mark.parametrize(("name", "family"), [("gpt2", "gpt2"), ("gemma3", "gemma3_text"), ("neox", "gpt_neox")])
def test_a_state_dict_of_transformers(saved, tmp_path, name, family):
    source, model = vpack.load_source(vpack.Source(saved(name))), load_with_transformers(saved(name))
    options = {"names": family, "original": model, "padded_vocabulary": True}
    bundle = vpack.read_bundle(
        vpack.write_bundle(tmp_path / "b", model.state_dict(), source.config, saved(name), **options)
    )
    assert bundle.config == source.config
    assert all(np.array_equal(bundle.weights[key], weight) for key, weight in source.weights.items())


def test_a_mismatch_lists_the_missing_and_the_unexpected_names(tmp_path):
    state = {name.replace("mlp.c_fc", "mlp.fc1"): tensor for name, tensor in NanoGpt().state_dict().items()}
    arguments = (tmp_path / "model", state, nano_gpt.config(), tiny.tokenizer())
    with pytest.raises(vpack.InputError, match=r"no tensor h.0.mlp.c_fc.weight, .*h.1.mlp.c_fc.bias.*h.1.mlp.fc1.bias"):
        vpack.write_bundle(*arguments, names="gpt2")
    with pytest.raises(vpack.InputError, match='set names="gpt2"'):
        vpack.write_bundle(*arguments)
    with pytest.raises(vpack.InputError, match="did you mean 'gpt2'"):
        vpack.write_bundle(*arguments, names="gpt-2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "original",
    [
        lambda model: model,
        lambda model: NanoGpt(last_only=True),
        lambda model: lambda ids: model.eval()(ids)[0],
        lambda model: lambda ids: model.eval()(torch.tensor([ids]))[0][0].numpy(),
    ],
    ids=["module", "last position only", "function of a tensor", "function of a list"],
)
def test_a_build_is_held_to_the_frozen_outputs(tmp_path, original):
    source = write(tmp_path / "model", model := NanoGpt(), original=original(model))
    report = build(source, tmp_path / "out", context_length=32).report
    [check] = next(gate for gate in report.gates if gate.name == "reference").checks
    assert check.figures["values"] > 20 * nano_gpt.VOCABULARY
    assert "only the conversion" not in json.dumps(dict(report.not_run))


def test_freezing_leaves_the_module_in_training_mode_and_survives_export(tmp_path):
    source = write(tmp_path / "model", model := NanoGpt(), original=model)
    assert all(module.training for module in model.modules())
    assert vpack.export("zh", source, tmp_path / "again").sha256 == vpack.read_bundle(source).sha256


def test_export_freezes_transformers_and_says_when_it_has_no_original(saved, tiny_source, tmp_path):
    exported = vpack.export("de", saved("llama"), tmp_path / "llama")
    assert "reference" in [gate.name for gate in build(exported.output, tmp_path / "out").report.gates]
    assert "`reference` will not run" not in str(exported.notes)
    assert "`reference` will not run" in str(vpack.export("de", tiny_source, tmp_path / "tiny").notes)


@pytest.mark.parametrize("options", [{}, {"original": None}, {"original": False}, {"original": "model.pt"}])
def test_the_original_cannot_be_left_out_by_accident(tmp_path, options):
    with pytest.raises(vpack.InputError, match=r'give original=your_module.*original="unchecked"'):
        vpack.write_bundle(tmp_path / "b", vpack.random_weights(tiny.CONFIG), tiny.CONFIG, tiny.tokenizer(), **options)
    assert not list(tmp_path.iterdir())


def test_other_weights_get_another_version(tmp_path):
    folders = (tiny.write_model(tmp_path / str(at), seed) for at, seed in enumerate((0, 0, 1)))
    first, same, other = (vpack.read_bundle(folder).provenance.version for folder in folders)
    assert first == same != other


def test_a_wrong_rotary_theta_fails_the_build(tmp_path):
    right, wrong = (replace(tiny.CONFIG, rotary=vpack.Rotary(theta=theta)) for theta in (5e4, 1e4))
    original = vpack.Decoder(right, weights := vpack.random_weights(right))
    source = vpack.write_bundle(tmp_path / "model", weights, wrong, tiny.tokenizer(), original=original)
    with pytest.raises(vpack.CheckError, match="the reference gate failed"):
        build(source, tmp_path / "out")


@pytest.mark.parametrize(
    "wrong",
    [nano_gpt.config(heads=4), nano_gpt.config(norm_eps=1e-3), replace(nano_gpt.config(), activation="silu")],
    ids=["heads", "norm_eps", "activation"],
)
def test_a_wrong_config_fails_the_build(tmp_path, wrong):
    source = write(tmp_path / "model", NanoGpt(), wrong)
    with pytest.raises(vpack.CheckError, match=r"the reference gate failed.*check its heads, activation"):
        build(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_without_frozen_outputs_the_terminal_and_the_report_say_what_was_checked(plugin, tiny_source, tmp_path):
    flags = ["--source", tiny_source, "--graphs", "stateless", "--output", tmp_path / "out"]
    printed = invoke("build", "--lang", "xx", *flags).stdout
    for text in (printed, *((tmp_path / "out" / name).read_text() for name in ("report.json", "report.html"))):
        assert "only the conversion was checked" in text
        assert "saved without" in text


@pytest.mark.parametrize(
    ("original", "words"),
    [
        (lambda ids: 1 / 0, "ZeroDivisionError"),
        (lambda ids: torch.zeros(1, 48, 7), "gives 7 logits"),
        (lambda ids: functional.dropout(torch.ones(1, 48, 320)), r"as dropout does; call its \.eval\(\)"),
        (NanoGpt().bfloat16(), r"bfloat16; call its \.float\(\)"),
    ],
)
def test_an_original_that_does_not_fit_is_refused(tmp_path, original, words):
    with pytest.raises(vpack.InputError, match=words):
        write(tmp_path / "model", NanoGpt(), original=original)
    assert not list(tmp_path.iterdir())


class Mixer(nn.Module):
    """An embedding and a head around one way of looking back."""

    def __init__(self, mix, **parts):
        super().__init__()
        self.mix, self.parts = mix, nn.ModuleDict(parts)
        self.embedding, self.head = nn.Embedding(320, 64), nn.Linear(64, 320)

    def forward(self, ids):
        return self.head(self.mix(self.parts, self.embedding(ids)))


def attention(parts, x):
    mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
    return parts.norm(parts.layer(x, mask, is_causal=True))


def convolution(parts, x):
    return parts.lstm(parts.conv(functional.pad(x.transpose(1, 2), (2, 0))).transpose(1, 2))[0]


def plugin_of(module):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self):
            return vpack.bundle_from_module(module, tiny.tokenizer(), context_length=48)

    return Plugin()


@pytest.mark.parametrize(
    ("make", "unmatched"),
    [
        (NanoGpt, None),
        (
            lambda: Mixer(
                attention, layer=nn.TransformerEncoderLayer(64, 2, 96, batch_first=True), norm=nn.RMSNorm(64)
            ),
            None,
        ),
        (lambda: Mixer(convolution, conv=nn.Conv1d(64, 64, 3), lstm=nn.LSTM(64, 64, batch_first=True)), "parts.conv"),
    ],
    ids=["nanoGPT", "torch's own layers", "convolution and LSTM"],
)
def test_any_causal_module_builds_as_the_stateless_graph(tmp_path, make, unmatched):
    torch.manual_seed(0)
    built = tiny.build(None, tmp_path / "out", plugin_of(module := make()))
    assert (list(built.manifest.graphs), module.training) == (["stateless"], True)
    assert vpack.read_json(built.output / "manifest.json")["config"] == {"vocab_size": 320, "context_length": 48}
    assert vpack.verify(built.output).passed
    if unmatched:
        [note] = built.report.notes
        assert note.startswith("Warning:")
        assert unmatched in note
    else:
        assert built.report.notes == ()
        assert {tensor.format for tensor in built.manifest.tensors if np.prod(tensor.shape) > 3000} == {"int8-b32"}
    ids = [2, *tiny.tokenizer().encode("the cat sat")]
    logits = module.eval()(torch.tensor([ids[:-1]]))
    values = (logits[0] if isinstance(logits, tuple) else logits)[0].log_softmax(-1).detach()
    expected = sum(values[at, token] for at, token in enumerate(ids[1:]))
    assert vpack.score(built.output, "", ["the cat sat"]).sums == pytest.approx([float(expected)], abs=0.1)


def test_a_compiled_module_is_read_as_the_one_that_it_wraps():
    compiled = torch.compile(model := NanoGpt(), backend="eager")
    bundle = vpack.bundle_from_module(compiled, tiny.tokenizer(), context_length=48)
    assert list(bundle.weights) == list(vpack.bundle_from_module(model, tiny.tokenizer(), context_length=48).weights)


def test_the_bundle_and_its_modules_share_the_authors_memory():
    bundle = vpack.bundle_from_module(model := NanoGpt(), tiny.tokenizer(), context_length=48)
    addresses = [parameter.data_ptr() for parameter in model.parameters()]
    assert [weight.ctypes.data for weight in bundle.weights.values()] == addresses
    assert [parameter.data_ptr() for parameter in bundle.module(bundle.weights).parameters()] == addresses


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        (Mixer(lambda parts, x: x + x.mean(1, keepdim=True)), {}, "the compressed gate failed"),
        (NanoGpt(last_only=True), {}, "logits for 1 of 48 positions"),
        (Mixer(lambda parts, x: parts.gru(x)[0], gru=nn.GRU(64, 64)), {}, "use nn.LSTM"),
        (NanoGpt(), {"graphs": "kv"}, "only with --graphs stateless"),
    ],
)
def test_a_module_that_cannot_be_proved_is_not_published(tmp_path, module, options, words):
    with pytest.raises(vpack.VpackError, match=words):
        tiny.build(None, tmp_path / "out", plugin_of(module), **options)
    assert not (tmp_path / "out").exists()
