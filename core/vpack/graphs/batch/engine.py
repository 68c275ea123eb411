from collections.abc import Callable, Sequence
from itertools import groupby

from vpack.graphs.engine import Advanced, Branch, Engine, Snapshot, TailScores, in_groups, padded_caches, prefix_inputs
from vpack.graphs.spec import MAX_ROWS
from vpack.model.tokens import Ids, common_length
from vpack.types import Array


class BatchEngine(Engine):
    """Up to sixteen rows a call, over the prefix that they share."""

    rows = MAX_ROWS

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        if not ids:
            return snapshot
        [output] = self._run("prefix", {"input_ids": [ids], **prefix_inputs(self.config, snapshot)})
        return snapshot.extended(ids, output["new_key"][:, 0], output["new_value"][:, 0])

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        return self._step(branches, self.step_inputs)

    def grow(self, trunk: Snapshot, branches: Sequence[Branch]) -> list[Advanced]:
        return self._step(branches, lambda group: self._inputs(trunk, group, 0))

    def step_inputs(self, branches: Sequence[Branch]) -> dict[str, object]:
        """Make the inputs of `logits` and `scored`, except `allowed`. The snapshots' common start is the prefix."""
        shared = common_length(*(snapshot.ids for snapshot, _ in branches))
        return self._inputs(branches[0].snapshot.rewound(shared), branches, shared)

    def _inputs(self, prefix: Snapshot, branches: Sequence[Branch], start: int) -> dict[str, object]:
        """`start` is where each branch's snapshot leaves the prefix."""
        snapshots = [snapshot for snapshot, _ in branches]
        keys, values = padded_caches(self.config, snapshots, start=start)
        return {
            "input_ids": [ids for _, ids in branches],
            **prefix_inputs(self.config, prefix),
            "position": [len(snapshot.ids) - start for snapshot in snapshots],
            "key_cache": keys,
            "value_cache": values,
        }

    def _step(
        self, branches: Sequence[Branch], inputs: Callable[[Sequence[Branch]], dict[str, object]]
    ) -> list[Advanced]:
        advanced = []
        for _, same_length in groupby(branches, key=lambda branch: len(branch.ids)):
            for group in in_groups(list(same_length), MAX_ROWS):
                [output] = self._run("logits", inputs(group))
                for row, (snapshot, ids) in enumerate(group):
                    extended = snapshot.extended(ids, output["new_key"][:, row], output["new_value"][:, row])
                    advanced.append(Advanced(output["logits"][row], extended))
        return advanced

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        snapshot = self.prefill(snapshot, shared[:-1])
        prefix = prefix_inputs(self.config, snapshot)
        scores: dict[Ids, Array] = {}
        for group in in_groups(sorted(tails, key=len), MAX_ROWS):  # similar lengths need the least padding
            targets = [tail + (0,) * (len(group[-1]) - len(tail)) for tail in group]
            call = {"input_ids": [shared[-1:] + row[:-1] for row in targets], "targets": targets, **prefix}
            [output] = self._run("score", call)
            scores |= {tail: row[: len(tail)] for tail, row in zip(group, output["target_logprobs"], strict=True)}
        return TailScores([scores[tail] for tail in tails], snapshot)
