"""The generic resource names and client documents, and the JSON parts from which a plugin makes its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vpack.graphs import GRAPHS
from vpack.inference.generator import Sampling
from vpack.inference.scorer import Scorer
from vpack.inference.scores import Scores
from vpack.io.text import to_plain
from vpack.model.tokens import Ids
from vpack.parallel import map_threads
from vpack.release.folder import Release
from vpack.release.manifest import backend_of
from vpack.types import RESOURCES, Bundle, Document, FixtureTexts, Pool, Recipe, ResourceNames, stored_form

_GREEDY = Sampling(temperature=0, max_new_tokens=12)
_MAX_PROMPTS = 8


def fitting_texts(texts: FixtureTexts, bundle: Bundle) -> FixtureTexts:
    """Drop the pools and prompts that are too long for this model, unless that would leave none."""

    def fits(text: str) -> bool:
        return len(bundle.tokenizer.encode(text)) < bundle.config.context_length

    pools = tuple(pool for pool in texts.scoring if all(fits(pool.context + end) for end in ("", *pool.candidates)))
    return replace(texts, scoring=pools or texts.scoring, prompts=tuple(filter(fits, texts.prompts)) or texts.prompts)


@dataclass(frozen=True)
class ScoredPool:
    context: str
    prefix_ids: Ids
    """The tokens that the whole pool shares, from BOS on. Each candidate's `token_ids` follow them."""
    scores: Scores

    def row(self) -> dict[str, Any]:
        texts = [candidate.text for candidate in self.scores.candidates]
        return {"context": self.context, "candidates": texts, "sums": self.scores.sums}

    def token_rows(self) -> list[dict[str, Any]]:
        """Return a row for each candidate, with which an app can test the model without its tokenizer."""
        return [
            {
                "context": self.context,
                "text": candidate.text,
                "input_ids": self.prefix_ids + candidate.token_ids[:-1],
                "targets": self.prefix_ids[1:] + candidate.token_ids,
                "score_start": len(self.prefix_ids) - 1,
                "log_probability_sum": candidate.log_probability_sum,
            }
            for candidate in self.scores.candidates
        ]


@dataclass(frozen=True)
class ClientParts:
    """What any app needs to know of a release. `vpack.DocumentParts` adds the parts that have Vime's key names."""

    release: Release

    def header(self) -> dict[str, Any]:
        """Return what an app checks before it loads anything."""
        manifest, backend = self.release.manifest, backend_of(self.release.manifest)
        compiled = all(entry.compiled for entry in manifest.graphs.values())
        return {
            "architecture": manifest.provenance.architecture,
            "model_version": manifest.model_version,
            "compiled": compiled,
            **(
                {}
                if compiled or not backend.compiler
                else {"compile_note": "Not compiled yet: run `vpack compile` on a Mac."}
            ),
            "minimum_ios": backend.target.minimum_ios,
            "compute_units": backend.target.compute_units,
            "vocab_size": manifest.config.vocab_size,
            "context_length": manifest.config.context_length,
            "special_ids": self.release.tokenizer.special,
            "tokenizer": manifest.tokenizer.partition("/")[2],
            "tokenizer_sha256": self.release.tokenizer_sha256,
            "bundle_manifest_sha256": manifest.provenance.sha256,
            "checkpoint_sha256": manifest.provenance.details.get("checkpoint_sha256", manifest.provenance.sha256),
        }

    def package(self, graph: str) -> dict[str, Any]:
        """Return a graph's file name and hashes. The compiled hashes are null until it is compiled."""
        return {
            "resource": self.release.resource_name(graph),
            "source_manifest_sha256": self.release.package_sha256(graph),
            "compiled_files_sha256": self.release.compiled_files_sha256(graph),
        }

    def graphs(self) -> dict[str, Any]:
        entries = self.release.manifest.graphs
        return {graph: self.package(graph) | {"functions": dict(entry.functions)} for graph, entry in entries.items()}

    def interface(self, graph: str, role: str = "main") -> dict[str, str]:
        """Describe each tensor in a line. Unlike the package's own description, it names the axes that must match."""
        runner = self.release.runner(graph)
        return {runner.renamed_inputs.get(name, name): line for name, line in runner.promised(role).describe().items()}

    def cache(self) -> dict[str, Any]:
        if not (config := self.release.manifest.config).is_decoder:
            return {}
        return {"cache_shape": config.cache_shape(config.context_length), "cache_dtype": "float32"}

    def tokenization(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        tokenizer = self.release.tokenizer
        return [
            {"text": text, "ids": (ids := tokenizer.encode(text)), "decoded": tokenizer.decode(ids)} for text in texts
        ]

    def score(self, graph: str | None, pools: Sequence[Pool]) -> list[ScoredPool]:
        """Score each pool with an empty KV cache, so that no row depends on the one before."""

        def score(scorer: Scorer, pool: Pool) -> ScoredPool:
            tokens = scorer.encoder.pool(pool.context, pool.candidates)
            scores = scorer.score(pool.context, pool.candidates, keep_end=False)
            return ScoredPool(pool.context, tokens.context[: tokens.shared], scores)

        return map_threads(lambda job: score(*job), [(self.release.scorer(graph), pool) for pool in pools])


def standard_names(stem: str, bundle: Bundle, recipe: Recipe) -> ResourceNames:
    """Return names that start with `stem` and follow the recipe, such as `KoreanKVINT8`."""
    return ResourceNames(
        packages={graph: f"{stem}{spec.resource_word}{recipe.label}" for graph, spec in GRAPHS.items()},
        merged=f"{stem}Merged{recipe.label}",
        tokenizer=f"{stem}Tokenizer" + (".model" if len(bundle.tokenizer.files) == 1 else ""),
        manifest=f"{stem}Manifest.json",
        fixtures=f"{stem}Fixtures.json",
    )


def generic_documents(release: Release, texts: FixtureTexts) -> list[Document]:
    """Return the generic client manifest and fixtures, as the default `client_documents` does."""
    parts = ClientParts(release)
    return [
        Document.json(f"{RESOURCES}/{release.manifest.client_manifest}", _client_manifest(parts)),
        Document.json(release.manifest.client_fixtures, _fixtures(parts, texts)),
    ]


def _client_manifest(parts: ClientParts) -> dict[str, Any]:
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
        "text_rules": stored_form(manifest.text_rules) | {"words": to_plain(manifest.text_rules.words)},
        "graphs": graphs,
    }


def _fixtures(parts: ClientParts, texts: FixtureTexts) -> dict[str, Any]:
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
    readings = [
        {"context": pool.context, "reading": pool.reading, "candidates": _by_reading(release, pool)}
        for pool in texts.scoring
        if pool.reading and release.manifest.text_rules.reading_prompt
    ]
    return {
        "format": "vpack_client_fixtures",
        "format_version": 1,
        "model_version": release.manifest.model_version,
        "runtime": release.runtime,
        "tokenization": parts.tokenization(texts.tokenization),
        "scoring": scoring,
        "greedy": [{"prompt": item.prompt, "new_token_ids": item.new_token_ids, "text": item.text} for item in greedy],
        **({"readings": readings} if readings else {}),
    }


def _by_reading(release: Release, pool: Pool) -> list[dict[str, Any]]:
    scores = release.scorer().score(pool.context, pool.candidates, reading=pool.reading, keep_end=False)
    keys = ("text", "gen_score", "lm_score", "final_score", "prompt_ids", "output_ids", "problem")
    return [{key: getattr(each, key) for key in keys} for each in scores.candidates]
