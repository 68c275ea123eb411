"""Five fixture files for zh-v1's batch graph, laid out as for kvbatch-v3. Apps' own tests may read them."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

import vpack
from vpack.contrib.vime.kv_batch import json_lines

FIXTURES = "KVBatchV4Fixture"
STEP_ROWS, SCORE_ROWS = 16, 8
_PROMPT_TOKENS, _MAX_OWN_TOKENS, _ALLOWED_TOKENS = 12, 6, 256


def batch_fixtures(parts: vpack.DocumentParts, texts: vpack.FixtureTexts) -> list[vpack.Document]:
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
    return [*_step_files(parts.release, texts), json_lines(f"{FIXTURES}-score.jsonl", rows)]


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

    yield json_lines(f"{FIXTURES}-step.jsonl", ({"own_ids": ids[:-1], "token": ids[-1]} for ids in rows))
    yield vpack.Document(f"{FIXTURES}-step-prompt.i32", np.array(prompt, "<i4").tobytes())
    yield vpack.Document(f"{FIXTURES}-step-allowed.i32", allowed.tobytes())
    yield vpack.Document(f"{FIXTURES}-step-scored.f32", scored.astype("<f4").tobytes())
