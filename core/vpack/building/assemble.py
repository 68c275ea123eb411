"""Assemble a build's results: run the gates, make the report, and write the release's files."""

import platform
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from vpack.backends.protocol import Backend, WeightPool
from vpack.building.job import GateFailedError
from vpack.building.versions import building_libraries, versions
from vpack.gates import not_run, run_gates
from vpack.gates.expected import plain_reader
from vpack.gates.quality import guessing_warning, unusual_loss
from vpack.gates.results import BuildResult, SavedToShip
from vpack.gates.strict import noise_of
from vpack.gates.tokenizer import loss_note
from vpack.graphs.checks.calls import CallPlan
from vpack.io.folders import LEXICON_LICENCE, LEXICON_TABLE
from vpack.messages import Progress, Step
from vpack.model.weights import model_sha256
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.release.manifest import NATIVE_GATE, Manifest, listed_files
from vpack.release.plan import BuildPlan
from vpack.release.probes import write_probes
from vpack.release.report import Gate, Report
from vpack.types import RESOURCES, FixtureTexts

_NO_MAC = "needs Core ML: run `vpack compile` on macOS 15 or later with Xcode"
_NO_DEVICE = "a phone has other kernels than this machine: check the fixtures in the app"
_CPU_INFO = Path("/proc/cpuinfo")
STARTER_NOTE = (
    "This is the starter model. `vpack train --from starter` adapts it to your text; --source builds another."
)


class StageTimer:
    """Passes progress on, and times each stage for the report."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._starts = progress, list[tuple[str, float]]()

    def __call__(self, step: Step) -> None:
        if not self._starts or self._starts[-1][0] != step.stage:
            self._starts.append((step.stage, time.perf_counter()))
        self._progress(step)

    def start(self, stage: str) -> None:
        self(Step(stage))

    def seconds(self) -> dict[str, float]:
        timings: dict[str, float] = {}
        for (stage, start), (_, end) in pairwise([*self._starts, ("", time.perf_counter())]):
            timings[stage] = round(timings.get(stage, 0) + end - start, 3)
        return timings


def require_gates(result: BuildResult, earlier: Sequence[Gate], timer: StageTimer) -> tuple[Gate, ...]:
    """Run the gates for a step's result, and return them after the earlier ones. Raise if one fails."""
    gates = run_gates(result, earlier, timer)
    if failed := next((gate for gate in gates if not gate.passed), None):
        raise GateFailedError(failed, make_report(result, gates, timer))
    return gates


def release_notes(result: BuildResult, gates: Sequence[Gate]) -> tuple[str, ...]:
    plan = result.plan
    notes = [STARTER_NOTE if plan.bundle.provenance.starter else None, *plan.bundle.notes, *plan.names.notes]
    notes += (loss_note(gate, plan.bundle.tokenizer) for gate in gates if gate.name == "tokenizer")
    notes.append(noise_of(gates).note)
    if isinstance(result, SavedToShip):
        notes += result.compression.notes
        quality = next((gate for gate in gates if gate.name == "quality" and gate.passed), None)
        if quality and (plan.bundle.texts or plan.settings.texts):
            notes.append(guessing_warning(quality.figures["fp32_loss"], plan.bundle.config.vocab_size))
        if quality and result.compression.encoded and plan.settings.limits.mean_kl is None:
            notes.append(unusual_loss(quality.figures["mean_kl"], result.compression.encoded.values()))
    return tuple(filter(None, notes))


