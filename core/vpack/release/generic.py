"""The client documents of a language that brings none of its own: a manifest and fixtures."""

from typing import Any

from vpack.contracts.resources import RESOURCES, Document
from vpack.contracts.text import FixtureTexts
from vpack.inference.generator import Sampling
from vpack.release.folder import Release

_GREEDY = Sampling(temperature=0, max_new_tokens=12)
_MAX_PROMPTS = 8


def generic_documents(release: Release, texts: FixtureTexts) -> list[Document]:
    """What the default `client_documents` answers."""
    return [
        Document.json(f"{RESOURCES}/{release.manifest.client_manifest}", _client_manifest(release)),
        Document.json(release.manifest.client_fixtures, _fixtures(release, texts)),
    ]


def _client_manifest(release: Release) -> dict[str, Any]:
    manifest = release.manifest
    graphs = {
        graph: {
            "resource": release.resource_name(graph),
            "package_sha256": release.package_sha256(graph),
            "compiled_files_sha256": release.compiled_files_sha256(graph),
            "functions": {
                role: {"name": name, "interface": release.runner(graph).signature(role).describe()}
                for role, name in entry.functions.items()
            },
        }
        for graph, entry in manifest.graphs.items()
    }
    return {
        "format": "vpack_client_manifest",
        "format_version": 1,
        "language": manifest.language,
        "model_version": manifest.model_version,
        "architecture": manifest.provenance.architecture,
        "licence": manifest.provenance.licence,
        "recipe": manifest.recipe,
        "compiled": all(entry.compiled for entry in manifest.graphs.values()),
        "minimum_ios": 18,
        "compute_units": "CPU_ONLY",
        "vocab_size": manifest.config.vocab_size,
        "context_length": manifest.config.context_length,
        "cache_shape": manifest.config.cache_shape(manifest.config.context_length),
        "tokenizer": manifest.tokenizer.removeprefix(f"{RESOURCES}/"),
        "tokenizer_sha256": release.tokenizer_sha256,
        "special_ids": release.tokenizer.special,
        "text_rules": manifest.text_rules,
        "graphs": graphs,
    }


def _fixtures(release: Release, texts: FixtureTexts) -> dict[str, Any]:
    tokenizer, scorer = release.tokenizer, release.scorer()
    encoded = [(text, tokenizer.encode(text)) for text in texts.tokenization]
    scoring = []
    for pool in texts.scoring:
        scores = scorer.score(pool.context, pool.candidates)
        scoring.append(
            {
                "context": pool.context,
                "candidates": pool.candidates,
                "common_prefix_tokens_including_bos": scores.common_prefix_tokens_including_bos,
                "token_ids": [candidate.token_ids for candidate in scores.candidates],
                "sums": scores.sums,
            }
        )
    greedy = release.generator().generate_many(texts.prompts[:_MAX_PROMPTS], _GREEDY) if release.can_generate else []
    return {
        "format": "vpack_client_fixtures",
        "format_version": 1,
        "model_version": release.manifest.model_version,
        "runtime": release.runtime,
        "tokenization": [{"text": text, "ids": ids, "decoded": tokenizer.decode(ids)} for text, ids in encoded],
        "scoring": scoring,
        "greedy": [{"prompt": item.prompt, "new_token_ids": item.new_token_ids, "text": item.text} for item in greedy],
    }
