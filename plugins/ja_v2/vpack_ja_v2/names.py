"""The file names that the Vime client looks for, and what it will not accept under them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import vpack
from vpack_ja_v2 import contract

MANIFESTS = {"stateless": "VimeLMManifestV21.json", "kv": "VimeLMManifestV21KV.json"}
"""For each graph that the client runs."""

_PACKAGES = {
    "stateless": "TinyJapaneseV21",
    "kv": "TinyJapaneseV21KV",
    "rank": "TinyJapaneseV21Rank",
    "batch": "TinyJapaneseV21Batch",
}


def client_graphs(graphs: Collection[str]) -> list[str]:
    return [graph for graph in MANIFESTS if graph in graphs]


def choose_names(
    bundle: vpack.Bundle, graphs: tuple[str, ...], recipe: vpack.Recipe, merge: bool
) -> vpack.ResourceNames:
    generic = vpack.standard_names("Japanese", bundle, recipe)
    if (architecture := bundle.provenance.architecture) != contract.ARCHITECTURE:
        note = f"Vime runs only {contract.ARCHITECTURE}, so this {architecture} model has generic names and documents."
        return replace(generic, notes=(note,))
    known = client_graphs(graphs)
    merged = f"TinyJapaneseV21Merged{recipe.label}"
    # Vime cannot load a merged package at all, so the other notes would not help.
    for_another_app = f"The Vime client loads one package for each graph, so the merged {merged} needs another app."
    return vpack.ResourceNames(
        packages={graph: stem + recipe.label for graph, stem in _PACKAGES.items()},
        merged=merged,
        tokenizer="VimeJapaneseTokenizerV2.model",
        manifest=MANIFESTS[known[0]] if known else generic.manifest,
        fixtures="VimeLMFixturesV21.json" if known else generic.fixtures,
        renamed_inputs={"kv": {"position": "cache_length"}},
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
    if not client_graphs(graphs):
        yield "No Vime format fits without the stateless or the kv graph, so the documents are generic."
