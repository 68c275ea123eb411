"""The V21 and V21KV manifests, and the fixtures that the Vime client's tests read."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import vpack
from vpack_ja_v2 import contract
from vpack_ja_v2.names import client_graphs

PHRASES = 20
"""The client's tests expect exactly this many."""


def make_documents(release: vpack.Release, texts: vpack.FixtureTexts) -> list[vpack.Document] | None:
    graphs = client_graphs(release.manifest.graphs)
    if release.manifest.provenance.architecture != contract.ARCHITECTURE or not graphs:
        return None
    parts = vpack.DocumentParts(release)
    return [*_manifests(parts, graphs), *_fixtures(parts, graphs[0], texts)]


def _beside(name: str, word: str) -> str:
    """A second document's name follows the first's, which a config may have changed."""
    path = PurePosixPath(name)
    return str(path.with_stem(path.stem + word))


def _manifests(parts: vpack.DocumentParts, graphs: list[str]) -> Iterator[vpack.Document]:
    first = f"Resources/{parts.release.manifest.client_manifest}"
    for graph, path in zip(graphs, (first, _beside(first, "KV")), strict=False):
        manifest = {
            "format": "vime_ios_lm_v2",
            **parts.header(),
            **parts.package(graph),
            **parts.compression(),
            "interface": parts.interface(graph),
            **(_kv_fields(parts) if graph == "kv" else {}),
            "graphs": parts.graphs(),
        }
        yield vpack.Document.json(path, manifest)


def _kv_fields(parts: vpack.DocumentParts) -> dict[str, Any]:
    version, recipe = parts.release.manifest.model_version, parts.release.manifest.recipe
    return {
        "format": "vime_ios_lm_v2_kv_v1",
        "model_version": version.removesuffix("-v1") + "-kv-v1" if version.endswith(f"-{recipe}-v1") else version,
        **parts.cache(),
        "stateless_alignment_sha256": parts.gates_sha256(),
        "policy": "Each call returns whole new caches and leaves its inputs alone, so branches may share a snapshot.",
    }


def _fixtures(parts: vpack.DocumentParts, graph: str, texts: vpack.FixtureTexts) -> Iterator[vpack.Document]:
    manifest, model, pools = parts.release.manifest, parts.metadata(graph), parts.score(graph, texts.scoring)
    client = {
        "format": "vime_client_fixtures_v2",
        "model": model,
        "tokenization": parts.tokenization(texts.tokenization),
        "scoring": [pool.row() for pool in pools],
        "phrases": _phrases(parts, graph, texts),
    }
    device = {
        "format": "vimeml_device_fixtures_v2",
        "model": model,
        "bundle_manifest_sha256": manifest.provenance.sha256,
        "candidates": [row for pool in pools for row in pool.token_rows()],
    }
    yield vpack.Document.json(manifest.client_fixtures, client)
    yield vpack.Document.json(_beside(manifest.client_fixtures, "Device"), device)


def _phrases(parts: vpack.DocumentParts, graph: str, texts: vpack.FixtureTexts) -> list[dict[str, Any]]:
    """The first phrase of twenty prompts. A weak model may find none for some; scoring contexts then stand in."""
    waiting = list(dict.fromkeys([*texts.prompts, *(pool.context for pool in texts.scoring if pool.context)]))
    rows: list[dict[str, Any]] = []
    barren = []
    while prompts := waiting[: PHRASES - len(rows)]:
        del waiting[: len(prompts)]
        for prompt, phrases in zip(prompts, parts.phrases(graph, prompts), strict=True):
            if phrases:
                text, ids, total = phrases[0].text, phrases[0].token_ids, phrases[0].log_probability_sum
                rows.append({"prompt": prompt, "firstText": text, "firstIDs": ids, "firstSum": total})
            else:
                barren.append({"prompt": prompt, "firstText": None, "firstIDs": None, "firstSum": None})
    return (rows + barren)[:PHRASES]
