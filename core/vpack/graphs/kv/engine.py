import math
from collections.abc import Iterator, Sequence

import numpy as np

from vpack.graphs.engine import VALUES_AT_ONCE, Advanced, Branch, Engine, Snapshot, TailScores, in_groups, padded_caches
from vpack.model.tokens import Ids, target_log_probabilities
from vpack.types import Array


class KeyValueEngine(Engine):
    """One call for the context, then one for each branch that has more than its first token to score."""

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        return [Advanced(logits[-1].copy(), snapshot) for logits, snapshot in self._read(branches)]

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        [(first, snapshot)] = self.advance([Branch(snapshot, shared)])
        later = self._read([Branch(snapshot, tail[:-1]) for tail in tails if len(tail) > 1])
        logits = (np.vstack([first, next(later)[0]]) if len(tail) > 1 else first[None] for tail in tails)
        return TailScores(list(map(target_log_probabilities, logits, tails)), snapshot)

    def _read(self, branches: Sequence[Branch]) -> Iterator[tuple[Array, Snapshot]]:
        slots = self.config.context_length
        longest = max((len(ids) for _, ids in branches), default=0)
        per_call = 2 * math.prod(self.config.cache_shape(slots)) + longest * self.config.vocab_size
        for group in in_groups(branches, max(1, VALUES_AT_ONCE // per_call)):
            caches = (padded_caches(self.config, [snapshot], slots) for snapshot, _ in group)
            calls = (
                {"input_ids": [ids], "key_cache": keys, "value_cache": values, "position": [len(snapshot.ids)]}
                for (snapshot, ids), (keys, values) in zip(group, caches, strict=True)
            )
            for (snapshot, ids), output in zip(group, self._run("main", *calls), strict=True):
                new = slice(len(snapshot.ids), len(snapshot.ids) + len(ids))
                added = (output[name][:, 0, :, new] for name in ("new_key_cache", "new_value_cache"))
                yield output["logits"][0], snapshot.extended(ids, *added)
