"""Calibrated compression: measure the Fisher information on text, choose formats for `auto`, and round with GPTQ."""

from collections import Counter
from collections.abc import Callable, Mapping
from threading import Lock
from typing import TypeVar

from vpack.compression.calibration import calibration_for
from vpack.compression.fisher import measure_fisher
from vpack.compression.formats import CurvePoint, FormatOption, allocate, curve, stored_bytes
from vpack.compression.gptq import gptq_round
from vpack.compression.grid import Grid, Importance, fit_grid
from vpack.compression.job import Compression, CompressionJob, block_notes, tensor_choices
from vpack.messages import Step
from vpack.parallel import map_threads, single_threaded
from vpack.types import FP32, Encoded, Format

Result = TypeVar("Result")


def compress_calibrated(job: CompressionJob, allowed: Mapping[str, list[Format]]) -> Compression:
    """Compress each tensor to one of its `allowed` formats, which are listed smallest first."""
    weights = job.bundle.weights
    lossy = [name for name, formats in allowed.items() if formats != [FP32]]

    def grid(name: str, stored: Format) -> Grid:
        return fit_grid(weights[name], stored, Importance(*(factor.costs for factor in factors[name])))

    def options_for(name: str) -> list[FormatOption]:
        options = []
        for stored in allowed[name]:
            loss = 0 if stored == FP32 else grid(name, stored).loss
            options.append(FormatOption(stored, stored_bytes(stored, weights[name].shape), loss))
        return options

    def encode(name: str) -> Encoded:
        fitted = grid(name, formats[name])
        return fitted.encode(gptq_round(weights[name], fitted, *factors.pop(name)))

    with single_threaded():
        calibration = calibration_for(job)
        sums = measure_fisher(job.bundle, lossy, calibration.windows, job.progress)
        factors = _for_each(job, "Factoring", lossy, lambda name: sums.pop(name).factors())
        formats = {name: choices[0] for name, choices in allowed.items()}
        points: tuple[CurvePoint, ...] = ()
        notes = list(calibration.notes)
        if job.recipe.format is None and job.budget is not None:
            options = _for_each(job, "Comparing formats", list(allowed), options_for)
            chosen = allocate(options, job.budget)
            formats = {name: option.format for name, option in chosen.items()}
            points = curve(options, chosen, job.overhead)
            shares = Counter(stored.bits for stored in formats.values())
            listed = ", ".join(f"{count} at {bits}" for bits, count in sorted(shares.items()))
            notes.append(f"auto stores matrices in these bits: {listed}. report.html gives each one's format.")
        encoded = _for_each(job, "Rounding", [name for name in lossy if formats[name] != FP32], encode)
    notes += block_notes(job, formats)
    return Compression(encoded, tensor_choices(job, formats), tuple(notes), points, calibration.record)


def _for_each(
    job: CompressionJob, stage: str, names: list[str], function: Callable[[str], Result]
) -> dict[str, Result]:
    lock, done = Lock(), 0

    def run(name: str) -> Result:
        nonlocal done
        result = function(name)
        with lock:
            done += 1
            job.progress(Step(stage, done, len(names)))
        return result

    job.progress(Step(stage, 0, len(names)))
    return dict(zip(names, map_threads(run, names), strict=True))
