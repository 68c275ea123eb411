"""The memory gate, and two early checks that find a budget too small before the long work.

The budget is for each package's counted weights, plus the peak of its heaviest function at the typical call.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from vpack.backends.protocol import FunctionMemory, PackageMemory
from vpack.compression.formats import block_counts, fitted, stored_bytes
from vpack.compression.job import requested_format
from vpack.gates.results import Loaded, SavedFp32, SavedToShip
from vpack.messages import listed, size_text
from vpack.release.plan import BuildPlan
from vpack.release.report import Check, Gate
from vpack.types import MIN_ELEMENTS, Format, Recipe

_WORTHWHILE = 0.9  # another recipe is a remedy only if it leaves at most this share of the weights


def memory_gate(shipped: SavedToShip) -> Gate:
    gate, hashes = _gate(shipped.plan, shipped.packages.memory, is_exact=True), shipped.packages.hashes
    return replace(gate, packages={name: hashes[name] for name in shipped.packages.memory})


def early_memory_of_weights(loaded: Loaded) -> list[Gate]:
    """Check the budget from the weights alone, before converting."""
    plan, budget = loaded.plan, loaded.plan.settings.max_memory or 0
    if plan.bundle.forward is not None:  # its program may leave some weights out
        return []
    if (least := _least_weights(plan, plan.recipe)) <= budget:
        return []
    error = (
        f"the weights alone count as at least {least:,} bytes, which is over the budget of {budget:,}; "
        f"{_weights_remedy(plan, least)}, or raise --max-memory"
    )
    summary, figures = f"at least {least / 1e6:.2f} MB of {budget / 1e6:.2f} MB", {"bytes": least, "max_memory": budget}
    return [Gate(name="memory", summary=summary, checks=(Check("the weights", error=error),), figures=figures)]


def early_memory_of_packages(fp32: SavedFp32) -> list[Gate]:
    """Check the budget before any gate runs the FP32 packages. Compressing changes the weights, but no call."""
    plan, saved = fp32.plan, _most_saved(fp32.plan, fp32.plan.recipe, fp32.selected)
    packages = {
        name: replace(each, counted=max(0, each.decoded - saved)) for name, each in fp32.packages.memory.items()
    }
    gate = _gate(plan, packages, is_exact=plan.recipe.format is not None)
    return [] if gate.passed else [gate]


def largest_call_warning(plan: BuildPlan, packages: Mapping[str, PackageMemory]) -> str | None:
    """Warn of functions that fit the budget only as long as the app keeps its calls small."""
    totals = [
        (memory.counted + function.largest.peak, label)
        for name, memory in packages.items()
        for _, label, function in _functions(plan, name, memory)
        if function.largest
    ]
    budget = plan.settings.max_memory or 0
    if not (over := [f"{size_text(total)} for {label}" for total, label in sorted(totals)[::-1] if total > budget]):
        return None
    return (
        f"Warning: typical calls fit --max-memory, but the largest do not: an estimated {listed(over, 4)}. "
        "Have the app limit the rows and tokens of a call, or lower --context-length."
    )


def several_packages_warning(plan: BuildPlan, packages: Mapping[str, PackageMemory]) -> str | None:
    """Warn of packages that fit the budget only as long as the app loads one of them."""
    peaks = (_peak(function) for memory in packages.values() for function in memory.functions.values())
    total = sum(memory.counted for memory in packages.values()) + max(peaks)
    if total <= (plan.settings.max_memory or 0):
        return None
    return (
        f"Warning: each package fits --max-memory, but all {len(packages)} together take an estimated "
        f"{size_text(total)}. If the app loads more than one, build with --merge, which stores the weights once."
    )


def _gate(plan: BuildPlan, packages: Mapping[str, PackageMemory], is_exact: bool) -> Gate:
    """Judge each package. Unless `is_exact`, its counted weights are only a lower bound."""
    unknown = tuple(
        Check(name, error=f"{label} has no estimate ({function.reason}); build without --max-memory")
        for name, memory in packages.items()
        for _, label, function in _functions(plan, name, memory)
        if function.typical is None
    )
    if unknown:
        return Gate(name="memory", summary="no estimate", checks=unknown)
    budget, about = plan.settings.max_memory or 0, "an estimated" if is_exact else "at least"
    totals = {name: each.counted + max(map(_peak, each.functions.values())) for name, each in packages.items()}
    most = max(totals.values())
    # Rounded up, so that the figure works when it is typed back in.
    enough = f" to {-(-most // 10_000) / 100:.2f}MB" if is_exact else ""

    def excess(name: str) -> str:
        parts = _largest_part(plan, name, packages[name])
        return (
            f"{about} {totals[name]:,} bytes is over the budget of {budget:,}. {parts}, or raise --max-memory{enough}"
        )

    heaviest_first = sorted(totals, key=lambda name: -totals[name])
    return Gate(
        name="memory",
        summary=f"{about} {most / 1e6:.2f} MB of {budget / 1e6:.2f} MB, at a typical call",
        checks=tuple(Check(name, error=excess(name) if totals[name] > budget else None) for name in heaviest_first),
        figures={"bytes": most, "max_memory": budget},
    )


def _functions(plan: BuildPlan, package: str, memory: PackageMemory) -> Iterator[tuple[str, str, FunctionMemory]]:
    """Yield the graph, a name for people and the estimate of each of a package's functions."""
    for graph, entry in plan.graphs.items():
        if PurePosixPath(entry.path).name == package:
            for role, name in entry.functions.items():
                yield graph, graph if role == "main" else f"{graph} {role}", memory.functions[name]


