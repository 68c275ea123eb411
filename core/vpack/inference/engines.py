"""Three operations on token ids, done in the way that suits each graph: prefill, advance and score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from vpack.contracts.arrays import Array
from vpack.errors import InputError
from vpack.graphs.calls import Caches
from vpack.graphs.signatures import MAX_BATCH, MAX_NODES
from vpack.inference.runner import Call, GraphRunner
from vpack.inference.snapshot import EMPTY, Snapshot, padded_caches, prefix_inputs
from vpack.inference.tokens import Ids, common_length, target_log_probabilities
from vpack.inference.trie import fitting_count, pack_trie
from vpack.runtime import Usage

Item = TypeVar("Item")

# Cheapest first, by multiply-adds and then by bytes moved. No logits leave `rank`, so it cannot generate.
FOR_SCORING = ("rank", "batch", "kv", "stateless")
FOR_GENERATING = ("batch", "kv", "stateless")

# Calls that run side by side hold their inputs and outputs at once; this many values bounds that.
_VALUES_AT_ONCE = 8_000_000


class Branch(NamedTuple):
    """Tokens to read after a snapshot."""

    snapshot: Snapshot
    ids: Ids


class Advanced(NamedTuple):
    logits: Array
    """[V], for the token after the last one read."""
    snapshot: Snapshot


class Scored(NamedTuple):
    tails: list[Array]
    """For each tail, its tokens' log-probabilities."""
    snapshot: Snapshot
    """As much of the context as was left cached on the way."""


