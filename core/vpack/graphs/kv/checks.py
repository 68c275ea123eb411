"""The kv graph as an app calls it: token by token, in chunks, after a rewind, and in branches."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from vpack.graphs.checks.base import (
    FORK,
    SHORT,
    CallGroup,
    CheckTexts,
    GraphChecks,
    Observation,
    Observed,
    Same,
    named_cases,
)
from vpack.model.tokens import Ids
from vpack.types import Array

_KeysAndValues = tuple[Array, Array]
_TOKENS_FOR_A_CALL = 16  # a call's fixed cost, reading the weights, is about that of this many tokens


class KeyValueChecks(GraphChecks):
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        for name, ids in texts.stepped.items():
            yield CallGroup(name, partial(self._token_by_token, name, ids), _TOKENS_FOR_A_CALL * len(ids))
        yield CallGroup("chunks of 1, 3 and the rest", partial(self._chunks, texts))
        yield from named_cases(texts, lambda ids: self._read(ids)[0], scored=False)
        yield CallGroup("branches A, B, A", partial(self._branches, texts))

    def _read(self, ids: Ids, position: int = 0, caches: _KeysAndValues | None = None) -> tuple[Array, _KeysAndValues]:
        config = self.runner.config
        keys, values = caches or np.zeros((2, *config.cache_shape(config.context_length)), np.float32)
        call = {"input_ids": [ids], "key_cache": keys, "value_cache": values, "position": [position]}
        output = self.runner.run("main", call)
        return output["logits"][0], (output["new_key_cache"], output["new_value_cache"])

    def _token_by_token(self, name: str, ids: Ids) -> Iterator[Observation]:
        caches, rows = None, []
        for position, token in enumerate(ids):
            logits, caches = self._read((token,), position, caches)
            rows.append(logits)
        yield Observed(name, ids, 0, len(ids), np.concatenate(rows))

    def _chunks(self, texts: CheckTexts) -> Iterator[Observation]:
        caches, last = None, len(texts.long) - 1
        for start, end in ((0, 1), (1, 4), (4, last)):
            logits, caches = self._read(texts.long[start:end], start, caches)
            yield Observed("chunks of 1, 3 and the rest", texts.long, start, end - start, logits)
        logits, caches = self._read(texts.long[last:], last, caches)
        yield Observed("the last slot", texts.long, last, 1, logits)
        branch = texts.branch(1)  # every later slot has a stale token
        for start, end in ((FORK, FORK + 2), (FORK + 2, SHORT)):
            logits, caches = self._read(branch[start:end], start, caches)
            yield Observed("a rewind", branch, start, end - start, logits)

    def _branches(self, texts: CheckTexts) -> Iterator[Observation]:
        _, (keys, values) = self._read(texts.long[:FORK])
        first, results = texts.long[:SHORT], []
        for ids in (first, texts.branch(1), first):
            results.append(self._read(ids[FORK:], FORK, (keys, values))[0])
            yield Observed("branches A, B, A", ids, FORK, SHORT - FORK, results[-1])
        yield Same("the same call again", results[0], results[2])
