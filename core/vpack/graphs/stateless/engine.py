from collections.abc import Iterator, Sequence

from vpack.graphs.engine import VALUES_AT_ONCE, Advanced, Branch, Engine, Snapshot, TailScores, in_groups
from vpack.model.tokens import Ids, target_log_probabilities
from vpack.types import Array


class StatelessEngine(Engine):
    """Every call reads the whole sequence again."""

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        return Snapshot(snapshot.ids + ids)

    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        sequences = [snapshot.ids + ids for snapshot, ids in branches]
        outputs = zip(self._logits(sequences), sequences, strict=True)
        return [Advanced(logits[-1].copy(), Snapshot(ids)) for logits, ids in outputs]

    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        outputs = zip(self._logits([snapshot.ids + shared + tail[:-1] for tail in tails]), tails, strict=True)
        scores = [target_log_probabilities(logits[-len(tail) :], tail) for logits, tail in outputs]
        return TailScores(scores, Snapshot())

    def _logits(self, sequences: Sequence[Ids]) -> Iterator[Array]:
        per_call = max(map(len, sequences)) * self.config.vocab_size
        for group in in_groups(sequences, max(1, VALUES_AT_ONCE // per_call)):
            yield from (output["logits"][0] for output in self._run("main", *({"input_ids": [ids]} for ids in group)))
