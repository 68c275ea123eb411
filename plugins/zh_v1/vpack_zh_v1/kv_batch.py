"""kvbatch-v4, the one form in which the latest Vime loads Chinese: its manifest and its five fixture files."""

import json
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

import numpy as np

import vpack

MANIFEST = "VimeLMManifestZhKVBatchV4-fp32kv.json"
FIXTURES = "KVBatchV4Fixture"
"""The stem of the five fixture files."""
# The client expects a graph with a KV cache to agree with the stateless one within this.
TOLERANCE = {"atol": 3e-4, "rtol": 3e-4}
STEP_ROWS, SCORE_ROWS = 16, 8
_PROMPT_TOKENS, _MAX_OWN_TOKENS, _ALLOWED_TOKENS = 12, 6, 256


def manifest(parts: vpack.DocumentParts, header: dict[str, Any]) -> dict[str, Any]:
    functions = {
        name: {
            "role": role,
            "interface": parts.interface("batch", role),
            "batch_range": _batch_range(parts.release.runner("batch").signature(role)),
            "vocab_chunks": 1,
        }
        for role, name in parts.release.manifest.graphs["batch"].functions.items()
    }
    return {
        "format": "vime_ios_lm_zh_kv_batch_v4",
        **header,
        "kv_batch_v4": {
            **parts.package("batch"),
            "variant": {"name": "fp32kv", "kv": "fp32", "compute": "fp32"},
            **parts.compression(),
            "kind": f"{parts.release.manifest.recipe}_fp32_compute",
            "compute_units": header["compute_units"],
            "batch_range": _batch_range(parts.release.runner("batch").signature("scored")),
            "functions": functions,
            "alignment_tolerance": TOLERANCE | {"per_sum": 1e-3},
            "loading": "Load one MLModel for each function, with MLModelConfiguration.functionName.",
            "alignment_reference": "The plain forward pass on the package's own weights, and the stateless graph.",
            "alignment_sha256": parts.gates_sha256(),
            "policy": "Slots past a length are masked, but must be finite. An empty cache is one zero slot.",
        },
        "graphs": parts.graphs(),
    }


def _batch_range(signature: vpack.Signature) -> tuple[int, int]:
    rows = next(tensor.shape[0] for tensor in signature.inputs if tensor.name == "input_ids")
    return (rows.low, rows.high or rows.low) if isinstance(rows, vpack.Axis) else (rows, rows)


def fixtures(parts: vpack.DocumentParts, texts: vpack.FixtureTexts) -> list[vpack.Document]:
    rows = (
        {
            "context": pool.context,
            "candidates": [candidate.text for candidate in pool.scores.candidates],
            "prefix_ids": pool.prefix_ids,
            "continuation_ids": [candidate.token_ids for candidate in pool.scores.candidates],
            "scores_package": pool.scores.sums,
            "calls": pool.scores.calls,
        }
        # From the end, where the unusual pools are.
        for pool in parts.score("batch", texts.scoring[-SCORE_ROWS:])
    )
    return [*_step_files(parts.release, texts), _json_lines("score", rows)]


def _step_files(release: vpack.Release, texts: vpack.FixtureTexts) -> Iterator[vpack.Document]:
    """Record one call of `scored`: sixteen rows that share a prompt, each with its own KV cache and length."""
    engine, length = vpack.BatchEngine(release.runner("batch")), release.manifest.config.context_length
    passages = [tuple(release.tokenizer.encode(text)) for text in texts.quality]
    prompt = (*release.encoder.start, *passages[0])[: min(_PROMPT_TOKENS, length // 2)]
    most = min(_MAX_OWN_TOKENS, length - len(prompt) - 1)
    rows = [ids[: 2 + index % most] for index, ids in enumerate(islice(cycle(passages), 1, STEP_ROWS + 1))]
    allowed = np.array(sorted(list(dict.fromkeys(token for ids in passages for token in ids))[:_ALLOWED_TOKENS]), "<i4")

    shared = engine.prefill(vpack.Snapshot(), prompt)
    branches = [vpack.Branch(engine.prefill(shared, ids[:-1]), ids[-1:]) for ids in rows]
    output = engine.runner.run("scored", engine.step_inputs(branches) | {"allowed": allowed})
    scored = output["allowed_logits"] - output["logsumexp"][:, None]

    yield _json_lines("step", ({"own_ids": ids[:-1], "token": ids[-1]} for ids in rows))
    yield vpack.Document(f"{FIXTURES}-step-prompt.i32", np.array(prompt, "<i4").tobytes())
    yield vpack.Document(f"{FIXTURES}-step-allowed.i32", allowed.tobytes())
    yield vpack.Document(f"{FIXTURES}-step-scored.f32", scored.astype("<f4").tobytes())


def _json_lines(name: str, rows: Iterable[dict[str, Any]]) -> vpack.Document:
    lines = (json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)
    return vpack.Document(f"{FIXTURES}-{name}.jsonl", "".join(lines).encode())
