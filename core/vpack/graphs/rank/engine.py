"""Running the rank graph: a context and its candidates, or the paths of a search, are packed into a trie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpack.errors import InputError
from vpack.graphs.engine import NO_LOGITS, Advanced, Branch, Engine, Snapshot, TailScores, in_groups, prefix_inputs
from vpack.graphs.rank import MAX_NODES, MAX_TARGETS
from vpack.graphs.spec import MAX_ROWS
from vpack.model.tokens import Ids, common_length
from vpack.types import Array

_MAX_REREAD = 8
"""Branches share a call while none has more tokens than this after their common start, as in a beam of phrases."""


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

    Siblings are in order of token id. A token that only ends a tail is a target, but not a node. With no `shared`,
    the tails' first tokens are not scored.
    """
    # Sorting paths from the root puts them in depth-first order.
    first = 1 if shared else 2
    scored = sorted({tail[:end] for tail in tails for end in range(first, len(tail) + 1)})
    branches = sorted({path[:-1] for path in scored})  # any first () is the context's last token
    chain = max(len(shared) - 1, 0)
    row_of = {path: row for row, path in enumerate(branches)}
    ends = list(range(1, len(branches) + 1))
    for row, path in reversed(list(enumerate(branches))):
        parent = row_of.get(path[:-1], row)
        ends[parent] = max(ends[parent], ends[row])
    target_of = {path: target for target, path in enumerate(scored)}
    return PackedTrie(
        input_ids=[*shared, *(path[-1] for path in branches if path)],
        positions=[*range(start, start + chain), *(start + len(shared) + len(path) - 1 for path in branches)],
        subtree_end=[chain + len(branches)] * chain + [chain + end for end in ends],
        rows=list(range(chain, chain + len(branches))),
        target_rows=[row_of[path[:-1]] for path in scored],
        targets=[path[-1] for path in scored],
        paths=[[target_of[tail[:end]] for end in range(first, len(tail) + 1)] for tail in tails],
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


def _related(branches: Sequence[Branch]) -> Iterator[tuple[Snapshot, list[Branch]]]:
    """Group neighbours that parted lately, each group with the snapshot that it shares."""
    group, shared = list[Branch](), 0
    for branch in branches:
        ids = branch.snapshot.ids
        common = common_length(group[0].snapshot.ids[:shared], ids) if group else len(ids)
        if max(len(each.snapshot.ids) for each in (*group, branch)) - common > _MAX_REREAD:
            yield group[0].snapshot.rewound(shared), group
            group, common = [], len(ids)
        group, shared = [*group, branch], common
    if group:
        yield group[0].snapshot.rewound(shared), group


class RankEngine(Engine):
    """One call for the whole list, or as few as it fits in.

    A call has one cache, so a branch's own tokens are read again as nodes. That is cheap, as branches are short.
    """

    rows = MAX_ROWS

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        advanced = []
        for trunk, group in _related(branches):
            read = self._predict(trunk, [snapshot.ids[len(trunk.ids) :] + ids for snapshot, ids in group])
            advanced += [Advanced(logits, trunk.joined(own)) for logits, own in read]
        return advanced

    def grow(self, trunk: Snapshot, branches: Sequence[Branch]) -> list[Advanced]:
        return self._predict(trunk, [own.ids + ids for own, ids in branches])

    def _predict(self, trunk: Snapshot, paths: Sequence[Ids]) -> list[Advanced]:
        """Give the logits after each path from the trunk, with the path's own keys and values."""
        if not self.runner.gives_logits:
            raise InputError(f"the release cannot be used: {NO_LOGITS}")
        found: dict[Ids, Advanced] = {}
        for path in {path for path in paths if len(path) > MAX_NODES}:
            head = self.prefill(trunk, path[:-1])
            [(logits, last)] = self._predict(head, [path[-1:]])
            found[path] = Advanced(logits, head.after(len(trunk.ids)).joined(last))
        # Only a token that something follows is a node, so each path gets a target.
        waiting = sorted({(*path, 0) for path in paths if path not in found})
        while waiting:
            tails = waiting[: fitting_count((), waiting)]
            trie = pack_trie(len(trunk.ids), (), tails)
            nodes = [[trie.rows[trie.target_rows[target]] for target in targets] for targets in trie.paths]
            ends = replace(trie, rows=[each[-1] for each in nodes], target_rows=[0], targets=[0])
            [output] = self._run("main", ends.inputs() | prefix_inputs(self.config, trunk))
            cache = np.stack([output["new_key"][:, 0], output["new_value"][:, 0]])
            for tail, own, logits in zip(tails, nodes, output["logits"], strict=True):
                found[tail[:-1]] = Advanced(logits, Snapshot(tail[:-1], cache[..., own, :]))
            waiting = waiting[len(tails) :]
        return [found[path] for path in paths]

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
