"""kvbatch-v4, the form in which Vime loads the batch graph: its manifest and its three fixture files.

The client does not read what differs from VimeML's files: the package's default function is `scored`, it has
metadata, and the manifest has no `search_check`.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from vpack.contrib.vime.documents import DocumentParts
from vpack.errors import CheckError, UnscorableError
from vpack.graphs.batch.engine import BatchEngine
from vpack.graphs.engine import EMPTY, Branch
from vpack.graphs.spec import MAX_ROWS
from vpack.inference.encoder import TextEncoder
from vpack.model.tokens import Ids, common_length, log_softmax
from vpack.release.folder import Release
from vpack.types import RESOURCES, Array, Axis, Document, FixtureTexts, Pool

__all__ = ["SCORE_FIXTURE", "TOLERANCE", "documents", "fixtures", "json_lines", "manifest"]

_STEM = "KVBatchV4Fixture-fp32kv"
SCORE_FIXTURE = f"{_STEM}-score.jsonl"
TOLERANCE = {"atol": 3e-4, "rtol": 3e-4}
"""The client expects a graph with a KV cache to agree with the stateless one within this."""
_SUM_TOLERANCE = 1e-3
_VARIANT = {"name": "fp32kv", "kv": "fp32", "compute": "fp32", "tolerance": 3e-4, "sum_tolerance": _SUM_TOLERANCE}
_SCORE_ROWS, _PREFIX_ROWS, _ALLOWED, _TOP, _DECIMALS = 8, 4, 20, 5, 5
_ROW_TOKENS = 256
"""The most that the client puts in one call of `score`: its rows times the longest one."""


def documents(parts: DocumentParts, texts: FixtureTexts) -> list[Document]:
    """Write all the documents of a line that Vime loads only in this form."""
    names = parts.release.manifest
    client = Document.json(f"{RESOURCES}/{names.client_manifest}", manifest(parts, parts.header()))
    return [client, *fixtures(parts, texts, names.client_fixtures)]


def manifest(parts: DocumentParts, header: Mapping[str, Any]) -> dict[str, Any]:
    release = parts.release
    functions = {
        name: {
            "role": role,
            "interface": parts.interface("batch", role),
            "batch_range": _batch_range(release, role),
            "vocab_chunks": 1,
        }
        for role, name in release.manifest.graphs["batch"].functions.items()
    }
    return {
        "format": f"vime_ios_lm_{release.manifest.provenance.language or release.manifest.language}_kv_batch_v4",
        **header,
        "kv_batch_v4": {
            **parts.package("batch"),
            "variant": _VARIANT,
            **parts.compression(),
            "kind": f"{release.manifest.recipe}_fp32_compute",
            "compute_units": header["compute_units"],
            "batch_range": _batch_range(release, "scored"),
            "functions": functions,
            "alignment_tolerance": TOLERANCE | {"per_sum": _SUM_TOLERANCE},
            "loading": "Load one MLModel for each function, with MLModelConfiguration.functionName.",
            "alignment_reference": "The plain forward pass on the package's own weights, and the stateless graph.",
            "alignment_sha256": parts.gates_sha256(),
            "policy": "Slots past a length are masked, but must be finite. An empty cache is one zero slot.",
        },
        "graphs": parts.graphs(),
    }


def _batch_range(release: Release, role: str) -> tuple[int, int]:
    inputs = release.runner("batch").signature(role).inputs
    rows = next(tensor.shape[0] for tensor in inputs if tensor.name == "input_ids")
    return (rows.low, rows.high or rows.low) if isinstance(rows, Axis) else (rows, rows)


def fixtures(parts: DocumentParts, texts: FixtureTexts, score_name: str = SCORE_FIXTURE) -> list[Document]:
    """Write the fixtures of `score` and `prefix`, and their description. Every number is the saved package's."""
    release = parts.release
    whole = "stateless" if "stateless" in release.manifest.graphs else "batch"
    pools = list(islice(_client_pools(release.encoder, texts), _SCORE_ROWS))
    scores = [_score_row(release, whole, pool) for pool in pools]
    steps = [_prefix_row(release, whole, pool) for pool in pools[:_PREFIX_ROWS]]
    if (gap := max((gap for _, gap in scores), default=0.0)) > _SUM_TOLERANCE:
        raise CheckError(
            f"a fixture's score is {gap:.2g} from the one without a cache, and Vime's manifest promises "
            f"{_SUM_TOLERANCE:g}; build another graph than batch"
        )
    meta = {
        "format": "vime_zh_kv_batch_v4_fixture_v1",  # for either language
        "package_manifest_sha256": release.package_sha256("batch"),
        "tokenizer_sha256": release.tokenizer_sha256,
        "variant": _VARIANT,
        "functions": list(release.manifest.graphs["batch"].functions.values()),
        "tolerance": TOLERANCE | {"per_sum": _SUM_TOLERANCE},
        "max_abs_score_sum": gap,
        "max_abs_step": max((gap for _, gap in steps), default=0.0),
        "runtime": release.runtime,
        "stateless": f"The {whole} graph, reading each whole sequence in one call with no cache.",
    }
    return [
        json_lines(score_name, (row for row, _ in scores)),
        json_lines(f"{_STEM}-prefix.jsonl", (row for row, _ in steps)),
        Document.json(f"{_STEM}-meta.json", meta),
    ]


