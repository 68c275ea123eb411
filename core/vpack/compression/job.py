"""What the compressor is asked, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vpack.contracts.bundle import Bundle
from vpack.contracts.encoded import Encoded
from vpack.contracts.progress import Progress, silent
from vpack.contracts.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Job:
    bundle: Bundle
    recipe: Recipe
    selected: tuple[str, ...]
    """The names of the matrices to compress."""
    budget: int | None = None
    """The bytes that the selected tensors may take in all: `Encoded.nbytes`, or 4 an element in FP32."""
    overhead: int = 0
    """The package's other bytes, so that messages and the curve can speak of package sizes."""
    calibration: Path | None = None
    """A text file. None is seeded samples of the model itself."""
    held_out: tuple[str, ...] = ()
    """The quality gate's texts, which calibration must not overlap."""
    progress: Progress = silent


@dataclass(frozen=True)
class Treatment:
    """How one selected tensor is stored, and why."""

    format: str
    reason: str
    plain: bool = False
    """Whether it was plainly rounded onto a uniform grid, and so lies within half a step of the source."""


@dataclass(frozen=True)
class CurvePoint:
    """A package size that `auto` could reach, with the loss that it estimates there."""

    bytes: int
    estimated_kl: float
    chosen: bool = False


@dataclass(frozen=True)
class CalibrationRecord:
    source: Literal["file", "samples"]
    tokens: int
    sha256: str
    """The hash of the token ids that were used."""


@dataclass(frozen=True)
class Compression:
    encoded: Mapping[str, Encoded]
    """A selected tensor that stays in FP32 is absent."""
    treatments: Mapping[str, Treatment]
    notes: tuple[str, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    calibration: CalibrationRecord | None = None
