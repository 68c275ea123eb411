"""Scoring on the rank graph: a context and its candidates are packed into a trie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpack.errors import InputError
from vpack.graphs import FOR_GENERATING
from vpack.graphs.engine import Advanced, Branch, Engine, Snapshot, TailScores, in_groups, prefix_inputs
from vpack.graphs.rank import MAX_NODES, MAX_TARGETS
from vpack.model.tokens import Ids, common_length
from vpack.types import Array


@dataclass(frozen=True)
class PackedTrie:
    input_ids: Sequence[int]
    positions: Sequence[int]
    subtree_end: Sequence[int]
    rows: Sequence[int]
    target_rows: Sequence[int]
    targets: Sequence[int]
    paths: list[list[int]]
    """For each tail, where its tokens' scores are in `target_logprobs`."""

    def inputs(self) -> dict[str, object]:
        """Give the call's inputs, except the prefix."""
        nodes = {"input_ids": [self.input_ids], "positions": [self.positions], "subtree_end": [self.subtree_end]}
        return {**nodes, "rows": self.rows, "target_rows": self.target_rows, "targets": self.targets}


def pack_trie(start: int, shared: Ids, tails: Sequence[Ids]) -> PackedTrie:
    """Pack tails into a trie after `shared`, the uncached end of the context, which begins at position `start`.

    Siblings are in order of token id. A token that only ends a tail is a target, but not a node.
    """
    # Sorting paths from the root puts them in depth-first order.
    scored = sorted({tail[:end] for tail in tails for end in range(1, len(tail) + 1)})
    branches = sorted({path[:-1] for path in scored})  # the first is (), the context's last token
    chain = len(shared) - 1
    row_of = {path: row for row, path in enumerate(branches)}
    ends = list(range(1, len(branches) + 1))
    for row in range(len(branches) - 1, 0, -1):
        parent = row_of[branches[row][:-1]]
        ends[parent] = max(ends[parent], ends[row])
    target_of = {path: target for target, path in enumerate(scored)}
    return PackedTrie(
        input_ids=[*shared, *(path[-1] for path in branches[1:])],
        positions=[*range(start, start + chain), *(start + chain + len(path) for path in branches)],
        subtree_end=[chain + len(branches)] * chain + [chain + end for end in ends],
        rows=list(range(chain, chain + len(branches))),
        target_rows=[row_of[path[:-1]] for path in scored],
        targets=[path[-1] for path in scored],
        paths=[[target_of[tail[:end]] for end in range(1, len(tail) + 1)] for tail in tails],
    )


def fitting_count(shared: Ids, sorted_tails: Sequence[Ids]) -> int:
    """Count how many of the first tails fit in one call together with `shared`."""
    nodes, targets = len(shared), 0
    previous: Ids = ()
    for count, tail in enumerate(sorted_tails):
        nodes += len(tail) - 1 - common_length(previous[:-1], tail[:-1])
        targets += len(tail) - common_length(previous, tail)
        if nodes > MAX_NODES or targets > MAX_TARGETS:
            return count
        previous = tail
    return len(sorted_tails)


class RankEngine(Engine):
    """One call for the whole list, or as few as it fits in."""

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        raise InputError(f"no logits leave the rank graph; use one of {', '.join(FOR_GENERATING)} for this")

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        for chunk in in_groups(ids, MAX_NODES):
            snapshot = self._rank(snapshot, tuple(chunk), [(0,)]).snapshot  # a call needs one target
        return snapshot

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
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
        return TailScores([scores[tail] for tail in tails], context)

    def _rank(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        trie = pack_trie(len(snapshot.ids), shared, tails)
        [output] = self._run("main", trie.inputs() | prefix_inputs(self.config, snapshot))
        added = (output[name][:, 0, :, : len(shared)] for name in ("new_key", "new_value"))
        return TailScores([output["target_logprobs"][path] for path in trie.paths], snapshot.extended(shared, *added))
