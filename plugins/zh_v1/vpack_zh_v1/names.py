"""The file names that the Vime client looks for, and what it will not accept under them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import vpack
from vpack_zh_v1 import contract

V1_MANIFEST, V1_FIXTURES = "VimeLMManifestZhV1.json", "VimeLMFixturesZhV1.json"
V4_MANIFEST = "VimeLMManifestZhKVBatchV4-fp32kv.json"
V4_FIXTURES = "KVBatchV4Fixture"
"""The stem of the batch graph's five fixture files."""

_PACKAGES = {
    "stateless": "TinyChineseV1",
    "kv": "TinyChineseV1KVChunk",
    "rank": "TinyChineseV1Rank",
    "batch": "TinyChineseKVBatchV4FP32KV",
}


def has_client_format(graphs: Collection[str]) -> bool:
    """ZhV1 is built round the stateless graph, and kvbatch-v4 round `batch`."""
    return "stateless" in graphs or "batch" in graphs


def choose_names(
    bundle: vpack.Bundle, graphs: tuple[str, ...], recipe: vpack.Recipe, merge: bool
) -> vpack.ResourceNames:
    generic = vpack.standard_names("Chinese", bundle, recipe)
    if (architecture := bundle.provenance.architecture) != contract.ARCHITECTURE:
        note = f"Vime runs only {contract.ARCHITECTURE}, so this {architecture} model has generic names and documents."
        return replace(generic, notes=(note,))
    merged = f"TinyChineseV1Merged{recipe.label}"
    # Vime cannot load a merged package at all, so the other notes would not help.
    for_another_app = f"The Vime client loads one package for each graph, so the merged {merged} needs another app."
    return vpack.ResourceNames(
        packages={graph: stem + recipe.label for graph, stem in _PACKAGES.items()},
        merged=merged,
        tokenizer="VimeChineseTokenizerV1.model",
        manifest=V1_MANIFEST if "stateless" in graphs else V4_MANIFEST if "batch" in graphs else generic.manifest,
        fixtures=V1_FIXTURES if has_client_format(graphs) else generic.fixtures,
        notes=(for_another_app,) if merge else tuple(_notes(bundle.config, graphs, recipe)),
    )


def _notes(config: vpack.ModelConfig, graphs: tuple[str, ...], recipe: vpack.Recipe) -> Iterator[str]:
    released = {**contract.SIZES, "norm_eps": contract.NORM_EPS}
    differences = [
        f"{key} {value} (here {own})" for key, value in released.items() if (own := getattr(config, key)) != value
    ]
    if differences:
        yield f"The names and formats are Vime's, but its client expects another model: {', '.join(differences)}."
    if recipe.label != "INT8":
        yield f"The Vime client looks for packages named INT8; these are {recipe.label}."
    if not has_client_format(graphs):
        yield "No Vime format fits without the stateless or the batch graph, so the documents are generic."
    if "batch" not in graphs:
        yield "The latest Vime loads Chinese only as the batch graph: build with --graphs batch."
