"""Finish a release on a Mac: compile the models, replay the probes on Core ML, and rewrite the client documents."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vpack.building.assemble import write_documents
from vpack.building.job import BuildJob, write_failure_report
from vpack.gates import run_gates
from vpack.gates.release import NativeLoad
from vpack.io.folders import Staging
from vpack.messages import Progress, Step
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.release.manifest import COMPILED_CHECK, NATIVE_GATE, Manifest, backend_of, file_sizes, listed_files
from vpack.release.probes import read_probes
from vpack.release.report import Report, portable_gates
from vpack.types import PACKAGES, RESOURCES

_NO_CORE_ML = "compiled, but this machine has no Core ML of macOS 15 or later to replay the probes on"


def finish_on_a_mac(job: BuildJob, staging: Staging) -> None:
    """Compile a new release that has passed the portable gates, or else only replay its probes on Core ML."""
    root, output, started = staging.folder, job.settings.destination, time.perf_counter()
    if job.will_compile:
        compile_staged(staging, job.language, output, job.progress, job.settings.require_compiled)
        return
    # Only the report records this gate, so that no hashed file depends on whether the machine has Core ML.
    report = _pass_native_gate(root, Manifest.read(root), Report.read(root), output, job.progress, False)
    timings = {**report.timings, "Replaying the probes on Core ML": round(time.perf_counter() - started, 3)}
    replace(report, timings=timings).write(root)


def _pass_native_gate(
    root: Path, manifest: Manifest, report: Report, output: Path, progress: Progress, require_compiled: bool
) -> Report:
    """Run the native gate and append it to the report. If it fails, write that report beside `output`, and raise."""
    progress(Step("Replaying the probes on Core ML"))
    [gate] = run_gates(load := NativeLoad.of(root, manifest, require_compiled))
    not_run = {name: reason for name, reason in report.not_run.items() if name != NATIVE_GATE}
    not_run |= {COMPILED_CHECK: load.compiled_refusal} if load.compiled_refusal else {}
    report = replace(report, gates=(*report.gates, gate), not_run=not_run)
    if not gate.passed:
        raise write_failure_report(
            f"the native gate failed in {gate.failures[0]}", "Nothing was changed", report, output
        )
    return report


def compile_staged(
    staging: Staging, language: Language, output: Path, progress: Progress, require_compiled: bool
) -> None:
    """Compile the staged release, replacing any earlier compile. A failed replay's reports go beside `output`."""
    root, started = staging.folder, time.perf_counter()
    report = _without_native_gate(Report.read(root))
    progress(Step("Compiling"))
    manifest = _with_compiled_models(staging, Manifest.read(root))
    if "native" in backend_of(manifest).runtimes():
        report = _pass_native_gate(root, manifest, report, output, progress, require_compiled)
        manifest = replace(manifest, gates=(*manifest.gates, report.gates[-1].record))

    progress(Step("Writing the client documents"))
    # On the portable runtime, as in a build, so that compiling changes names and hashes but no expected value.
    manifest = write_documents(Release(root, manifest, "portable"), language, read_probes(root).texts)
    timings = {**report.timings, "Compiling": round(time.perf_counter() - started, 3)}
    replace(report, sizes=file_sizes(manifest), timings=timings).write(root)


def _without_native_gate(report: Report) -> Report:
    not_run = {name: reason for name, reason in report.not_run.items() if name != COMPILED_CHECK}
    return replace(report, gates=portable_gates(report.gates), not_run=not_run | {NATIVE_GATE: _NO_CORE_ML})


def _with_compiled_models(staging: Staging, manifest: Manifest) -> Manifest:
    """Put each compiled model in its package's place, and delete the documents that name the packages."""
    root, compiler, graphs = staging.folder, backend_of(manifest).compiler, {}
    assert compiler is not None
    for document in manifest.documents:
        (root / document).unlink()
    for earlier in {entry.compiled for entry in manifest.graphs.values() if entry.compiled}:
        shutil.rmtree(root / earlier)
    (root / PACKAGES).mkdir(exist_ok=True)
    for graph, entry in manifest.graphs.items():
        name = PurePosixPath(entry.path)
        package, compiled = f"{PACKAGES}/{name.name}", f"{RESOURCES}/{name.stem}{compiler.suffix}"
        if not (root / compiled).exists():  # merged graphs share one
            (root / entry.path).rename(root / package)
            compiler.compile(root / package, Path(tempfile.mkdtemp(dir=staging.scratch))).rename(root / compiled)
        graphs[graph] = replace(entry, path=package, compiled=compiled)
    # Keep the hashes that the gates recorded, so that a package changed since then fails when it is opened.
    gated = {
        f"{graphs[graph].path}/{name}": record
        for graph, entry in manifest.graphs.items()
        for name, record in manifest.files_under(entry.path).items()
    }
    gates = portable_gates(manifest.gates)
    return replace(manifest, graphs=graphs, gates=gates, documents=(), files=listed_files(root, gated))
