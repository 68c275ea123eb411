"""The format that a recipe gives each tensor, and the refusals that need no calibration."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from vpack.compression.job import Job, Treatment
from vpack.compression.layout import fitted, stored_bytes
from vpack.contracts.recipe import FP32, Format
from vpack.errors import InputError, suggest


def fixed_formats(job: Job) -> dict[str, Format]:
    """The format of every tensor that is not left to `auto`."""
    _check_overrides(job)
    asked = {name: job.recipe.override(name) or job.recipe.format for name in job.selected}
    return {name: fitted(stored, job.bundle.weights[name].shape) for name, stored in asked.items() if stored}


def total_bytes(job: Job, formats: Mapping[str, Format]) -> int:
    return sum(stored_bytes(stored, job.bundle.weights[name].shape) for name, stored in formats.items())


def check_budget(job: Job, smallest: Mapping[str, Format]) -> None:
    """Refuse a budget that even these formats, the smallest that the recipe allows, would exceed."""
    if job.budget is None or (needed := total_bytes(job, smallest)) <= job.budget:
        return
    size = job.overhead + needed
    # Rounded up, so that the figure works when it is typed back in.
    remedy = f"raise --max-size to {-(-size // 10_000) / 100:.2f}MB"
    if job.recipe.format is not None:
        remedy += ", or use --recipe auto"
    raise InputError(
        f"--max-size is {job.overhead + job.budget:,} bytes, but the smallest possible package with the recipe "
        f"{job.recipe.name} is {size:,} bytes; {remedy}"
    )


def treatment(job: Job, name: str, stored: Format) -> Treatment:
    asked = job.recipe.override(name) or job.recipe.format
    if pattern := next((pattern for pattern, _ in job.recipe.overrides if fnmatchcase(name, pattern)), None):
        reason = f"the override {pattern!r}"
    else:
        reason = "the recipe's format" if asked else "the best use of the size budget"
    if asked and asked != stored:
        reason += f"; its width, {job.bundle.weights[name].shape[1]}, does not divide into blocks of {asked.group}"
    if job.recipe.calibrated and stored != FP32:
        reason += "; calibrated"
    return Treatment(str(stored), reason, plain=stored.kind == "int" and not job.recipe.calibrated)


def block_notes(job: Job, formats: Mapping[str, Format]) -> list[str]:
    """One line for each width that did not divide into the blocks asked for."""
    changed: dict[tuple[int, Format, Format], list[str]] = {}
    for name, stored in formats.items():
        if (asked := job.recipe.override(name) or job.recipe.format) and asked != stored:
            changed.setdefault((job.bundle.weights[name].shape[1], asked, stored), []).append(name)
    return [
        f"A width of {width} does not divide into blocks of {asked.group}: {stored} is used for {names[0]}"
        + (f" and {len(names) - 1} more." if names[1:] else ".")
        for (width, asked, stored), names in changed.items()
    ]


def _check_overrides(job: Job) -> None:
    decided: set[str] = set()
    for pattern, _ in job.recipe.overrides:
        matched = {name for name in job.selected if fnmatchcase(name, pattern)}
        if not matched:
            kinds = dict.fromkeys(
                ".".join("*" if part.isdigit() else part for part in name.split(".")) for name in job.selected
            )
            raise InputError(f"the override {pattern!r} matches no compressible tensor; {suggest(pattern, kinds)}")
        if matched <= decided:
            raise InputError(
                f"the override {pattern!r} has no effect, as earlier patterns take all its tensors; move it before them"
            )
        decided |= matched
