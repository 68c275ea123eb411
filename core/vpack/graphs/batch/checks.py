from collections.abc import Iterator, Sequence
from functools import partial

from vpack.graphs.batch.engine import BatchEngine
from vpack.graphs.checks.base import CallGroup, CheckTexts, GraphChecks, named_cases
from vpack.graphs.engine import Branch, Engine
from vpack.types import Array


class BatchChecks(GraphChecks):
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        yield from named_cases(texts, self.next_token_scores, scored=True)
        yield CallGroup("rows regrouped", partial(self.regrouped, texts))

    def step_probe(self, engine: Engine, branches: Sequence[Branch], tokens: list[int]) -> list[Array]:
        """Also run the step through `scored`, which no engine calls."""
        output = self.runner.run("scored", BatchEngine(self.runner).step_inputs(branches) | {"allowed": tokens})
        logprobs = output["allowed_logits"] - output["logsumexp"][:, None]
        return [*super().step_probe(engine, branches, tokens), *logprobs]
