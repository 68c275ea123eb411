"""The Chinese V1 line: VimeML's checkpoints and inference bundles, and Vime's ZhV1 manifest and fixtures."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

import vpack
from vpack.contrib.vime import ModelLine, device_fixtures, kv_batch, zh13
from vpack_zh_v1.v1_batch_fixtures import batch_fixtures

_SHARED = zh13.family("zh", "zh-v1", "", None)
# The rules of VimeML's own scorer for this line, which is laxer than the client.
RULES = replace(_SHARED.rules, context_must_round_trip=False, sum_dtype="float32")
FAMILY = replace(_SHARED, rules=RULES, starter=Path(__file__).with_name("starter"))
BATCH_MANIFEST = "VimeLMManifestZhKVBatchV4-fp32kv.json"


def _documents(parts: vpack.DocumentParts, texts: vpack.FixtureTexts) -> list[vpack.Document]:
    release, manifest = parts.release, parts.release.manifest
    has_v1 = "stateless" in manifest.graphs
    graph = "stateless" if has_v1 else "batch"
    pools = parts.score(graph, texts.scoring)
    steps = list(_chunk_steps(release.engine("kv"), pools)) if has_v1 and "kv" in manifest.graphs else []
    documents = list(_fixtures(parts, graph, texts, pools, steps))
    header = parts.header() | {"release_name": _release_name(release), "reserved_ids": zh13.PIECES.reserved_ids}
    if has_v1:
        documents.append(vpack.Document.json(f"Resources/{manifest.client_manifest}", _manifest(parts, header, steps)))
    if "batch" in manifest.graphs:
        name = BATCH_MANIFEST if has_v1 else manifest.client_manifest
        documents += [vpack.Document.json(f"Resources/{name}", kv_batch.manifest(parts, header))]
        documents += [*batch_fixtures(parts, texts), *kv_batch.fixtures(parts, texts)]
    return documents


def _release_name(release: vpack.Release) -> str:
    provenance = release.manifest.provenance
    return str(provenance.details.get("release_name", provenance.version))


def _manifest(parts: vpack.DocumentParts, header: dict[str, Any], steps: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Merge two layouts: the packager's, which VimeML's installer reads, and the installer's, which the app reads."""
    release, has_kv = parts.release, "kv" in parts.release.manifest.graphs
    packaged = {
        "format": "vime_ios_lm_zh_v1",
        **header,
        **parts.compression(),
        "n_layers": release.manifest.config.n_layers,
        "models": {graph: parts.package(graph) for graph in ("stateless", "kv") if graph in release.manifest.graphs},
        "stateless_interface": parts.interface("stateless"),
        "scoring": "Add up the log-probabilities of a candidate's tokens after those that the whole pool shares.",
        **(_packaged_kv(parts, steps) if has_kv else {}),
    }
    stateless = parts.package("stateless")
    installed = {
        "compiled_files_sha256": stateless["compiled_files_sha256"],
        "source_manifest_sha256": stateless["source_manifest_sha256"],
        "vimeml_resource_manifest_sha256": hashlib.sha256(vpack.Document.json("", packaged).content).hexdigest(),
        "interface": packaged["stateless_interface"],
        "policy": "Run on the CPU only. Never cut text to fit: keep the pool's own order instead.",
    }
    if has_kv:
        resource = {"resource": PurePosixPath(release.resource_name("kv")).stem}
        installed["kv"] = parts.package("kv") | resource | parts.cache() | {"alignment_tolerance": kv_batch.TOLERANCE}
    return packaged | installed | {"graphs": parts.graphs()}


def _packaged_kv(parts: vpack.DocumentParts, steps: Sequence[dict[str, Any]]) -> dict[str, Any]:
    delta = max((abs(step["suffix_sum"] - step["stateless_sum"]) for step in steps), default=None)
    if delta is not None and delta > 1e-4:
        raise vpack.CheckError(
            f"a fixture's score on the kv graph is {delta:.2g} from that on the stateless one, and Vime's manifest "
            "promises 1e-4; build with --graphs stateless or batch instead"
        )
    return {
        "kv_graph": "chunk",
        "kv_interface": parts.interface("kv"),
        **parts.cache(),
        "kv_vs_stateless_alignment_sha256": parts.gates_sha256(),
        "kv_chunk_fixture_max_suffix_sum_delta": delta,
        "kv_chunk_fixture_within_1e-4": None if delta is None else True,
    }


def _fixtures(
    parts: vpack.DocumentParts,
    graph: str,
    texts: vpack.FixtureTexts,
    pools: Sequence[vpack.ScoredPool],
    steps: Sequence[dict[str, Any]],
) -> Iterator[vpack.Document]:
    manifest, model = parts.release.manifest, parts.metadata(graph) | {"release_name": _release_name(parts.release)}
    scoring = [
        {
            **pool.row(),
            "common_prefix_tokens_including_bos": len(pool.prefix_ids),
            "scored_tokens": [candidate.scored_tokens for candidate in pool.scores.candidates],
        }
        for pool in pools
    ]
    client = {
        "format": "vime_client_fixtures_zh_v1",
        "model": model,
        "tokenization": parts.tokenization(texts.tokenization),
        "scoring": scoring,
        "kv_chunk_steps": steps,
    }
    yield vpack.Document.json(manifest.client_fixtures, client)
    yield device_fixtures(parts.release, model, pools)


def _chunk_steps(engine: vpack.Engine, pools: Sequence[vpack.ScoredPool]) -> Iterator[dict[str, Any]]:
    """Decode each candidate as the client does: one call for the shared prefix, then one call for each token."""
    starts = engine.advance([vpack.Branch(vpack.Snapshot(), pool.prefix_ids) for pool in pools])
    for pool, start in zip(pools, starts, strict=True):
        states, tails = {tuple[int, ...](): start}, [each.token_ids for each in pool.scores.candidates]
        for depth in range(1, max(map(len, tails))):  # the calls of one depth go together, to read the weights once
            read = sorted({tail[:depth] for tail in tails if len(tail) > depth})
            branches = [vpack.Branch(states[ids[:-1]].snapshot, ids[-1:]) for ids in read]
            states.update(zip(read, engine.advance(branches), strict=True))
        for candidate in pool.scores.candidates:
            targets = candidate.token_ids
            values = np.array(
                [vpack.log_softmax(states[targets[:at]].logits)[token] for at, token in enumerate(targets)]
            )
            yield {
                "context": pool.context,
                "text": candidate.text,
                "prefix_ids": pool.prefix_ids,
                "prefix_chunk_calls": 1,
                "decode_ids": targets[:-1],
                "targets": targets,
                "target_log_probabilities": values.tolist(),
                "suffix_sum": float(values.sum(dtype=RULES.sum_dtype)),
                "stateless_sum": candidate.log_probability_sum,
            }


LINE = ModelLine(
    family=FAMILY,
    released=zh13.RELEASED,
    packages={
        "stateless": "TinyChineseV1",
        "kv": "TinyChineseV1KVChunk",
        "rank": "TinyChineseV1Rank",
        "batch": "TinyChineseKVBatchV4FP32KV",
        "merged": "TinyChineseV1Merged",
    },
    tokenizer="VimeChineseTokenizerV1.model",
    manifests={"stateless": "VimeLMManifestZhV1.json", "batch": BATCH_MANIFEST},
    fixtures="VimeLMFixturesZhV1.json",
    replaced_by="zh-v2",
    documents=_documents,
)
