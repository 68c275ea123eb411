"""What the released models' shapes weigh. Sizes do not depend on training, so the weights are random."""

from dataclasses import replace

import pytest

import vpack
from vpack_ja_v2 import v2
from vpack_zh_v1 import v1


@pytest.fixture(autouse=True)
def _few_texts(monkeypatch):
    """Sizes do not depend on the texts either, and running them all would take half of the time."""
    usual = vpack.Language.fixture_texts

    def few(*arguments):
        texts = usual(*arguments)
        return replace(texts, quality=texts.quality[:2], scoring=texts.scoring[:2], prompts=texts.prompts[:1])

    monkeypatch.setattr(vpack.Language, "fixture_texts", few)


def build_full_size(language, folder, **options):
    starter = vpack.load_language(language).load_bundle(vpack.Source())
    sizes = {"ja": v2, "zh": v1}[language].LINE.released
    config = vpack.ModelConfig(**sizes, n_kv_heads=sizes["n_heads"], head_dim=64)
    provenance = replace(starter.provenance, starter=False)
    source = vpack.write_bundle(
        folder / "source", vpack.random_weights(config), config, starter.tokenizer, provenance=provenance
    )
    return vpack.build(language, source=source, output=folder / "release", **options)


def bytes_under(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize(("language", "matrices", "most"), [("zh", 47, 23.0e6), ("ja", 32, 14.5e6)])
def test_each_default_package(tmp_path, language, matrices, most):
    built = build_full_size(language, tmp_path)
    assert sum(tensor.format == "int8-b32" for tensor in built.manifest.tensors) == matrices
    assert max(bytes_under(built.output / entry.path) for entry in built.manifest.graphs.values()) <= most


def test_three_merged_chinese_graphs_hold_the_weights_once(tmp_path):
    built = build_full_size("zh", tmp_path, graphs="stateless,kv,rank", merge=True)
    assert 22e6 < bytes_under(built.output / "Resources") < 24e6
