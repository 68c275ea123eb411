from collections.abc import Iterator

from vpack.graphs.checks import GraphChecks, Trial, TrialTexts, case_trials


class StatelessChecks(GraphChecks):
    def trials(self, texts: TrialTexts) -> Iterator[Trial]:
        return case_trials(texts, lambda ids: self.runner.run("main", {"input_ids": [ids]})["logits"][0], scored=False)
