"""From a recipe to encoded matrices."""

from vpack.compression.job import Compression, Job
from vpack.compression.plain import round_plainly
from vpack.compression.plan import allowed_formats, block_notes, treatments
from vpack.contracts.progress import Step
from vpack.contracts.recipe import FP32


def compress(job: Job) -> Compression:
    """Choose a format and values for each selected matrix. Bad input is refused before any long work."""
    allowed = allowed_formats(job)
    if job.recipe.calibrated and any(formats != [FP32] for formats in allowed.values()):
        from vpack.compression.calibrated import compress_calibrated  # loads torch

        return compress_calibrated(job, allowed)
    formats, encoded = {name: choices[0] for name, choices in allowed.items()}, {}
    for done, (name, stored) in enumerate(formats.items()):
        job.progress(Step("Compressing", done, len(formats)))
        if stored != FP32:
            encoded[name] = round_plainly(job.bundle.weights[name], stored)
    notes = block_notes(job, formats)
    if job.calibration is not None:
        notes.append(f"The calibration file was not used: the recipe {job.recipe.name} calibrates nothing here.")
    return Compression(encoded, treatments(job, formats), tuple(notes))
