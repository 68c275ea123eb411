"""Parts from which a plugin puts together its app's manifests and fixtures. Each is a JSON value."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vpack.contracts.bundle import Bundle
from vpack.contracts.text import FixtureTexts, Pool
from vpack.files.hashes import sha256_json
from vpack.graphs.signatures import graph_signature
from vpack.inference.beam import Phrase
from vpack.inference.scorer import Scorer, Scores
from vpack.inference.tokens import Ids
from vpack.parallel import map_threads
from vpack.release.folder import Release
from vpack.sources.family import saved_config

MINIMUM_IOS, COMPUTE_UNITS = 18, "CPU_ONLY"
_PROMPTS_AT_ONCE = 2


def fitting_texts(texts: FixtureTexts, bundle: Bundle) -> FixtureTexts:
    """Without the pools and prompts that are too long for this model, unless that would leave none."""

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
        """A row for each candidate, with which an app can test the model without its tokenizer."""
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
class DocumentParts:
    release: Release

    def header(self) -> dict[str, Any]:
        """What an app checks before it loads anything."""
        manifest = self.release.manifest
        compiled = all(entry.compiled for entry in manifest.graphs.values())
        return {
            "architecture": manifest.provenance.architecture,
            "model_version": manifest.model_version,
            "compiled": compiled,
            **({} if compiled else {"compile_note": "Not compiled yet: run `vpack compile` on a Mac."}),
            "minimum_ios": MINIMUM_IOS,
            "compute_units": COMPUTE_UNITS,
            "vocab_size": manifest.config.vocab_size,
            "context_length": manifest.config.context_length,
            "special_ids": self.release.tokenizer.special,
            "tokenizer": manifest.tokenizer.partition("/")[2],
            "tokenizer_sha256": self.release.tokenizer_sha256,
            "bundle_manifest_sha256": manifest.provenance.sha256,
            "checkpoint_sha256": manifest.provenance.details.get("checkpoint_sha256", manifest.provenance.sha256),
        }

    def compression(self) -> dict[str, Any]:
        manifest = self.release.manifest
        counts = Counter(tensor.format for tensor in manifest.tensors)
        plain_int8 = {name.partition("-")[0] for name in counts} - {"fp32"} == {"int8"}
        measured = any(gate.name == "quality" for gate in manifest.gates)
        review = "The release's report has the quality gate's figures." if measured else "Nothing was compressed."
        return {
            "kind": f"{'linear8' if plain_int8 else manifest.recipe}_fp32_compute",
            "quantization": {"recipe": manifest.recipe, "tensors": dict(sorted(counts.items()))},
            "strict_fp32_logits_alignment_passed": manifest.strict_fp32_alignment_passed,
            "quality_review": f"{review} No person's review is recorded.",
        }

    def package(self, graph: str) -> dict[str, Any]:
        """A graph's file and hashes. The compiled hashes are null until there is something to hash."""
        return {
            "resource": self.release.resource_name(graph),
            "source_manifest_sha256": self.release.package_sha256(graph),
            "compiled_files_sha256": self.release.compiled_files_sha256(graph),
        }

    def graphs(self) -> dict[str, Any]:
        """Which file holds each graph, and which function in it has each role."""
        entries = self.release.manifest.graphs
        return {graph: self.package(graph) | {"functions": dict(entry.functions)} for graph, entry in entries.items()}

    def interface(self, graph: str, role: str = "main") -> dict[str, str]:
        """A line on each tensor. Unlike the package's own description, it names the axes that must be equal."""
        manifest = self.release.manifest
        lines, renamed = graph_signature(manifest.config, graph, role).describe(), manifest.graphs[graph].renamed_inputs
        return {renamed.get(name, name): line for name, line in lines.items()}

    def cache(self) -> dict[str, Any]:
        config = self.release.manifest.config
        return {"cache_shape": config.cache_shape(config.context_length), "cache_dtype": "float32"}

    def gates_sha256(self) -> str:
        """The hash of manifest.json's `gates`, which names each gate that passed and the packages that it ran."""
        return sha256_json(self.release.manifest.gates)

    def metadata(self, graph: str) -> dict[str, Any]:
        """For fixtures: the model, package and runtime that their numbers come from."""
        manifest, header = self.release.manifest, self.header()
        copied = ("architecture", "model_version", "checkpoint_sha256", "tokenizer_sha256", "bundle_manifest_sha256")
        return {
            **{key: header[key] for key in copied},
            **{
                key: manifest.provenance.details.get(key) for key in ("checkpoint_step", "deployment_checkpoint_sha256")
            },
            "model": saved_config(manifest.config),
            "precision": manifest.recipe,
            "device": "cpu",
            "compute_units": COMPUTE_UNITS,
            "environment": {"runtime": self.release.runtime, "graph": graph},
            "coreml_manifest_sha256": self.release.package_sha256(graph),
        }

    def tokenization(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        tokenizer = self.release.tokenizer
        return [
            {"text": text, "ids": (ids := tokenizer.encode(text)), "decoded": tokenizer.decode(ids)} for text in texts
        ]

    def score(self, graph: str | None, pools: Sequence[Pool]) -> list[ScoredPool]:
        """Each pool scored from nothing, so that no row depends on the one before."""

        def score(scorer: Scorer, pool: Pool) -> ScoredPool:
            tokens = scorer.encoder.pool(pool.context, pool.candidates)
            return ScoredPool(
                pool.context, tokens.context[: tokens.shared], scorer.score(pool.context, pool.candidates)
            )

        return map_threads(lambda job: score(*job), [(self.release.scorer(graph), pool) for pool in pools])

    def phrases(self, graph: str, prompts: Sequence[str]) -> list[list[Phrase]]:
        """Each prompt's phrases. The groups are fixed, so the numbers do not depend on the number of cores."""
        groups = (prompts[start : start + _PROMPTS_AT_ONCE] for start in range(0, len(prompts), _PROMPTS_AT_ONCE))
        jobs = [partial(self.release.generator(graph).phrases_many, group) for group in groups]
        return [phrases for group in map_threads(lambda job: job(), jobs) for phrases in group]
