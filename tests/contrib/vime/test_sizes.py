"""What the released Chinese model's shape weighs. Sizes do not depend on training, so the weights are random."""

from dataclasses import replace

import pytest

import vpack
from vpack_zh_v1 import v1

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def _few_texts(monkeypatch):
    """Sizes do not depend on the texts either, and running them all would take half of the time."""
    usual = vpack.Language.fixture_texts

    def few(*arguments):
        texts = usual(*arguments)
        return replace(texts, quality=texts.quality[:2], scoring=texts.scoring[:2], prompts=texts.prompts[:1])

    monkeypatch.setattr(vpack.Language, "fixture_texts", few)


def test_merged_chinese_graphs_hold_the_weights_once(tmp_path):
    starter, sizes = vpack.load_language("zh").load_bundle(vpack.Source()), v1.LINE.released
    config = vpack.ModelConfig(**sizes, n_kv_heads=sizes["n_heads"], head_dim=64)
    provenance = replace(starter.provenance, starter=False)
    source = vpack.write_bundle(
        tmp_path / "source",
        vpack.random_weights(config),
        config,
        starter.tokenizer,
        provenance=provenance,
        original="unchecked",
    )
    built = vpack.build("zh", source=source, graphs="stateless,kv", merge=True, output=tmp_path / "release")
    assert sum(tensor.format == "int8-b32" for tensor in built.manifest.tensors) == 47
    assert 22e6 < sum(file.stat().st_size for file in (built.output / "Resources").rglob("*") if file.is_file()) < 24e6
