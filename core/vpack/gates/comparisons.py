"""Run groups of calls on the saved packages, and compare every result with what is expected."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from vpack.errors import PackageError, RunError
from vpack.gates.coverage import Coverage
from vpack.gates.expected import ExpectedLogits, ForwardPass
from vpack.gates.results import SavedPackages, UnderTest
from vpack.graphs.checks.base import CallGroup, Expected, Observation, Same, checks_for
from vpack.graphs.checks.tolerance import Agreement, compare
from vpack.model.tokens import log_softmax
from vpack.parallel import map_threads
from vpack.release.report import Check
from vpack.types import Allowance, Array, Compared

_ITSELF = "itself"
STATELESS = "the stateless graph"
GraphCalls: TypeAlias = tuple[str, CallGroup]


class _Label(NamedTuple):
    case: str
    output: str | None


@dataclass(frozen=True)
class Comparisons:
    graphs: list[str]
    found: dict[tuple[str, str, str], list[tuple[str | None, Agreement]]] = field(default_factory=dict)
    """For each case, graph and `against`, every comparison with the name of its output."""
    broken: list[Check] = field(default_factory=list)

    @property
    def tolerance_used(self) -> float:
        return max((each.tolerance_used for results in self.found.values() for _, each in results), default=0.0)

    def checks(self, allowance: Allowance) -> list[Check]:
        """Make one check for each case, graph and `against`."""
        checks = list(self.broken)
        for key, results in self.found.items():
            widened = [(output, agreement.widened(allowance.of(output))) for output, agreement in results]
            total = sum((agreement for _, agreement in widened), Agreement())
            where = next((f"in {output}, " for output, agreement in widened if output and not agreement.passed), "")
            checks.append(Check(*key, None if total.passed else f"{where}{total}", total.figures()))
        return sorted(checks, key=lambda check: self.graphs.index(check.graph or ""))


def app_calls(saved: SavedPackages, model: UnderTest) -> list[GraphCalls]:
    """List the calls that use each graph as an app does."""
    return [(graph, group) for graph, run in saved.runners.items() for group in checks_for(run).groups(model.texts)]


def all_calls(saved: SavedPackages, model: UnderTest, forward: ForwardPass) -> list[GraphCalls]:
    """Add the calls that cover each signature, which only `forward` judges."""
    coverage = Coverage(model.calls, forward, model.bundle.compared, model.traced_by_plugin)
    covering = [(graph, group) for graph, runner in saved.runners.items() for group in coverage.groups(runner)]
    return app_calls(saved, model) + covering


def compare_calls(calls: Sequence[GraphCalls], sources: Sequence[ExpectedLogits], compared: Compared) -> Comparisons:
    longest_first = sorted(range(len(calls)), key=lambda at: -calls[at][1].tokens)
    outcomes = map_threads(lambda at: _run_group(sources, compared, *calls[at]), longest_first)
    results = Comparisons(list(dict.fromkeys(graph for graph, _ in calls)))
    for at, (observed, error) in sorted(zip(longest_first, outcomes, strict=True)):
        graph, group = calls[at]
        for label, against, agreement in observed:
            results.found.setdefault((label.case, graph, against), []).append((label.output, agreement))
        if error:
            results.broken.append(Check(group.name, graph, error=error))
    return results


def _run_group(
    sources: Sequence[ExpectedLogits], compared: Compared, graph: str, group: CallGroup
) -> tuple[list[tuple[_Label, str, Agreement]], str | None]:
    others = [source for source in sources if (source.name, graph) != (STATELESS, "stateless")]
    results = []
    try:
        for observation in group.run():
            label = _Label(observation.case, observation.output if isinstance(observation, Expected) else None)
            results += [(label, *result) for result in _judge(observation, others, compared)]
    except (RunError, PackageError) as error:
        return results, str(error)
    return results, None


def _judge(
    observation: Observation, sources: Sequence[ExpectedLogits], compared: Compared
) -> Iterator[tuple[str, Agreement]]:
    def as_compared(logits: Array) -> Array:
        return logits if compared == "logits" else log_softmax(logits)

    if isinstance(observation, Expected):
        yield observation.against, compare(observation.expected, observation.actual)
    elif isinstance(observation, Same):
        pair = (observation.expected, observation.actual)
        yield _ITSELF, compare(*(map(as_compared, pair) if observation.are_logits else pair))
    else:
        actual = observation.actual if observation.derive else as_compared(observation.actual)
        for source in sources:
            if (logits := source.logits(observation)) is not None:
                rows = logits[observation.start : observation.start + observation.count]
                yield source.name, compare((observation.derive or as_compared)(rows), actual)
