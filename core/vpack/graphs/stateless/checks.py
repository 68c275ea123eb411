from collections.abc import Iterator

from vpack.graphs.checks.base import CallGroup, CheckTexts, GraphChecks, named_cases


class StatelessChecks(GraphChecks):
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        return named_cases(texts, lambda ids: self.runner.run("main", {"input_ids": [ids]})["logits"][0], scored=False)
