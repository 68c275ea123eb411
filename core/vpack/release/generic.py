"""The client documents of a language that brings none of its own: a manifest and fixtures."""

from typing import Any

from vpack.contracts.resources import RESOURCES, Document
from vpack.contracts.text import FixtureTexts
from vpack.inference.generator import Sampling
from vpack.release.folder import Release
from vpack.release.parts import DocumentParts

_GREEDY = Sampling(temperature=0, max_new_tokens=12)
_MAX_PROMPTS = 8


def generic_documents(release: Release, texts: FixtureTexts) -> list[Document]:
    """What the default `client_documents` answers."""
    parts = DocumentParts(release)
    return [
        Document.json(f"{RESOURCES}/{release.manifest.client_manifest}", _client_manifest(parts)),
        Document.json(release.manifest.client_fixtures, _fixtures(parts, texts)),
    ]


def _client_manifest(parts: DocumentParts) -> dict[str, Any]:
    manifest, graphs = parts.release.manifest, parts.graphs()
    for graph, entry in graphs.items():
        entry["interfaces"] = {role: parts.interface(graph, role) for role in entry["functions"]}
    return {
        "format": "vpack_client_manifest",
        "format_version": 1,
        "language": manifest.language,
        **parts.header(),
        "licence": manifest.provenance.licence,
        "recipe": manifest.recipe,
        **parts.cache(),
        "text_rules": manifest.text_rules,
        "graphs": graphs,
    }


def _fixtures(parts: DocumentParts, texts: FixtureTexts) -> dict[str, Any]:
    release = parts.release
    scoring = [
        {
            **pool.row(),
            "prefix_ids": pool.prefix_ids,
            "token_ids": [candidate.token_ids for candidate in pool.scores.candidates],
        }
        for pool in parts.score(None, texts.scoring)
    ]
    greedy = release.generator().generate_many(texts.prompts[:_MAX_PROMPTS], _GREEDY) if release.can_generate else []
    return {
        "format": "vpack_client_fixtures",
        "format_version": 1,
        "model_version": release.manifest.model_version,
        "runtime": release.runtime,
        "tokenization": parts.tokenization(texts.tokenization),
        "scoring": scoring,
        "greedy": [{"prompt": item.prompt, "new_token_ids": item.new_token_ids, "text": item.text} for item in greedy],
    }