def _peak(function: FunctionMemory) -> int:
    return function.typical.peak if function.typical else 0


def _largest_part(plan: BuildPlan, package: str, memory: PackageMemory) -> str:
    """List the parts of a package's total from the largest, and give the remedy for that one."""
    graph, label, function = max(_functions(plan, package, memory), key=lambda each: _peak(each[2]))
    parts, other = [(memory.counted, "the weights", _weights_remedy(plan, memory.counted))], f"--graphs without {graph}"
    if call := function.typical:
        spans_context = function.largest is not None and function.largest.caches == call.caches
        shorter = "a shorter --context-length or " if spans_context else ""
        parts.append((call.caches, f"the caches of {label}", f"choose {shorter}{other}"))
        if call.largest_tensor[-1:] == (plan.bundle.config.vocab_size,):
            name, remedy = "logits and working tensors", f"choose {other} or a model with a smaller vocabulary"
        else:
            name, remedy = "working tensors", f"choose {shorter}{other}"
        parts.append((call.peak - call.caches, f"the {name} of {label}", remedy))
    (size, name, remedy), *others = sorted(parts, reverse=True)
    rest = " and ".join(f"{size_text(size)} for {name}" for size, name, _ in others if size)
    return f"The largest part is {name}, {size_text(size)}, beside {rest}; {remedy}"


def _weights_remedy(plan: BuildPlan, counted: int) -> str:
    for name in plan.backend.undecoded_formats:
        is_another = plan.recipe.format != Format.parse(name) or plan.recipe.overrides
        if is_another and (then := _least_weights(plan, Recipe.parse(name))) < _WORTHWHILE * counted:
            alone = " with no overrides" if plan.recipe.overrides else ""
            return f"other formats count as decoded, so choose --recipe {name}{alone} (about {size_text(then)})"
    return "choose a smaller model"


def _least_weights(plan: BuildPlan, recipe: Recipe) -> int:
    distinct = plan.by_content.values()
    return sum(plan.bundle.weights[name].nbytes for name in distinct) - _most_saved(plan, recipe, distinct)


def _most_saved(plan: BuildPlan, recipe: Recipe, names: Iterable[str]) -> int:
    """Bound the bytes by which a recipe lowers what these weights count as. `auto` may choose any format."""
    saved, undecoded = 0, [Format.parse(name) for name in plan.backend.undecoded_formats]
    for name in names:
        weight, asked = plan.bundle.weights[name], requested_format(recipe, name)
        if weight.ndim == 2 and weight.size > MIN_ELEMENTS:
            possible = (each for each in undecoded if _is_stored_as(asked or each, each, weight.shape))
            saved += max((weight.nbytes - stored_bytes(each, weight.shape) for each in possible), default=0)
    return saved


def _is_stored_as(asked: Format, other: Format, shape: tuple[int, ...]) -> bool:
    """Compare by blocks, not by name: on a matrix 32 wide, int8-channel is int8-b32."""
    stored = fitted(asked, shape)
    is_alike = (stored.kind, stored.bits) == (other.kind, other.bits) and fitted(other, shape) == other
    return is_alike and block_counts(stored, shape) == block_counts(other, shape)
