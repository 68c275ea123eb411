"""The weights of a build: select those to compress, set up the compression job, and save the packages."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vpack.backends.protocol import PackageFunction, Stored, WeightPool
from vpack.building.convert import Functions
from vpack.compression.job import Compression, CompressionJob, allowed_formats, reasons_to_keep
from vpack.gates.results import SavedPackages
from vpack.messages import Progress, listed, size_text
from vpack.parallel import map_threads
from vpack.plugins.language import Language
from vpack.release.manifest import TensorRecord
from vpack.release.plan import BuildPlan
from vpack.types import FP32, MIN_ELEMENTS, Array, Encoded, Weights

NOT_SELECTED = "not selected by the plugin"


@dataclass(frozen=True)
class Selection:
    stored: tuple[str, ...]
    """The weights that the converted programs use."""
    selected: tuple[str, ...]
    kept: Mapping[str, str]
    """For each weight that stays FP32, the reason."""


def select_weights(plan: BuildPlan, language: Language, functions: Functions) -> Selection:
    uses = plan.backend.weight_uses(functions.values())
    reasons = reasons_to_keep(plan.bundle.weights, uses)
    eligible = tuple(name for name, reason in reasons.items() if reason is None)
    selected = language.select_quantizable(plan.bundle, eligible)
    kept = {name: reason or NOT_SELECTED for name, reason in reasons.items() if name not in selected}
    return Selection(tuple(name for name in reasons if name in uses), selected, kept)


def uncompressed_warning(weights: Weights, selection: Selection) -> str | None:
    """Warn of large weights that the converted program does not use as they are, and so holds in FP32."""

    def is_unmatched(name: str, weight: Array) -> bool:
        if weight.ndim < 2 or weight.size <= MIN_ELEMENTS or selection.kept.get(name, NOT_SELECTED) == NOT_SELECTED:
            return False
        return name in selection.stored or not any(np.array_equal(weight, weights[twin]) for twin in selection.stored)

    if not (names := [name for name, weight in weights.items() if is_unmatched(name, weight)]):
        return None
    size, total = (sum(weights[name].nbytes for name in each) for each in (names, weights))
    return (
        f"Warning: {size / total:.0%} of the weights ({size_text(size)}) stay uncompressed, as they could not be "
        f"matched to a linear layer or an embedding of the converted program: {listed(names, 4)}. "
        "Use nn.Linear and nn.Embedding, with no arithmetic on their weights; report.html has each one's reason."
    )


def save(
    plan: BuildPlan, functions: Functions, encoded: Mapping[str, Encoded], root: Path, pool: WeightPool
) -> SavedPackages:
    """Write every package that the gates need, and open what was written."""
    packages: dict[str, list[PackageFunction]] = {}
    for graph, entry in plan.gated_graphs.items():
        packages.setdefault(entry.path, []).extend(
            PackageFunction(name, functions[graph, role], entry.renamed_inputs)
            for role, name in entry.functions.items()
        )
    weights: Stored = {**plan.bundle.weights, **encoded}
    metadata = {"bundle_manifest_sha256": plan.bundle.provenance.sha256}
    map_threads(lambda path: plan.backend.save(root / path, packages[path], weights, metadata), packages)
    return SavedPackages.open(root, plan.gated_graphs, plan.bundle.config, pool)


def compression_job(plan: BuildPlan, selection: Selection, fp32: SavedPackages, progress: Progress) -> CompressionJob:
    """Work out the weights' budget from the FP32 sizes, and refuse a recipe that cannot meet it before the gates."""
    weights, texts, budget = plan.bundle.weights, plan.texts, plan.settings.max_size
    added = plan.backend.compression_overhead(plan.most_functions)
    overhead = max(fp32.sizes.values()) + sum(added - weights[name].nbytes for name in selection.selected)
    job = CompressionJob(
        bundle=plan.bundle,
        recipe=plan.recipe,
        selected=selection.selected,
        holds=plan.backend.holds,
        budget=budget - overhead if plan.recipe.format is None and budget else None,
        overhead=overhead,
        calibration=plan.settings.calibration,
        held_out=(*texts.quality, *(pool.context + text for pool in texts.scoring for text in pool.candidates)),
        readings=texts.calibration_readings or tuple(pool.reading for pool in texts.scoring if pool.reading),
        progress=progress,
    )
    allowed_formats(job)
    return job


def tensor_records(plan: BuildPlan, selection: Selection, compression: Compression) -> tuple[TensorRecord, ...]:
    records = []
    for name, weight in plan.bundle.weights.items():
        size = compression.encoded[name].nbytes if name in compression.encoded else weight.nbytes
        if choice := compression.tensor_choices.get(name):
            records.append(TensorRecord(name, weight.shape, choice.format, size, choice.reason))
        else:
            records.append(
                TensorRecord(name, weight.shape, str(FP32), size * (name in selection.stored), selection.kept[name])
            )
    return tuple(records)
