"""The memory gate, and two early checks that find a limit too low before the long work."""

from dataclasses import replace

from vpack.gates.results import Loaded, SavedFp32, SavedToShip
from vpack.messages import size_text
from vpack.release.footprint import RUNTIME_BYTES, Estimator, head_bytes, table_lever
from vpack.release.manifest import TensorRecord
from vpack.release.plan import BuildPlan
from vpack.release.report import Check, Gate


def memory_gate(shipped: SavedToShip) -> Gate:
    hashes = {name: shipped.packages.hashes[name] for name in shipped.packages.sizes}
    return replace(_gate(shipped.plan, shipped.estimator), packages=hashes)


def early_memory_of_table(loaded: Loaded) -> list[Gate]:
    """Check the limit against loading alone, before converting."""
    bundle, limit = loaded.plan.bundle, loaded.plan.settings.max_memory or 0
    table = head_bytes(bundle.config, (weight.shape for weight in bundle.weights.values()))
    # A plugin's own program may leave some weights out.
    if bundle.forward is not None or (least := RUNTIME_BYTES + table) <= limit:
        return []
    lever = f"{table_lever(bundle.config, table)}, or " if limit > RUNTIME_BYTES else ""
    error = f"loading alone takes an estimated {least:,} bytes, over the limit of {limit:,}; {lever}raise --max-memory"
    summary, figures = f"at least {size_text(least)} of {size_text(limit)}", {"bytes": least, "max_memory": limit}
    return [Gate(name="memory", summary=summary, checks=(Check("loading", error=error),), figures=figures)]


def early_memory_of_packages(fp32: SavedFp32) -> list[Gate]:
    """Check the limit before any gate runs the FP32 packages. No recipe changes the total."""
    weights = fp32.plan.bundle.weights
    tensors = [TensorRecord(name, weights[name].shape, "fp32", weights[name].nbytes, "") for name in fp32.model.stored]
    gate = _gate(fp32.plan, fp32.packages.estimator(fp32.plan, tensors))
    return [] if gate.passed else [gate]


def _gate(plan: BuildPlan, estimator: Estimator) -> Gate:
    if estimator.problem:
        check = Check("the calls", error=f"there is {estimator.problem}; build without --max-memory")
        return Gate(name="memory", summary="no estimate", checks=(check,))
    limit, found = plan.settings.max_memory or 0, estimator.within(plan.memory_budget)
    enough = -(-found.total // 10_000) / 100  # rounded up, so that the figure works when it is typed back in
    error = (
        f"an estimated {found.total:,} bytes is over the limit of {limit:,}, even with the smallest calls and caches. "
        f"Loading takes {size_text(found.load)}, the largest call {size_text(found.call)} and the caches "
        f"{size_text(found.caches)}; {estimator.lever(found.total, limit)}, or raise --max-memory to {enough:.2f}MB"
    )
    return Gate(
        name="memory",
        summary=f"an estimated {size_text(found.total)} of {size_text(limit)}",
        checks=(Check("the total", error=error if found.total > limit else None),),
        figures={"bytes": found.total, "max_memory": limit},
    )
