from collections.abc import Iterator, Sequence
from functools import partial

from vpack.graphs.batch.engine import BatchEngine
from vpack.graphs.checks.base import FORK, CallGroup, CheckTexts, GraphChecks, Observation, Observed, named_cases
from vpack.graphs.engine import EMPTY, Branch, Engine
from vpack.types import Array


class BatchChecks(GraphChecks):
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        yield from named_cases(texts, self.next_token_scores, scored=True)
        yield CallGroup("rows regrouped", partial(self._regrouped, texts))

    def _regrouped(self, texts: CheckTexts) -> Iterator[Observation]:
        """Drop, copy and reorder rows between steps, as a beam search does."""
        engine, sequences = BatchEngine(self.runner), [texts.branch(number) for number in range(3)]
        rows = [(ids, engine.prefill(EMPTY, ids[: FORK + extra])) for extra, ids in enumerate(sequences)]
        for order in ((0, 1, 2), (2, 0, 2, 1), (3, 1), (1, 0, 0)):
            rows = [rows[at] for at in order]
            steps = engine.advance([Branch(snapshot, (ids[len(snapshot.ids)],)) for ids, snapshot in rows])
            rows = [(ids, step.snapshot) for (ids, _), step in zip(rows, steps, strict=True)]
            for (ids, snapshot), step in zip(rows, steps, strict=True):
                yield Observed("rows regrouped", ids, len(snapshot.ids) - 1, 1, step.logits[None])

    def step_probe(self, engine: Engine, branches: Sequence[Branch], tokens: list[int]) -> list[Array]:
        """Also run the step through `scored`, which no engine calls."""
        output = self.runner.run("scored", BatchEngine(self.runner).step_inputs(branches) | {"allowed": tokens})
        logprobs = output["allowed_logits"] - output["logsumexp"][:, None]
        return [*super().step_probe(engine, branches, tokens), *logprobs]
