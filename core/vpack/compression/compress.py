"""From a recipe to encoded matrices."""

from vpack.compression.job import Compression, Job
from vpack.compression.plain import round_plainly
from vpack.compression.plan import block_notes, check_budget, fixed_formats, treatment
from vpack.contracts.progress import Step
from vpack.contracts.recipe import FP32
from vpack.errors import InputError


def compress(job: Job) -> Compression:
    """Choose a format and values for each selected matrix. Bad input is refused before any long work."""
    formats = fixed_formats(job)
    if job.recipe.calibrated:
        raise InputError(f"the recipe {job.recipe.name} is not available yet; use one with plain rounding")
    check_budget(job, formats)
    encoded = {}
    for done, (name, stored) in enumerate(formats.items()):
        job.progress(Step("Compressing", done, len(formats)))
        if stored != FP32:
            encoded[name] = round_plainly(job.bundle.weights[name], stored)
    treatments = {name: treatment(job, name, stored) for name, stored in formats.items()}
    return Compression(encoded, treatments, tuple(block_notes(job, formats)))
