"""The compression stage: choose the tensors, hand them over within the budget, and list what became of each."""

from collections.abc import Mapping
from dataclasses import dataclass

from vpack.compression import Compression, Job
from vpack.compression.selection import reasons_to_keep
from vpack.config.settings import Settings
from vpack.contracts.progress import Progress
from vpack.contracts.recipe import FP32
from vpack.coreml.converted import weight_uses
from vpack.pipeline.conversion import Functions
from vpack.pipeline.inputs import Inputs
from vpack.plugins.language import Language
from vpack.release.manifest import TensorRecord

# What compressing one tensor adds besides its data: two more blobs with their headers and padding, and in
# each function the longer operations that decode it.
_BLOB_BYTES, _OPERATION_BYTES = 3 * 128, 512
NOT_SELECTED = "not selected by the plugin"


@dataclass(frozen=True)
class Selection:
    stored: tuple[str, ...]
    """The weights that the programs hold."""
    selected: tuple[str, ...]
    kept: Mapping[str, str]
    """Each of the other weights, with the reason."""


def select_weights(language: Language, inputs: Inputs, functions: Functions) -> Selection:
    uses = weight_uses(functions.values())
    reasons = reasons_to_keep(inputs.bundle.weights, uses)
    eligible = tuple(name for name, reason in reasons.items() if reason is None)
    selected = language.select_quantizable(inputs.bundle, eligible)
    kept = {name: reason or NOT_SELECTED for name, reason in reasons.items() if name not in selected}
    return Selection(tuple(name for name in reasons if name in uses), selected, kept)


def compression_job(
    inputs: Inputs, settings: Settings, selection: Selection, fp32_size: int, functions: int, progress: Progress
) -> Job:
    """`fp32_size` is that of the largest FP32 package to ship, and `functions` the most that one package has."""
    weights, texts = inputs.bundle.weights, inputs.texts
    overhead = fp32_size + sum(
        _BLOB_BYTES + functions * _OPERATION_BYTES - weights[name].nbytes for name in selection.selected
    )
    is_auto = inputs.recipe.format is None
    return Job(
        bundle=inputs.bundle,
        recipe=inputs.recipe,
        selected=selection.selected,
        budget=settings.max_size - overhead if is_auto and settings.max_size else None,
        overhead=overhead,
        calibration=settings.calibration,
        held_out=(*texts.quality, *(pool.context + text for pool in texts.scoring for text in pool.candidates)),
        progress=progress,
    )


def tensor_records(inputs: Inputs, selection: Selection, compression: Compression) -> tuple[TensorRecord, ...]:
    records = []
    for name, weight in inputs.bundle.weights.items():
        size = compression.encoded[name].nbytes if name in compression.encoded else weight.nbytes
        if treatment := compression.treatments.get(name):
            records.append(TensorRecord(name, weight.shape, treatment.format, size, treatment.reason))
        else:
            records.append(
                TensorRecord(name, weight.shape, str(FP32), size * (name in selection.stored), selection.kept[name])
            )
    return tuple(records)
