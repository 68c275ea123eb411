from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vpack.graphs.checks.base import FORK, CallGroup, CheckTexts, GraphChecks, Observation, named_cases, observed_scores
from vpack.graphs.checks.calls import stale_cache
from vpack.graphs.engine import EMPTY, GraphRunner, prefix_inputs
from vpack.graphs.rank.engine import PackedTrie, RankEngine, fitting_count, pack_trie
from vpack.model.tokens import Ids
from vpack.types import Array, Pool

_PREFIX_CACHES = ("prefix_key", "prefix_value")


class RankChecks(GraphChecks):
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        yield from named_cases(texts, self.next_token_scores, scored=True)
        yield from (CallGroup("random tries", partial(self._random, texts, seed)) for seed in range(3))
        if self.runner.gives_logits:
            yield CallGroup("rows regrouped", partial(self.regrouped, texts))

    def _random(self, texts: CheckTexts, seed: int) -> Iterator[Observation]:
        """Score random tries over few distinct tokens, so that candidates share prefixes or contain each other."""
        random = np.random.default_rng(seed)
        alphabet = texts.draw(random, 3)
        tails = {tuple(alphabet[at] for at in random.integers(3, size=random.integers(1, 6))) for _ in range(7)}
        cached = (0, 2, FORK - 1)[seed]
        snapshot = RankEngine(self.runner).prefill(EMPTY, texts.long[:cached])
        trie = pack_trie(cached, texts.long[cached:FORK], sorted(tails))
        prefix = prefix_inputs(self.runner.config, snapshot)
        stale = {name: with_stale_slots(prefix[name], cached, cached + 1 + seed) for name in _PREFIX_CACHES}
        scores = self.runner.run("main", trie.inputs() | prefix | stale)["target_logprobs"]
        for tail, path in zip(sorted(tails), trie.paths, strict=True):
            yield observed_scores("random tries", texts.long[:FORK] + tail[:-1], FORK - 1, tail, scores[path])


def with_stale_slots(cache: Array, length: int, slots: int) -> Array:
    """Give a cache [L, 1, H, S, E] in `slots` slots, with huge values after the first `length`."""
    filled = stale_cache((*cache.shape[:3], slots, cache.shape[4]))
    filled[:, :, :, :length] = cache[:, :, :, :length]
    return filled


@dataclass(frozen=True)
class PackedRank:
    """One call of `rank`, to test an app's packer against. The prefix is the cache of `prefix_ids`."""

    context: str
    candidates: tuple[str, ...]
    prefix_ids: Ids
    input_ids: Ids
    positions: Ids
    subtree_end: Ids
    rows: Ids
    target_rows: Ids
    targets: Ids
    paths: tuple[Ids, ...]
    target_logprobs: tuple[float, ...] = ()

    @classmethod
    def record(
        cls, runner: GraphRunner, pool: Pool, shared: Ids, tails: Sequence[Ids], cached: int
    ) -> PackedRank | None:
        """Record the call for a pool, with `cached` shared tokens in the prefix. None if one call is too small."""
        if fitting_count(shared[cached:], sorted(tails)) < len(tails):
            return None
        trie = pack_trie(cached, shared[cached:], tails)
        lists: dict[str, Any] = {name: tuple(values) for name, values in vars(trie).items() if name != "paths"}
        call = cls(pool.context, pool.candidates, shared[:cached], paths=tuple(map(tuple, trie.paths)), **lists)
        return replace(call, target_logprobs=tuple(call.replay(runner).tolist()))

    def replay(self, runner: GraphRunner) -> Array:
        trie = PackedTrie(
            self.input_ids, self.positions, self.subtree_end, self.rows, self.target_rows, self.targets, []
        )
        prefix = prefix_inputs(runner.config, RankEngine(runner).prefill(EMPTY, self.prefix_ids))
        return runner.run("main", trie.inputs() | prefix)["target_logprobs"]
