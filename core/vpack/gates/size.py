"""The size gate, and two early checks that find a budget too small before the long work."""

from collections.abc import Iterable

from vpack.compression.formats import stored_bytes
from vpack.compression.job import formats_for
from vpack.errors import InputError
from vpack.gates.results import Loaded, SavedFp32, SavedToShip
from vpack.release.plan import BuildPlan
from vpack.release.report import Check, Gate
from vpack.types import MIN_ELEMENTS

_REMEDY = "choose a smaller recipe, or `auto`"


def size_gate(shipped: SavedToShip) -> Gate:
    sizes, hashes, budget = shipped.packages.sizes, shipped.packages.hashes, shipped.plan.settings.max_size or 0
    checks = tuple(
        Check(name, error=f"{size:,} bytes is over the budget of {budget:,}; {_REMEDY}" if size > budget else None)
        for name, size in sizes.items()
    )
    largest = max(sizes.values())
    return Gate(
        name="size",
        summary=f"{largest / 1e6:.2f} MB of {budget / 1e6:.2f} MB",
        packages={name: hashes[name] for name in sizes},
        checks=checks,
        figures={"bytes": largest, "max_size": budget},
    )


def early_size_of_weights(loaded: Loaded) -> list[Gate]:
    """Check the budget from the weights alone, before converting. With `auto`, too small a budget is an input error."""
    plan, weights, config = loaded.plan, loaded.plan.bundle.weights, loaded.plan.bundle.config
    if plan.bundle.forward is not None:  # its program may leave some weights out
        return []
    distinct, budget = plan.by_content.values(), plan.settings.max_size or 0
    matrices = (name for name in distinct if weights[name].ndim == 2 and weights[name].size > MIN_ELEMENTS)
    least = sum(weights[name].nbytes for name in distinct) - _max_bytes_saved(plan, matrices)
    if plan.recipe.format is None and least > budget:
        tables = 4 * config.vocab_size + 8 * config.context_length * config.head_dim * bool(config.rotary)
        enough = least + tables + plan.most_functions * (config.n_layers + 1) * plan.backend.program_bytes
        raise InputError(
            f"--max-size is {budget:,} bytes, but the smallest possible package with the recipe auto is over "
            f"{least:,} bytes; raise --max-size to {-(-enough // 10_000) / 100:.2f}MB"
        )
    return _oversize(least, budget)


def early_size_of_packages(fp32: SavedFp32) -> list[Gate]:
    """Check the budget from the largest FP32 package, before any gate runs it."""
    least = max(fp32.packages.sizes.values()) - _max_bytes_saved(fp32.plan, fp32.selected)
    return _oversize(least, fp32.plan.settings.max_size or 0)


def _max_bytes_saved(plan: BuildPlan, names: Iterable[str]) -> int:
    saved = 0
    for name in names:
        weight = plan.bundle.weights[name]
        smallest = formats_for(plan.recipe, name, weight.shape, plan.backend.holds)[0]
        saved += max(0, weight.nbytes - stored_bytes(smallest, weight.shape))
    return saved


def _oversize(least: int, budget: int) -> list[Gate]:
    if least <= budget:
        return []
    error = f"a package would take at least {least:,} bytes, which is over the budget of {budget:,}; {_REMEDY}"
    summary, figures = f"at least {least / 1e6:.2f} MB of {budget / 1e6:.2f} MB", {"bytes": least, "max_size": budget}
    check = Check("the least possible size", error=error)
    return [Gate(name="size", summary=summary, checks=(check,), figures=figures)]
