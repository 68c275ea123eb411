"""The format that a recipe gives each tensor, and the refusals that need no calibration."""

import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from vpack.compression.auto import candidates
from vpack.compression.job import Job, Treatment
from vpack.compression.layout import fitted, stored_bytes
from vpack.contracts.recipe import DEFAULT_RECIPE, FP32, Format, Recipe
from vpack.errors import InputError, suggest


def allowed_formats(job: Job) -> dict[str, list[Format]]:
    """The formats that each tensor may take, smallest first: one, unless it is left to `auto`."""
    if job.recipe.format is None and job.budget is None:
        raise InputError("the recipe auto needs a size to aim for; add --max-size, such as --max-size 15MB")
    if job.recipe.calibrated and job.bundle.forward is not None:
        raise InputError(
            f"the recipe {job.recipe.name} calibrates through vpack's own decoder, and this model has an architecture "
            f"of its own; use a recipe with plain rounding, such as {DEFAULT_RECIPE}"
        )
    check_overrides(job.recipe, job.selected)
    allowed = {}
    for name in job.selected:
        asked, shape = _asked(job, name), job.bundle.weights[name].shape
        allowed[name] = [fitted(asked, shape)] if asked else candidates(shape)
    _check_budget(job, sum(stored_bytes(allowed[name][0], job.bundle.weights[name].shape) for name in allowed))
    return allowed


def treatments(job: Job, formats: Mapping[str, Format]) -> dict[str, Treatment]:
    return {name: _treatment(job, name, stored) for name, stored in formats.items()}


def block_notes(job: Job, formats: Mapping[str, Format]) -> list[str]:
    """One line for each shape that did not divide into the blocks asked for, or whose blocks save nothing."""
    changed: dict[str, list[str]] = {}
    for name, stored in formats.items():
        if (asked := _asked(job, name)) and asked != stored:
            changed.setdefault(f"{_misfit(job, name, asked)}, so it is stored as {stored}", []).append(name)
        shape = job.bundle.weights[name].shape
        if asked and stored.bits < 8 and (bits := 8 * stored_bytes(stored, shape) / math.prod(shape)) >= 9:
            cause = f"{stored} takes {bits:.1f} bits a weight here, and int8-b32 only 9; use larger blocks"
            changed.setdefault(cause, []).append(name)
    return [
        f"{first}{f' and {len(others)} more' if others else ''}: {cause}."
        for cause, (first, *others) in changed.items()
    ]


def _asked(job: Job, name: str) -> Format | None:
    return job.recipe.override(name) or job.recipe.format


def _check_budget(job: Job, needed: int) -> None:
    if job.budget is None or needed <= job.budget:
        return
    size = job.overhead + needed
    # Rounded up, so that the figure works when it is typed back in.
    remedy = f"raise --max-size to {-(-size // 10_000) / 100:.2f}MB"
    raise InputError(
        f"--max-size is {job.overhead + job.budget:,} bytes, but the smallest possible package with the recipe "
        f"{job.recipe.name} is {size:,} bytes; {remedy}"
    )


def _treatment(job: Job, name: str, stored: Format) -> Treatment:
    asked = _asked(job, name)
    if pattern := next((pattern for pattern, _ in job.recipe.overrides if fnmatchcase(name, pattern)), None):
        reason = f"the override {pattern!r}"
    else:
        reason = "the recipe's format" if asked else "the best use of the size budget"
    if asked and asked != stored:
        reason += f"; {_misfit(job, name, asked)}"
    if job.recipe.calibrated and stored != FP32:
        reason += "; calibrated"
    return Treatment(str(stored), reason, plain=stored.kind == "int" and not job.recipe.calibrated)


def _misfit(job: Job, name: str, asked: Format) -> str:
    rows, columns = job.bundle.weights[name].shape
    if asked.columns and columns % asked.columns:
        return f"a width of {columns} does not divide into blocks of {asked.columns}"
    return f"a height of {rows} does not divide into blocks of {asked.rows}"


def check_overrides(recipe: Recipe, names: Collection[str]) -> None:
    """Refuse a pattern that decides none of these tensors."""
    decided: set[str] = set()
    for pattern, _ in recipe.overrides:
        matched = {name for name in names if fnmatchcase(name, pattern)}
        if not matched:
            kinds = dict.fromkeys(
                ".".join("*" if part.isdigit() else part for part in name.split(".")) for name in names
            )
            raise InputError(f"the override {pattern!r} matches no compressible tensor; {suggest(pattern, kinds)}")
        if matched <= decided:
            raise InputError(
                f"the override {pattern!r} has no effect, as earlier patterns take all its tensors; move it before them"
            )
        decided |= matched
