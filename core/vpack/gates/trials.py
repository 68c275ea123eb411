"""Each graph used as an app uses it: calls that feed on each other's results. coverage.py has the single calls."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from vpack.contracts.arrays import Array
from vpack.gates.cases import (
    FORK,
    SHORT,
    Cases,
    Finding,
    Observed,
    Same,
    Trial,
    case_trials,
    next_tokens,
    observed_scores,
    with_stale_slots,
)
from vpack.inference.engines import BatchEngine, Branch, RankEngine
from vpack.inference.runner import GraphRunner
from vpack.inference.snapshot import EMPTY, prefix_inputs
from vpack.inference.tokens import Ids
from vpack.inference.trie import pack_trie

Caches = tuple[Array, Array]
_PREFIX_CACHES = ("prefix_key", "prefix_value")
_TOKENS_FOR_A_CALL = 16  # reading the weights takes about as long as this many tokens do


class _Trials:
    def __init__(self, runner: GraphRunner, cases: Cases) -> None:
        self.runner, self.config, self.cases, self.long = runner, runner.config, cases, cases.long

    def __iter__(self) -> Iterator[Trial]:
        raise NotImplementedError


class StatelessTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        return case_trials(self.cases, lambda ids: self.runner.run("main", {"input_ids": [ids]})["logits"][0], False)


class KeyValueTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        for name, ids in self.cases.stepped.items():
            yield Trial(name, partial(self._token_by_token, name, ids), _TOKENS_FOR_A_CALL * len(ids))
        yield Trial("chunks of 1, 3 and the rest", self._chunks)
        yield from case_trials(self.cases, lambda ids: self._read(ids)[0], False)
        yield Trial("branches A, B, A", self._branches)

    def _read(self, ids: Ids, position: int = 0, caches: Caches | None = None) -> tuple[Array, Caches]:
        keys, values = caches or np.zeros((2, *self.config.cache_shape(len(self.long))), np.float32)
        call = {"input_ids": [ids], "key_cache": keys, "value_cache": values, "position": [position]}
        output = self.runner.run("main", call)
        return output["logits"][0], (output["new_key_cache"], output["new_value_cache"])

    def _token_by_token(self, name: str, ids: Ids) -> Iterator[Finding]:
        caches, rows = None, []
        for position, token in enumerate(ids):
            logits, caches = self._read((token,), position, caches)
            rows.append(logits)
        yield Observed(name, ids, 0, len(ids), np.concatenate(rows))

    def _chunks(self) -> Iterator[Finding]:
        caches, last = None, len(self.long) - 1
        for start, end in ((0, 1), (1, 4), (4, last)):
            logits, caches = self._read(self.long[start:end], start, caches)
            yield Observed("chunks of 1, 3 and the rest", self.long, start, end - start, logits)
        logits, caches = self._read(self.long[last:], last, caches)
        yield Observed("the last slot", self.long, last, 1, logits)
        branch = self.cases.branch(1)  # every later slot now holds a stale token
        for start, end in ((FORK, FORK + 2), (FORK + 2, SHORT)):
            logits, caches = self._read(branch[start:end], start, caches)
            yield Observed("a rewind", branch, start, end - start, logits)

    def _branches(self) -> Iterator[Finding]:
        _, (keys, values) = self._read(self.long[:FORK])
        first, results = self.long[:SHORT], []
        for ids in (first, self.cases.branch(1), first):
            results.append(self._read(ids[FORK:], FORK, (keys, values))[0])
            yield Observed("branches A, B, A", ids, FORK, SHORT - FORK, results[-1])
        yield Same("the same call again", results[0], results[2])


class RankTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        yield from case_trials(self.cases, self._chain, True)
        yield from (Trial("random tries", partial(self._random, seed)) for seed in range(3))

    def _chain(self, ids: Ids) -> Array:
        return RankEngine(self.runner).score(EMPTY, ids[:1], [next_tokens(ids)]).tails[0]

    def _random(self, seed: int) -> Iterator[Finding]:
        """Few distinct tokens, so that candidates share beginnings and some are prefixes of others."""
        random = np.random.default_rng(seed)
        alphabet = self.cases.draw(random, 3)
        tails = {tuple(alphabet[at] for at in random.integers(3, size=random.integers(1, 6))) for _ in range(7)}
        cached = (0, 2, FORK - 1)[seed]
        snapshot = RankEngine(self.runner).prefill(EMPTY, self.long[:cached])
        trie, prefix = pack_trie(cached, self.long[cached:FORK], sorted(tails)), prefix_inputs(self.config, snapshot)
        stale = {name: with_stale_slots(prefix[name], cached, cached + 1 + seed) for name in _PREFIX_CACHES}
        scores = self.runner.run("main", trie.inputs() | prefix | stale)["target_logprobs"]
        for tail, path in zip(sorted(tails), trie.paths, strict=True):
            yield observed_scores("random tries", self.long[:FORK] + tail[:-1], FORK - 1, tail, scores[path])


class BatchTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        yield from case_trials(self.cases, self._chain, True)
        yield Trial("rows regrouped", self._regrouped)

    def _chain(self, ids: Ids) -> Array:
        return BatchEngine(self.runner).score(EMPTY, ids[:1], [next_tokens(ids)]).tails[0]

    def _regrouped(self) -> Iterator[Finding]:
        """As in a beam search: between steps, rows are dropped, copied and put in another order."""
        engine, sequences = BatchEngine(self.runner), [self.cases.branch(number) for number in range(3)]
        rows = [(ids, engine.prefill(EMPTY, ids[: FORK + extra])) for extra, ids in enumerate(sequences)]
        for order in ((0, 1, 2), (2, 0, 2, 1), (3, 1), (1, 0, 0)):
            rows = [rows[at] for at in order]
            steps = engine.advance([Branch(snapshot, (ids[len(snapshot.ids)],)) for ids, snapshot in rows])
            rows = [(ids, step.snapshot) for (ids, _), step in zip(rows, steps, strict=True)]
            for (ids, snapshot), step in zip(rows, steps, strict=True):
                yield Observed("rows regrouped", ids, len(snapshot.ids) - 1, 1, step.logits[None])


TRIALS: dict[str, type[_Trials]] = {
    "stateless": StatelessTrials,
    "kv": KeyValueTrials,
    "rank": RankTrials,
    "batch": BatchTrials,
}