def make_report(result: BuildResult, gates: Sequence[Gate], timer: StageTimer) -> Report:
    """Report on a build as far as it has come."""
    plan, shipped = result.plan, result if isinstance(result, SavedToShip) else None
    compression = {key: getattr(shipped.compression, key) for key in ("calibration", "curve")} if shipped else {}
    return Report(
        language=plan.language,
        model_version=plan.model_version,
        recipe=plan.recipe.name,
        starter=plan.bundle.provenance.starter,
        runtime=plan.backend.runtimes()[0],
        notes=release_notes(result, gates),
        gates=tuple(gates),
        not_run=not_run(plan, gates) | _not_run_here(plan.backend, gates),
        sizes=shipped.packages.sizes if shipped else {},
        tensors=shipped.tensors if shipped else (),
        compression=compression,
        memory=shipped.packages.memory if shipped else {},
        footprint=shipped.estimator.within(plan.memory_budget) if shipped else None,
        timings=timer.seconds(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        host={
            "system": platform.system(),
            "machine": platform.machine(),
            "processor": _processor(),
            "python": platform.python_version(),
        },
    )


def _processor() -> str:
    """Name the processor and its vector instructions. BLAS picks its kernels by both, and those decide the bytes."""
    import torch  # a build has loaded it; `vpack compile` must not

    listed = _CPU_INFO.is_file() and re.search(r"model name\s*: (.*)", _CPU_INFO.read_text())
    return f"{listed[1] if listed else platform.processor()} ({torch.backends.cpu.get_cpu_capability()})"


def _not_run_here(backend: Backend, gates: Sequence[Gate]) -> dict[str, str]:
    """Name the check that comes after a build: on a Mac for a format that is compiled there, or else on a device."""
    if not backend.compiler:
        return {"device": _NO_DEVICE}
    stopped_on_a_mac = "native" in backend.runtimes() and not all(gate.passed for gate in gates)
    return {NATIVE_GATE: "an earlier gate failed" if stopped_on_a_mac else _NO_MAC}


def place_resources(shipped: SavedToShip, gates: Sequence[Gate], root: Path, pool: WeightPool) -> Release:
    """Move the packages into the release, add the other resources, and open the result on the gates' runtime."""
    plan, bundle = shipped.plan, shipped.plan.bundle
    (shipped.packages.root / RESOURCES).rename(root / RESOURCES)
    tokenizer = f"{RESOURCES}/{plan.names.tokenizer}"
    for name, content in bundle.tokenizer.files.items():
        path = root / tokenizer / name if len(bundle.tokenizer.files) > 1 else root / tokenizer
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    for name, content in bundle.resources.items():
        (root / RESOURCES / name).write_bytes(content)
    if plan.lexicon:
        (root / LEXICON_TABLE).write_bytes(plan.lexicon.table)
    if plan.lexicon and plan.lexicon.licence:
        (root / LEXICON_LICENCE).write_bytes(f"{plan.lexicon.licence}\n".encode())
    quality = next((gate for gate in gates if gate.name == "quality"), None)
    manifest = Manifest(
        language=plan.language,
        model_version=plan.model_version,
        recipe=plan.recipe.name,
        provenance=bundle.provenance,
        source_sha256=bundle.sha256,
        model_sha256=model_sha256(plan.whole, plan.by_content),
        config=bundle.config,
        text_rules=bundle.rules,
        compared=bundle.compared,
        allowance=noise_of(gates).allowance,
        memory_budget=plan.memory_budget,
        lexicon=plan.lexicon.record if plan.lexicon else None,
        tokenizer=tokenizer,
        client_manifest=plan.names.manifest,
        client_fixtures=plan.names.fixtures,
        graphs=plan.graphs,
        tensors=shipped.tensors,
        gates=tuple(gate.record for gate in gates),
        strict_fp32_alignment_passed=quality is None or quality.figures["strict_fp32"]["passed"],
        notes=release_notes(shipped, gates),
        hooks={},
        versions=versions(building_libraries(plan.backend)),
        files=listed_files(root),
    )
    # Not on Core ML even on a Mac, so that the probes and fixtures come from one runtime everywhere.
    return Release(root, manifest, shipped.packages.runtime, pool)


def record_probes(release: Release, plan: BuildPlan, calls: CallPlan) -> None:
    read = plain_reader(plan.bundle, plan.bundle.weights)
    write_probes(release, plan.texts, calls, lambda ids: read(ids)[0])


def write_documents(release: Release, language: Language, texts: FixtureTexts) -> Manifest:
    documents = language.client_documents(release, texts)
    for document in documents:
        (release.root / document.path).parent.mkdir(parents=True, exist_ok=True)
        (release.root / document.path).write_bytes(document.content)
    manifest = replace(
        release.manifest,
        documents=tuple(document.path for document in documents),
        hooks=dict(sorted({**release.manifest.hooks, **language.answered_by}.items())),
        files=listed_files(release.root, dict(release.manifest.files)),
    )
    manifest.write(release.root)
    return manifest
