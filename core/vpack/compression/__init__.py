"""Compression: a format for each selected matrix, and the values to store in it."""

from vpack.compression.job import Compression, CompressionJob, allowed_formats, block_notes, tensor_choices
from vpack.compression.round_to_nearest import round_to_nearest
from vpack.messages import Step
from vpack.types import FP32


def compress(job: CompressionJob) -> Compression:
    """Choose a format and values for each selected matrix. Bad input is refused before any long work."""
    allowed = allowed_formats(job)
    if job.recipe.calibrated and any(formats != [FP32] for formats in allowed.values()):
        from vpack.compression.calibrated import compress_calibrated  # loads torch

        return compress_calibrated(job, allowed)
    formats, encoded = {name: choices[0] for name, choices in allowed.items()}, {}
    for done, (name, stored) in enumerate(formats.items()):
        job.progress(Step("Compressing", done, len(formats)))
        if stored != FP32:
            encoded[name] = round_to_nearest(job.bundle.weights[name], stored)
    notes = block_notes(job, formats)
    if job.calibration is not None:
        notes.append(f"The calibration file was not used: the recipe {job.recipe.name} calibrates nothing here.")
    return Compression(encoded, tensor_choices(job, formats), tuple(notes))
