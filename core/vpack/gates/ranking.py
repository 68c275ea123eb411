"""The ranking gate: the accuracy that compression cost on the cases that a config names."""

from typing import Any

from vpack.cases.metrics import ALL, Comparer, Tally
from vpack.cases.outcomes import score_cases
from vpack.gates.results import SavedToShip
from vpack.graphs import by_cost
from vpack.io.text import to_plain
from vpack.messages import Step, counted
from vpack.release.report import Check, Gate

DEFAULT_TOP1_LOSS = 0.01


def ranking_gate(result: SavedToShip) -> Gate:
    """Compare top-1 accuracy with FP32. If the FP32 packages are the ones that ship, only record it."""
    fp32, shipped, plan = result.fp32, result.packages, result.plan
    encoder, cases, limit = plan.encoder, plan.read_cases, plan.settings.limits.top1_loss
    graph = by_cost(shipped.runners)[0]
    before = None if shipped is fp32 else score_cases(fp32.runners[graph], encoder, cases())
    tally, comparer = Tally(), Comparer()
    for done, outcome in enumerate(score_cases(shipped.runners[graph], encoder, cases()), 1):
        tally.add(outcome)
        if before is not None:
            comparer.add(next(before), outcome)
        result.progress(Step("Ranking the cases", done, plan.case_count))

    whole = tally.metrics()[ALL]
    error = None
    if whole.fallback_cases == whole.cases:
        error = f"no case could be scored ({', '.join(tally.fallbacks)}); give cases that fit the model"
    checks = [Check("cases scored", graph, error=error)]
    figures: dict[str, Any] = {"graph": graph, **to_plain(whole), "fallbacks": dict(tally.fallbacks)}
    figures["notes"] = notes = list(tally.notes())
    summary = f"top-1 {whole.model.top1_accuracy:.2%} on {counted(whole.cases, 'case')}"
    if tally.by_reading:
        figures["by_reading"] = tally.by_reading
        summary += f" ({tally.by_reading:,} by reading)"
    if before is not None:
        found, limit = comparer.result(), DEFAULT_TOP1_LOSS if limit is None else limit
        error = None
        if found.top1_loss > limit:
            error = (
                f"{found.top1_loss:.4g} is over the limit of {limit:g} ({found.regressed:,} cases regressed, "
                f"{found.improved:,} improved); choose a recipe with more bits, or set limits.top1_loss in a config"
            )
        checks.append(Check("top1_loss", graph, "FP32", error, {"value": found.top1_loss, "limit": limit}))
        figures["comparison"] = found
        summary += f", FP32 {found.baseline.top1_accuracy:.2%} (may lose {limit:.2%})"
    summary += f", {whole.fallback_cases:,} not scored" if whole.fallback_cases else ""
    summary += "; report.html has notes on how some cases are spelt" if notes else ""
    return Gate(
        name="ranking",
        summary=summary,
        runtime=shipped.runtime,
        packages=shipped.hashes,
        checks=tuple(checks),
        figures=figures,
    )
