"""What converts to Core AI: the families, an author's own module, and a plugin's graphs."""

import pytest
import torch
from torch import nn

import vpack
from support import core_ai, tiny
from support.cli import invoke, run
from support.nano_gpt import NanoGpt
from vpack.backends import backend_named
from vpack.graphs.module import graph_module

# With the tiny model, these have every operation of every family. The others differ in constants, or leave some out.
FAMILIES = {"gpt2": "stateless", "gemma3": "kv", "neox": "stateless"}
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("converter")]


def build(source, output, plugin=None, **options):
    return tiny.build(source, output, plugin, **{"backend": "coreai", "graphs": "stateless"} | options)


@pytest.mark.parametrize(("name", "graph"), FAMILIES.items())
def test_a_family_equals_transformers(saved, tmp_path, name, graph):
    built = build(saved(name), tmp_path / "out", graphs=graph, recipe="fp32")
    [gate] = [gate for gate in built.report.gates if gate.name == "fp32"]
    assert (gate.passed, gate.runtime) == (True, "coreai")
    assert any("transformers" in check.against for check in gate.checks)


def test_the_estimate_and_the_gates_look_inside_a_layer_norm(saved, tmp_path):
    built, backend = build(saved("gpt2"), tmp_path / "out", recipe="fp32"), backend_named("coreai")
    [memory] = built.report.memory.values()
    assert memory.functions["main"].typical.multiply_adds > 0
    core_ai.replace(package := built.output / built.manifest.graphs["stateless"].path, r"eps = \S+", "eps = 0.5")
    found = backend.scalars(backend.open(package, "coreai"), "main", 1e-5, [])
    assert {each.value for each in found if "declared epsilon" in each.description} == {0.5}


def test_builds_in_two_processes_and_folders_have_the_same_bytes_and_no_path(plugin, tmp_path):
    # With layer norms and rotary tables, which the converter names at random.
    source = tiny.write_model(tmp_path / "source", norm="layernorm", rotary=vpack.Rotary(), n_layers=1)
    options = (
        "--lang",
        "xx",
        "--source",
        source,
        "--backend",
        "coreai",
        "--graphs",
        "stateless",
        "--merge",
        "--no-cache",
    )
    assert invoke("build", *options, "--output", tmp_path / "one").exit_code == 0
    (place := tmp_path / "another/deeper").mkdir(parents=True)
    result = run("build", *options, cwd=place, PYTHONHASHSEED="1", TMPDIR=str(place))
    assert result.returncode == 0, result.stderr
    assert all(line.endswith("...") for line in result.stderr.splitlines()), "only progress"
    assert [path.name for path in place.iterdir()] == ["dist"], "no temporary file is left"

    def files(release):
        found = (path for path in release.rglob("*") if path.is_file() and path.stem != "report")
        return {path.relative_to(release): path.read_bytes() for path in found}

    first = files(tmp_path / "one")
    assert first == files(place / "dist/xx")
    for content in first.values():
        assert not any(path.encode() in content for path in (str(tmp_path), vpack.__path__[0], "site-packages"))


class Layers(nn.Module):
    """Torch's own layers, and products with a vector on each side, which the converter reshapes."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head, self.norm = nn.Embedding(320, 64), nn.Linear(64, 320), nn.RMSNorm(64)
        self.layer = nn.TransformerEncoderLayer(64, 2, 96, batch_first=True)
        self.vector = nn.Parameter(torch.randn(64) / 8)

    def forward(self, ids):
        x = self.embedding(ids) + self.embedding.weight[:2].reshape(4, 32).sum()
        x = x + (x @ self.vector)[..., None] * (self.vector @ x.transpose(1, 2))[..., None]
        return self.head(
            self.norm(self.layer(x, nn.Transformer.generate_square_subsequent_mask(x.size(1)), is_causal=True))
        )


class Branching(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * (1 if ids.sum() >= 0 else 2)


def plugin_of(module):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def load_bundle(self):
            return vpack.bundle_from_module(module, tiny.tokenizer(), context_length=48)

    return Plugin()


def test_an_authors_module_builds_with_its_matrices_compressed(tmp_path):
    torch.manual_seed(0)
    built = build(None, tmp_path / "out", plugin_of(NanoGpt()))
    assert built.report.notes == ()
    assert vpack.verify(built.output).passed


def test_a_module_whose_weights_the_converter_reshapes_builds_the_same_every_time(tmp_path):
    torch.manual_seed(0)
    built = build(None, tmp_path / "out", plugin_of(module := Layers()))
    assert built.report.notes == ()
    assert build(None, tmp_path / "again", plugin_of(module), no_cache=True).manifest == built.manifest
    assert vpack.verify(built.output).passed


def test_a_module_that_torch_cannot_export_gets_one_message(tmp_path, capfd):
    with pytest.raises(
        vpack.VpackError, match=r"the bundle's module: .*torch.export and coreai-torch could not convert"
    ):
        build(None, tmp_path / "out", plugin_of(Branching(320, 320)))
    assert capfd.readouterr() == ("", "")


def tracing(change):
    class Plugin(tiny.Plugin):
        @vpack.hookimpl
        def trace_graph(self, bundle, graph, role):
            module = graph_module(vpack.Decoder(bundle.config, bundle.weights), graph, role)
            return change(vpack.trace_module(module, vpack.graph_signature(bundle.config, graph, role)))

    return Plugin()


def test_a_plugin_with_only_torchscript_is_told_what_is_missing(source, tmp_path):
    assert build(source, tmp_path / "whole", tracing(lambda traced: traced)).report.passed
    only_script = tracing(lambda traced: vpack.TracedGraph(traced.module, traced.signature))
    with pytest.raises(vpack.PluginError, match=r"in trace_graph: .*only TorchScript; return vpack.trace_module"):
        build(source, tmp_path / "out", only_script)
