"""The gates, in the order in which they run. docs/reference/gates.md says what each proves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from vpack.gates import lint, memory, quality, ranking, release, size, source, strict, tokenizer
from vpack.gates.results import BuildResult, Loaded, SavedFp32, SavedToShip
from vpack.messages import Progress, Step, silent
from vpack.release.folder import Release
from vpack.release.manifest import NATIVE_GATE
from vpack.release.plan import BuildPlan
from vpack.release.report import Gate

Judged: TypeAlias = BuildResult | release.NativeLoad | Release


@dataclass(frozen=True)
class GateSpec:
    name: str
    judges: type[Judged]
    """It runs when a step has given a result of this class, unless a gate of its name is already on record."""
    run: Callable[[Any], Gate | Sequence[Gate]]
    """It may give several gates, or none, as an early check does when it finds no fault."""
    when: Callable[[BuildPlan], object] = lambda plan: True
    otherwise: Callable[[BuildPlan], str] | None = None
    """Why it did not run, for the report. None leaves it out there."""
    stage: str | None = None
    """The progress line of a slow gate."""


def _compresses(plan: BuildPlan) -> bool:
    return not plan.recipe.is_lossless


def _has_budget(plan: BuildPlan) -> bool:
    return plan.settings.max_size is not None


def _limits_memory(plan: BuildPlan) -> bool:
    return plan.settings.max_memory is not None


def _lossless(plan: BuildPlan) -> str:
    return "the recipe fp32 compresses nothing"


def _has_reference(plan: BuildPlan) -> bool:
    return bool(plan.bundle.reference or plan.bundle.frozen)


def _no_reference(plan: BuildPlan) -> str:
    if plan.bundle.original or plan.bundle.forward:
        return "no --reference was given"
    return (
        "the source was saved without `original` and no --reference was given, "
        "so only the conversion was checked, not that this is the model you trained"
    )


GATES = (
    # `vpack build`
    GateSpec("source", Loaded, source.source_gate),
    GateSpec("tokenizer", Loaded, tokenizer.tokenizer_gate),
    GateSpec("size", Loaded, size.early_size_of_weights, _has_budget),
    GateSpec("memory", Loaded, memory.early_memory_of_table, _limits_memory),
    GateSpec("size", SavedFp32, size.early_size_of_packages, _has_budget),
    GateSpec("lint", SavedFp32, lint.early_lint),
    GateSpec("memory", SavedFp32, memory.early_memory_of_packages, _limits_memory),
    GateSpec("fp32", SavedFp32, strict.fp32_gates),
    # The row above gives this gate too, from the same calls.
    GateSpec("reference", SavedFp32, strict.fp32_gates, _has_reference, _no_reference),
    GateSpec("lint", SavedToShip, lint.lint_gate),
    GateSpec("size", SavedToShip, size.size_gate, _has_budget),
    GateSpec("memory", SavedToShip, memory.memory_gate, _limits_memory),
    GateSpec("compressed", SavedToShip, strict.compressed_gate, _compresses, _lossless),
    GateSpec("quality", SavedToShip, quality.quality_gate, _compresses, _lossless, "Measuring quality"),
    GateSpec("ranking", SavedToShip, ranking.ranking_gate, lambda plan: plan.case_count, stage="Ranking the cases"),
    # `vpack compile`, and a build on a Mac
    GateSpec(NATIVE_GATE, release.NativeLoad, release.native_gate),
    # `vpack verify`
    GateSpec("files", Release, release.files_gate),
    GateSpec("lint", Release, lint.release_lint_gate),
    GateSpec("probes", Release, release.probes_gate),
    GateSpec("gated", Release, release.package_hashes_gate),
)


def run_gates(subject: Judged, earlier: Sequence[Gate] = (), progress: Progress = silent) -> tuple[Gate, ...]:
    """Run the gates that judge the subject, up to the first that fails, and give them after the earlier ones."""
    gates = list(earlier)
    for spec in GATES:
        if not isinstance(subject, spec.judges) or (isinstance(subject, BuildResult) and not spec.when(subject.plan)):
            continue
        if all(gate.passed and gate.name != spec.name for gate in gates):
            if spec.stage:
                progress(Step(spec.stage))
            gates += [found] if isinstance(found := spec.run(subject), Gate) else found
    return tuple(gates)


def not_run(plan: BuildPlan, gates: Sequence[Gate]) -> dict[str, str]:
    """Map each build gate that is not in `gates` to the reason why it did not run."""
    ran = {gate.name for gate in gates}
    waiting = (spec for spec in GATES if issubclass(spec.judges, BuildResult) and spec.name not in ran)
    failed = "an earlier gate failed"
    reasons = {spec.name: failed if spec.when(plan) else spec.otherwise and spec.otherwise(plan) for spec in waiting}
    return {name: reason for name, reason in reasons.items() if reason}