def _groups(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Engine(ABC):
    """Holds no state but its counters: `usage`, which the runtime fills in, and `tokens_computed`."""

    def __init__(self, runner: GraphRunner) -> None:
        self.runner, self.config = runner, runner.config
        self.usage = Usage()
        self.tokens_computed = 0

    @abstractmethod
    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        """Read each branch's tokens, of which there must be one or more."""

    @abstractmethod
    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        """Score tails that continue the snapshot and `shared`. Neither `shared` nor a tail may be empty."""

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        """Read tokens for their keys and values alone."""
        return self.advance([Branch(snapshot, ids)])[0].snapshot if ids else snapshot

    def _run(self, role: str, *calls: Call) -> list[dict[str, Array]]:
        self.tokens_computed += sum(np.size(call["input_ids"]) for call in calls)
        return self.runner.run_many(role, calls, self.usage)


class StatelessEngine(Engine):
    """Every call reads the whole sequence again."""

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        return Snapshot(snapshot.ids + ids)

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        sequences = [snapshot.ids + ids for snapshot, ids in branches]
        outputs = zip(self._logits(sequences), sequences, strict=True)
        return [Advanced(logits[-1].copy(), Snapshot(ids)) for logits, ids in outputs]

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        outputs = zip(self._logits([snapshot.ids + shared + tail[:-1] for tail in tails]), tails, strict=True)
        return Scored([target_log_probabilities(logits[-len(tail) :], tail) for logits, tail in outputs], Snapshot())

    def _logits(self, sequences: Sequence[Ids]) -> Iterator[Array]:
        values = max(map(len, sequences)) * self.config.vocab_size
        for group in _groups(sequences, max(1, _VALUES_AT_ONCE // values)):
            yield from (output["logits"][0] for output in self._run("main", *({"input_ids": [ids]} for ids in group)))


class KeyValueEngine(Engine):
    """One call for the context, then one for each branch that has more than its first token to score."""

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        return [Advanced(logits[-1].copy(), snapshot) for logits, snapshot in self._read(branches)]

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        [(first, snapshot)] = self.advance([Branch(snapshot, shared)])
        later = self._read([Branch(snapshot, tail[:-1]) for tail in tails if len(tail) > 1])
        logits = (np.vstack([first, next(later)[0]]) if len(tail) > 1 else first[None] for tail in tails)
        return Scored(list(map(target_log_probabilities, logits, tails)), snapshot)

    def _read(self, branches: Sequence[Branch]) -> Iterator[tuple[Array, Snapshot]]:
        slots = self.config.context_length
        longest = max((len(ids) for _, ids in branches), default=0)
        values = 2 * math.prod(self.config.cache_shape(slots)) + longest * self.config.vocab_size
        for group in _groups(branches, max(1, _VALUES_AT_ONCE // values)):
            caches = (padded_caches(self.config, [snapshot], slots) for snapshot, _ in group)
            calls = (
                {"input_ids": [ids], "key_cache": keys, "value_cache": values, "position": [len(snapshot.ids)]}
                for (snapshot, ids), (keys, values) in zip(group, caches, strict=True)
            )
            for (snapshot, ids), output in zip(group, self._run("main", *calls), strict=True):
                new = slice(len(snapshot.ids), len(snapshot.ids) + len(ids))
                added = (output[name][:, 0, :, new] for name in ("new_key_cache", "new_value_cache"))
                yield output["logits"][0], snapshot.extended(ids, *added)


class BatchEngine(Engine):
    """Up to sixteen rows a call, over the prefix that they share."""

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        if not ids:
            return snapshot
        [output] = self._run("prefix", {"input_ids": [ids], **prefix_inputs(self.config, snapshot)})
        return snapshot.extended(ids, output["new_key"][:, 0], output["new_value"][:, 0])

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        advanced = []
        for _, same_length in groupby(branches, key=lambda branch: len(branch.ids)):
            for group in _groups(list(same_length), MAX_BATCH):
                [output] = self._run("logits", self.step_inputs(group))
                for row, (snapshot, ids) in enumerate(group):
                    extended = snapshot.extended(ids, output["new_key"][:, row], output["new_value"][:, row])
                    advanced.append(Advanced(output["logits"][row], extended))
        return advanced

    def step_inputs(self, branches: Sequence[Branch]) -> dict[str, object]:
        """The inputs of `logits` and `scored`, less `allowed`: what the snapshots share is the prefix."""
        snapshots = [snapshot for snapshot, _ in branches]
        shared = common_length(*(snapshot.ids for snapshot in snapshots))
        keys, values = padded_caches(self.config, snapshots, start=shared)
        return {
            "input_ids": [ids for _, ids in branches],
            **prefix_inputs(self.config, snapshots[0].rewound(shared)),
            "position": [len(snapshot.ids) - shared for snapshot in snapshots],
            "key_cache": keys,
            "value_cache": values,
        }

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        snapshot = self.prefill(snapshot, shared[:-1])
        prefix = prefix_inputs(self.config, snapshot)
        scores: dict[Ids, Array] = {}
        for group in _groups(sorted(tails, key=len), MAX_BATCH):  # like lengths together, for the least padding
            targets = [tail + (0,) * (len(group[-1]) - len(tail)) for tail in group]
            call = {"input_ids": [shared[-1:] + row[:-1] for row in targets], "targets": targets, **prefix}
            [output] = self._run("score", call)
            scores |= {tail: row[: len(tail)] for tail, row in zip(group, output["target_logprobs"], strict=True)}
        return Scored([scores[tail] for tail in tails], snapshot)


class RankEngine(Engine):
    """One call for the whole list, or as few as it fits in."""

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        raise InputError(f"no logits leave the rank graph; use one of {', '.join(FOR_GENERATING)} for this")

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        for chunk in _groups(ids, MAX_NODES):
            snapshot = self._rank(snapshot, tuple(chunk), [(0,)]).snapshot  # a call needs one target
        return snapshot

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        waiting = sorted({tail[:MAX_NODES] for tail in tails})
        if not fitting_count(shared, waiting[:1]):
            snapshot, shared = self.prefill(snapshot, shared[:-1]), shared[-1:]
        scores: dict[Ids, Array] = {}
        while waiting:
            count = fitting_count(shared, waiting)
            found, context = self._rank(snapshot, shared, waiting[:count])
            scores |= dict(zip(waiting, found, strict=False))
            # The context's last token is a node of every call, since first tokens are scored on its row.
            snapshot, shared, waiting = context.rewound(len(context.ids) - 1), shared[-1:], waiting[count:]
        for tail in tails:
            if len(tail) > MAX_NODES:
                [rest] = self.score(context, tail[:MAX_NODES], [tail[MAX_NODES:]]).tails
                scores[tail] = np.concatenate([scores[tail[:MAX_NODES]], rest])
        return Scored([scores[tail] for tail in tails], context)

    def _rank(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> Scored:
        trie = pack_trie(len(snapshot.ids), shared, tails)
        [output] = self._run("main", trie.inputs() | prefix_inputs(self.config, snapshot))
        added = (output[name][:, 0, :, : len(shared)] for name in ("new_key", "new_value"))
        return Scored([output["target_logprobs"][path] for path in trie.paths], snapshot.extended(shared, *added))


_ENGINES: dict[str, type[Engine]] = {
    "stateless": StatelessEngine,
    "kv": KeyValueEngine,
    "batch": BatchEngine,
    "rank": RankEngine,
}


def engine_for(runner: GraphRunner) -> Engine:
    return _ENGINES[runner.graph](runner)


def caches_read_by(runner: GraphRunner, sequences: Sequence[Ids]) -> Caches:
    """Give the keys and values that the graph itself makes of each sequence. Each is read when first asked for."""
    return cache(lambda number: np.asarray(engine_for(runner).prefill(EMPTY, sequences[number]).cache))
