"""Pack a context and its candidates into the inputs of `rank`."""

from collections.abc import Sequence
from dataclasses import dataclass

from vpack.graphs.signatures import MAX_NODES, MAX_TARGETS
from vpack.inference.tokens import Ids, common_length


@dataclass(frozen=True)
class PackedTrie:
    input_ids: list[int]
    positions: list[int]
    subtree_end: list[int]
    rows: list[int]
    target_rows: list[int]
    targets: list[int]
    paths: list[list[int]]
    """For each tail, where its tokens' scores are in `target_logprobs`."""

    def inputs(self) -> dict[str, object]:
        """The call, less its prefix."""
        nodes = {"input_ids": [self.input_ids], "positions": [self.positions], "subtree_end": [self.subtree_end]}
        return {**nodes, "rows": self.rows, "target_rows": self.target_rows, "targets": self.targets}


def pack_trie(start: int, shared: Ids, tails: Sequence[Ids]) -> PackedTrie:
    """`shared` is the uncached end of the context, from position `start`; each tail continues it.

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
    """How many of the first tails fit one call together with `shared`."""
    nodes, targets = len(shared), 0
    previous: Ids = ()
    for count, tail in enumerate(sorted_tails):
        nodes += len(tail) - 1 - common_length(previous[:-1], tail[:-1])
        targets += len(tail) - common_length(previous, tail)
        if nodes > MAX_NODES or targets > MAX_TARGETS:
            return count
        previous = tail
    return len(sorted_tails)
