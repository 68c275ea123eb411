"""A model whose own FP32 rounding exceeds the strict rule gets a measured allowance, and no other model does."""

from dataclasses import replace
from functools import partial

import pytest
from safetensors.torch import load_file, save_file

import vpack
from support.hugging_face import Plugin, build_model, save_model
from vpack.gates.noise import Noise
from vpack.types import STRICT, Allowance


def with_large_logits(folder, size):
    """Add one large row to the whole head, as Pythia has it."""
    path = save_model(folder, "neox") / "model.safetensors"
    tensors = {
        name: tensor + size * ("embed_out" in name or "lm_head" in name) for name, tensor in load_file(path).items()
    }
    save_file(tensors, path, {"format": "pt"})
    return folder


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return with_large_logits(tmp_path_factory.mktemp("noisy"), 1000)


def test_a_noisy_model_builds_verifies_and_says_so(noisy, tmp_path):
    built = build_model(noisy, tmp_path / "out", "int8-b32", graphs="kv")
    gate = next(gate for gate in built.report.gates if gate.name == "fp32")
    noise = gate.figures["rounding_noise"]["predictions"]
    assert noise > 1
    assert built.manifest.allowance == Allowance(predictions=round(3 * noise, 1), caches=1)
    assert "rounding noise" in gate.summary
    assert "FP32 against FP64" in built.report.notes[-1]
    assert vpack.verify(built.output).passed
    assert vpack.export("zh", noisy, tmp_path / "bundle").files


def changed(change):
    class Faulty(Plugin):
        @vpack.hookimpl
        def load_bundle(self, source):
            return replace(bundle := vpack.load_source(source), config=change(bundle.config))

    return partial(vpack.build, vpack.Language("xx", Faulty()), recipe="fp32", graphs="stateless")


@pytest.mark.parametrize(
    "change",
    [
        lambda config: replace(config, norm_eps=1e-3),
        lambda config: replace(config, rotary=replace(config.rotary, theta=5000)),
    ],
)
def test_a_planted_fault_still_fails(noisy, tmp_path, change):
    with pytest.raises(vpack.CheckError, match="the fp32 gate failed"):
        changed(change)(source=noisy, output=tmp_path / "out")


def test_a_fault_does_not_earn_an_ordinary_model_an_allowance(saved, tmp_path):
    with pytest.raises(vpack.CheckError, match="the fp32 gate failed"):
        changed(lambda config: replace(config, norm_eps=5e-5))(source=saved("neox"), output=tmp_path / "out")
    gate = vpack.Report.read(tmp_path / "out.failed").gates[-1]
    assert Noise(**gate.figures["rounding_noise"]).allowance == STRICT
    assert 1 < gate.figures["tolerance_used"] < 20


def test_too_much_noise_proves_nothing(tmp_path):
    with pytest.raises(vpack.CheckError, match="the fp32 gate failed"):
        build_model(with_large_logits(tmp_path / "model", 1e5), tmp_path / "out", graphs="stateless")
    assert "too much to allow for" in vpack.Report.read(tmp_path / "out.failed").notes[-1]
