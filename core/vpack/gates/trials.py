"""Run each graph's trials and planned calls, and compare every result with the oracles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vpack.errors import PackageError, RunError
from vpack.gates.oracles import Coverage, ForwardOracle, Oracle
from vpack.gates.results import SavedPackages, UnderTest
from vpack.graphs.checks import Expected, Observation, Same, Trial, checks_for
from vpack.graphs.tolerance import Agreement, compare
from vpack.model.tokens import log_softmax
from vpack.parallel import map_threads
from vpack.release.report import Check
from vpack.types import Allowance, Array, Compared

_ITSELF = "itself"
STATELESS = "the stateless graph"


class _Label(NamedTuple):
    case: str
    output: str | None


@dataclass(frozen=True)
class TrialResults:
    graphs: list[str]
    found: dict[tuple[str, str, str], list[tuple[str | None, Agreement]]] = field(default_factory=dict)
    """For each case, graph and oracle, every comparison with the name of its output."""
    broken: list[Check] = field(default_factory=list)

    @property
    def tolerance_used(self) -> float:
        return max((each.tolerance_used for results in self.found.values() for _, each in results), default=0.0)

    def checks(self, allowance: Allowance) -> list[Check]:
        """Make one check for each graph, case and oracle."""
        checks = list(self.broken)
        for key, results in self.found.items():
            widened = [(output, agreement.widened(allowance.of(output))) for output, agreement in results]
            total = sum((agreement for _, agreement in widened), Agreement())
            where = next((f"in {output}, " for output, agreement in widened if output and not agreement.passed), "")
            checks.append(Check(*key, None if total.passed else f"{where}{total}", total.figures()))
        return sorted(checks, key=lambda check: self.graphs.index(check.graph or ""))


def run_trials(
    saved: SavedPackages, model: UnderTest, forward: ForwardOracle, others: Sequence[Oracle]
) -> TrialResults:
    """Run every trial of every graph. Only `forward` judges the calls that cover the domain."""
    compared, oracles = model.bundle.compared, [forward, *others]
    coverage = Coverage(model.calls, forward, compared, model.traced_by_plugin)
    trials = [
        (graph, trial)
        for graph, runner in saved.runners.items()
        for trial in (*checks_for(runner).trials(model.texts), *coverage.trials(runner))
    ]
    longest_first = sorted(range(len(trials)), key=lambda at: -trials[at][1].tokens)
    outcomes = map_threads(lambda at: _run_trial(oracles, compared, *trials[at]), longest_first)
    results = TrialResults(list(saved.runners))
    for at, (observed, error) in sorted(zip(longest_first, outcomes, strict=True)):
        graph, trial = trials[at]
        for label, against, agreement in observed:
            results.found.setdefault((label.case, graph, against), []).append((label.output, agreement))
        if error:
            results.broken.append(Check(trial.name, graph, error=error))
    return results


def _run_trial(
    oracles: Sequence[Oracle], compared: Compared, graph: str, trial: Trial
) -> tuple[list[tuple[_Label, str, Agreement]], str | None]:
    others = [oracle for oracle in oracles if (oracle.name, graph) != (STATELESS, "stateless")]
    results = []
    try:
        for observation in trial.run():
            label = _Label(observation.case, observation.output if isinstance(observation, Expected) else None)
            results += [(label, *result) for result in _judge(observation, others, compared)]
    except (RunError, PackageError) as error:
        return results, str(error)
    return results, None


def _judge(observation: Observation, oracles: Sequence[Oracle], compared: Compared) -> Iterator[tuple[str, Agreement]]:
    def as_compared(logits: Array) -> Array:
        return logits if compared == "logits" else log_softmax(logits)

    if isinstance(observation, Expected):
        yield observation.against, compare(observation.expected, observation.actual)
    elif isinstance(observation, Same):
        pair = (observation.expected, observation.actual)
        yield _ITSELF, compare(*(map(as_compared, pair) if observation.are_logits else pair))
    else:
        actual = observation.actual if observation.derive else as_compared(observation.actual)
        for oracle in oracles:
            if (logits := oracle.logits(observation)) is not None:
                rows = logits[observation.start : observation.start + observation.count]
                yield oracle.name, compare((observation.derive or as_compared)(rows), actual)
