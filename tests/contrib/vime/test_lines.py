"""A plugin's model lines: the source chooses one, and documents describe the model that a release really has."""

from dataclasses import replace

import pytest
import torch

import vpack
from support import tiny
from support.vimeml import edit
from vpack.contrib.vime import VimePlugin
from vpack_zh_v1 import v1

FAMILY = replace(v1.FAMILY, architecture="newer_gpt", checkpoint_format="vimeml_newer", folder_format="vimeml_folder")
NEWER = replace(
    v1.LINE,
    family=FAMILY,
    packages={"stateless": "Newer"},
    documents=lambda parts, texts: [vpack.Document.json("Newer.json", parts.header())],
)


@pytest.fixture
def two_lines(monkeypatch):
    monkeypatch.setattr(v1, "NEWER", NEWER, raising=False)
    plugin = VimePlugin(
        stem="Chinese",
        lines=("vpack_zh_v1.v1:LINE", "vpack_zh_v1.v1:NEWER"),
        read_texts="vpack_zh_v1.texts:read_texts",
        read_cases="vpack_zh_v1.benchmark:read_cases",
    )
    return vpack.Language("zh", plugin)


def test_the_source_chooses_the_line(two_lines, copy_of):
    model, recipe = copy_of("zh"), vpack.Recipe.parse("int8-b32")

    def package(path):
        bundle = two_lines.load_bundle(vpack.Source(path))
        return two_lines.resource_names(bundle, ("stateless",), recipe, False).packages["stateless"]

    assert package(None) == package(model.bundle) == package(model.checkpoint) == "TinyChineseV1INT8"
    edit(model.bundle / "manifest.json", lambda found: found.update(format="vimeml_folder", architecture="newer_gpt"))
    saved = torch.load(model.checkpoint) | {"format": "vimeml_newer", "architecture": "newer_gpt"}
    torch.save(saved, model.checkpoint)
    assert package(model.bundle) == package(model.checkpoint) == "NewerINT8"


def test_a_release_gets_the_documents_of_its_line(two_lines, copy_of, tmp_path):
    model = copy_of("zh")
    edit(model.bundle / "manifest.json", lambda found: found.update(format="vimeml_folder", architecture="newer_gpt"))
    built = vpack.build(two_lines, source=model.bundle, graphs="stateless", output=tmp_path / "out")
    assert built.manifest.documents == ("Newer.json",)


def test_two_lines_of_one_architecture_are_refused(two_lines, monkeypatch):
    monkeypatch.setattr(v1, "NEWER", replace(NEWER, family=v1.FAMILY))
    with pytest.raises(vpack.PluginError, match="two model lines have the architecture 'tiny_gpt_zh13'"):
        two_lines.load_bundle(vpack.Source())


def described(release, shapes=None, **changes):
    config = replace(tiny.CONFIG, **changes)
    record = release.manifest.tensors[0]
    tensors = tuple(
        replace(record, name=name, shape=shape) for name, shape in (shapes or config.weight_shapes()).items()
    )
    other = vpack.Release(release.root, replace(release.manifest, config=config, tensors=tensors))
    return vpack.DocumentParts(other).metadata("stateless")["model"]


def test_a_model_is_described_as_it_is(tiny_release):
    release = vpack.Release.open(tiny_release)
    sizes = {"vocab_size": 320, "context_length": 48, "d_model": 64, "n_heads": 2, "n_layers": 2, "d_ff": 96}
    usual = sizes | {"norm_eps": 1e-5, "norm": "rmsnorm", "activation": "swiglu", "bias": False, "dropout": 0.0}
    usual |= {"tie_embeddings": True, "position_embedding": "learned"}
    assert vpack.DocumentParts(release).metadata("stateless")["model"] == usual

    gpt = {"norm": "layernorm", "activation": "gelu", "tie_embeddings": False}
    biases = dict.fromkeys(("qkv_bias", "projection_bias", "ffn_bias"), True)
    assert described(release, gated_ffn=False, **gpt, **biases) == usual | gpt | {"bias": True}

    found = described(release, rotary=vpack.Rotary(theta=500.0), n_kv_heads=1, qkv_bias=True, windows=(7, None))
    assert found.pop("rotary")["theta"] == 500
    others = {"n_kv_heads": 1, "bias": True, "projection_bias": False, "ffn_bias": False, "windows": (7, None)}
    assert found == usual | others | {"position_embedding": "rotary"}

    assert described(release, {"embedding": (320, 64)}) == {"vocab_size": 320, "context_length": 48}
