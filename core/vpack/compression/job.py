"""The compressor's input and result, which weights are eligible, and the format that a recipe gives each."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import numpy as np

from vpack.compression.formats import CurvePoint, candidates, fitted, stored_bytes
from vpack.errors import InputError, suggest
from vpack.messages import Progress, silent
from vpack.types import (
    DEFAULT_RECIPE,
    FP32,
    LINEAR,
    LOOKUP,
    MIN_ELEMENTS,
    Array,
    Bundle,
    Encoded,
    Format,
    Recipe,
    Weights,
)

_MASK_MAGNITUDE = 1e4


@dataclass(frozen=True, kw_only=True)
class CompressionJob:
    bundle: Bundle
    recipe: Recipe
    selected: tuple[str, ...]
    """The names of the matrices to compress."""
    holds: Callable[[Format], bool] | None = None
    """Tells which formats `auto` may choose. None allows all."""
    budget: int | None = None
    """The bytes that the selected tensors may take in all: `Encoded.nbytes`, or 4 an element in FP32."""
    overhead: int = 0
    """The package's other bytes, so that messages and the curve can speak of package sizes."""
    calibration: Path | None = None
    """A text file. None is seeded samples of the model itself."""
    held_out: tuple[str, ...] = ()
    """The quality gate's texts, which calibration must not overlap."""
    readings: tuple[str, ...] = ()
    """For a model with a reading prompt: the readings from which the calibration's prompts are made."""
    progress: Progress = silent


@dataclass(frozen=True)
class TensorChoice:
    format: str
    reason: str
    plain: bool = False
    """Whether it was rounded to nearest on a uniform grid, and so lies within half a step of the source."""


@dataclass(frozen=True)
class CalibrationRecord:
    source: Literal["file", "samples"]
    tokens: int
    sha256: str
    """The hash of the token ids that were used."""
    reading_tokens: int = 0
    """How many of the tokens are prompts with a reading, and the model's answers."""


@dataclass(frozen=True)
class Compression:
    encoded: Mapping[str, Encoded]
    """A selected tensor that stays in FP32 is absent."""
    tensor_choices: Mapping[str, TensorChoice]
    notes: tuple[str, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    calibration: CalibrationRecord | None = None


def reasons_to_keep(weights: Weights, uses: Mapping[str, Collection[str]]) -> dict[str, str | None]:
    """Say why each weight must stay uncompressed, or None for a linear matrix or an embedding table.

    `uses` is from the back end's `weight_uses`.
    """
    return {name: _reason(weight, set(uses.get(name, ()))) for name, weight in weights.items()}


def _reason(weight: Array, uses: set[str]) -> str | None:
    if not uses:
        return "not stored under this name: equal to another tensor, or folded into the program"
    if weight.ndim != 2:
        return "a norm or bias" if weight.ndim == 1 else "not a matrix"
    if other := sorted(uses - {LINEAR, LOOKUP}):
        return f"not a linear matrix or an embedding table: it feeds {other[0]}"
    if weight.size <= MIN_ELEMENTS:
        return f"too small to gain from it: {weight.size:,} elements, not over {MIN_ELEMENTS:,}"
    if uses == {LOOKUP} and _is_mask(weight):
        return "a mask"
    return None


def _is_mask(table: Array) -> bool:
    """A table of two values, or of huge ones, is looked up like an embedding but is not one."""
    low, high = table.min(), table.max()
    return bool(max(-low, high) >= _MASK_MAGNITUDE or np.all((table == low) | (table == high)))


def allowed_formats(job: CompressionJob) -> dict[str, list[Format]]:
    """List the formats that each tensor may take, smallest first. Only `auto` gives more than one."""
    if job.recipe.format is None and job.budget is None:
        raise InputError("the recipe auto needs a size to aim for; add --max-size, such as --max-size 15MB")
    if job.recipe.calibrated and job.bundle.forward is not None:
        raise InputError(
            f"the recipe {job.recipe.name} calibrates through vpack's own decoder, and this model has an architecture "
            f"of its own; use a recipe with plain rounding, such as {DEFAULT_RECIPE}"
        )
    check_overrides(job.recipe, job.selected)
    allowed = {name: formats_for(job.recipe, name, job.bundle.weights[name].shape, job.holds) for name in job.selected}
    _check_budget(job, sum(stored_bytes(allowed[name][0], job.bundle.weights[name].shape) for name in allowed))
    return allowed


def formats_for(
    recipe: Recipe, name: str, shape: tuple[int, ...], holds: Callable[[Format], bool] | None
) -> list[Format]:
    return [fitted(asked, shape)] if (asked := _requested_format(recipe, name)) else candidates(shape, holds)


def tensor_choices(job: CompressionJob, formats: Mapping[str, Format]) -> dict[str, TensorChoice]:
    return {name: _choice(job, name, stored) for name, stored in formats.items()}


def block_notes(job: CompressionJob, formats: Mapping[str, Format]) -> list[str]:
    """Write a note for each shape that does not divide into the requested blocks, or whose blocks save nothing."""
    changed: dict[str, list[str]] = {}
    for name, stored in formats.items():
        if (asked := _requested_format(job.recipe, name)) and asked != stored:
            changed.setdefault(f"{_block_mismatch(job, name, asked)}, so it is stored as {stored}", []).append(name)
        shape = job.bundle.weights[name].shape
        if asked and stored.bits < 8 and (bits := 8 * stored_bytes(stored, shape) / math.prod(shape)) >= 9:
            cause = f"{stored} takes {bits:.1f} bits a weight here, and int8-b32 only 9; use larger blocks"
            changed.setdefault(cause, []).append(name)
    return [
        f"{first}{f' and {len(others)} more' if others else ''}: {cause}."
        for cause, (first, *others) in changed.items()
    ]


def check_overrides(recipe: Recipe, names: Collection[str]) -> None:
    """Refuse an override that matches no tensor, or only tensors that earlier overrides match."""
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


def _requested_format(recipe: Recipe, name: str) -> Format | None:
    return recipe.override(name) or recipe.format


def _check_budget(job: CompressionJob, needed: int) -> None:
    if job.budget is None or needed <= job.budget:
        return
    size = job.overhead + needed
    # Rounded up, so that the figure works when it is typed back in.
    remedy = f"raise --max-size to {-(-size // 10_000) / 100:.2f}MB"
    raise InputError(
        f"--max-size is {job.overhead + job.budget:,} bytes, but the smallest possible package with the recipe "
        f"{job.recipe.name} is {size:,} bytes; {remedy}"
    )


def _choice(job: CompressionJob, name: str, stored: Format) -> TensorChoice:
    asked = _requested_format(job.recipe, name)
    if pattern := next((pattern for pattern, _ in job.recipe.overrides if fnmatchcase(name, pattern)), None):
        reason = f"the override {pattern!r}"
    else:
        reason = "the recipe's format" if asked else "the best use of the size budget"
    if asked and asked != stored:
        reason += f"; {_block_mismatch(job, name, asked)}"
    if job.recipe.calibrated and stored != FP32:
        reason += "; calibrated"
    return TensorChoice(str(stored), reason, plain=stored.kind == "int" and not job.recipe.calibrated)


def _block_mismatch(job: CompressionJob, name: str, asked: Format) -> str:
    rows, columns = job.bundle.weights[name].shape
    if asked.columns and columns % asked.columns:
        return f"a width of {columns} does not divide into blocks of {asked.columns}"
    return f"a height of {rows} does not divide into blocks of {asked.rows}"