def json_lines(path: str, rows: Iterable[Mapping[str, Any]]) -> Document:
    return Document(path, "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows).encode())


class _ClientPool(NamedTuple):
    context: str
    prefix: Ids
    tails: dict[str, Ids]
    """For each candidate, its tokens after the prefix."""


def _client_pools(encoder: TextEncoder, texts: FixtureTexts) -> Iterator[_ClientPool]:
    """Yield pools for the client's test: those with several candidates first, in reverse, as unusual ones come last.

    The client keeps its last prefix. No cached part here starts another, so in any order each costs one `prefix` call.
    """
    # The client wants an exact number of rows, and a tokenizer may spoil many pools. Passages make up the rest.
    spare = (
        Pool(text[:12], tuple(dict.fromkeys(text[12:end] for end in (14, 16, 20))))
        for text in texts.quality
        if text[12:]
    )
    narrowed = filter(None, (_with_one_prefix(encoder, pool) for pool in (*reversed(texts.scoring), *spare)))
    earlier: list[Ids] = []
    for pool in sorted(narrowed, key=lambda pool: len(pool.tails) == 1):
        cached = pool.prefix[:-1]
        if len(cached) > 1 and all(common_length(cached, ids) < min(len(cached), len(ids)) for ids in earlier):
            earlier.append(cached)
            yield pool


def _with_one_prefix(encoder: TextEncoder, pool: Pool) -> _ClientPool | None:
    """Keep the largest group of candidates with one prefix, since the client finds each candidate's prefix alone."""
    groups: dict[Ids, dict[str, Ids]] = defaultdict(dict)
    for text in pool.candidates:
        with suppress(UnscorableError):
            alone = encoder.pool(pool.context, [text])
            if len(alone.sequences[text]) <= encoder.context_length:  # the client's limit counts BOS
                groups[alone.context[: alone.shared]][text] = alone.tails[0]
    best = max(groups, key=lambda prefix: (len(groups[prefix]), len(prefix)), default=None)
    return None if best is None else _ClientPool(pool.context, best, groups[best])


def _score_calls(tails: Iterable[Ids]) -> int:
    """Count the client's calls of `score`. It takes the longest rows first."""
    lengths, calls = sorted(map(len, tails), reverse=True), 0
    while lengths:
        del lengths[: max(1, min(MAX_ROWS, _ROW_TOKENS // lengths[0]))]
        calls += 1
    return calls


def _score_row(release: Release, whole: str, pool: _ClientPool) -> tuple[dict[str, Any], float]:
    tails, start = list(pool.tails.values()), len(pool.prefix) - 1
    cached = release.engine("batch").score(EMPTY, pool.prefix, tails).tails
    uncached = release.engine(whole).score(EMPTY, pool.prefix[:1], [pool.prefix[1:] + tail for tail in tails]).tails
    package = np.array([values.sum(dtype=np.float64) for values in cached])
    stateless = np.array([values[start:].sum(dtype=np.float64) for values in uncached])
    row = {
        "context": pool.context,
        "candidates": list(pool.tails),
        "prefix_ids": pool.prefix,
        "continuation_ids": tails,
        "scores_package": package.round(_DECIMALS).tolist(),
        "scores_stateless": stateless.round(_DECIMALS).tolist(),
        "same_order": np.array_equal(np.argsort(-package, kind="stable"), np.argsort(-stateless, kind="stable")),
        "calls": 1 + _score_calls(tails),
    }
    return row, float(np.abs(package - stateless).max())


def _prefix_row(release: Release, whole: str, pool: _ClientPool) -> tuple[dict[str, Any], float]:
    """Record one step after a prefix that was read in one call, in two, and with no cache at all."""
    engine, ids = BatchEngine(release.runner("batch")), release.encoder.prompt(pool.context)
    at_once, in_two = engine.prefill(EMPTY, ids[:-1]), engine.prefill(engine.prefill(EMPTY, ids[:-2]), ids[-2:-1])
    package, two_calls = (engine.advance([Branch(snapshot, ids[-1:])])[0].logits for snapshot in (at_once, in_two))
    stateless = release.engine(whole).advance([Branch(EMPTY, ids)])[0].logits
    allowed = np.sort(np.argsort(-stateless, kind="stable")[:_ALLOWED]).astype(np.int32)
    output = engine.runner.run("scored", engine.step_inputs([Branch(at_once, ids[-1:])]) | {"allowed": allowed})
    scored, expected = output["allowed_logits"][0] - output["logsumexp"][0], log_softmax(stateless)[allowed]
    every = np.arange(len(stateless))
    row = {
        "context": pool.context,
        "ids": ids,
        "prefix_ids": ids[:-1],
        "step_token": ids[-1],
        "allowed": allowed.tolist(),
        "logits_top5_package": _top(package, every),
        "logits_top5_package_two_calls": _top(two_calls, every),
        "logits_top5_stateless": _top(stateless, every),
        "scored_top5_package": _top(scored, allowed),
        "scored_top5_stateless": _top(expected, allowed),
    }
    return row, float(np.abs(np.concatenate([package - stateless, two_calls - stateless, scored - expected])).max())


def _top(values: Array, ids: Array) -> list[tuple[int, float]]:
    return [(int(ids[at]), round(float(values[at]), _DECIMALS)) for at in np.argsort(-values, kind="stable")[:_TOP]]
