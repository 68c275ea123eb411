"""Turn a staged release into a compiled one: the models, the replay on Core ML, and the documents anew."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vpack import host
from vpack.contracts.progress import Progress, Step
from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGES, RESOURCES
from vpack.coreml.compile import compile_package
from vpack.files.folders import Stage
from vpack.pipeline.documents import file_sizes, listed_files, write_documents
from vpack.pipeline.native_gate import pass_native_gate
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.release.native_record import COMPILED_CHECK, NATIVE_GATE, portable_gates
from vpack.release.probes import read_probes
from vpack.release.report import Report
from vpack.runtime.folder import temporary_copy

_NO_CORE_ML = "compiled, but this machine has no Core ML of macOS 15 or later to replay the probes on"


def compile_stage(stage: Stage, language: Language, output: Path, progress: Progress, require_compiled: bool) -> None:
    """If the replay fails, the reports go beside `output`. An earlier compile's results are replaced."""
    root, started = stage.folder, time.perf_counter()
    report = _without_native_gate(Report.read(root))
    progress(Step("Compiling"))
    manifest = _with_compiled_models(stage, Manifest.read(root))
    if host.has_core_ml():
        report = pass_native_gate(root, manifest, report, output, progress, require_compiled)
        manifest = replace(manifest, gates=(*manifest.gates, report.gates[-1].record))

    progress(Step("Writing the client documents"))
    # On the portable runtime, as in a build: compiling changes names and hashes, and no expected value.
    manifest = write_documents(Release(root, manifest, "portable"), language, read_probes(root).texts)
    timings = {**report.timings, "Compiling": round(time.perf_counter() - started, 3)}
    replace(report, sizes=file_sizes(manifest), timings=timings).write(root)


def _without_native_gate(report: Report) -> Report:
    not_run = {name: reason for name, reason in report.not_run.items() if name != COMPILED_CHECK}
    return replace(report, gates=portable_gates(report.gates), not_run=not_run | {NATIVE_GATE: _NO_CORE_ML})


def _with_compiled_models(stage: Stage, manifest: Manifest) -> Manifest:
    """Put each compiled model in its package's place, and take away the documents that name the packages."""
    root, graphs = stage.folder, {}
    for document in manifest.documents:
        (root / document).unlink()
    for earlier in {entry.compiled for entry in manifest.graphs.values() if entry.compiled}:
        shutil.rmtree(root / earlier)
    (root / PACKAGES).mkdir(exist_ok=True)
    for graph, entry in manifest.graphs.items():
        name = PurePosixPath(entry.path)
        package, compiled = f"{PACKAGES}/{name.name}", f"{RESOURCES}/{name.stem}{COMPILED_SUFFIX}"
        if not (root / compiled).exists():  # merged graphs share one
            (root / entry.path).rename(root / package)
            with temporary_copy(root / package) as copy:
                compile_package(copy, Path(tempfile.mkdtemp(dir=stage.scratch))).rename(root / compiled)
        graphs[graph] = replace(entry, path=package, compiled=compiled)
    # The packages keep the hashes that the gates are bound to, so running one shows if it has changed since.
    gated = {
        f"{graphs[graph].path}/{name}": record
        for graph, entry in manifest.graphs.items()
        for name, record in manifest.files_under(entry.path).items()
    }
    gates = portable_gates(manifest.gates)
    return replace(manifest, graphs=graphs, gates=gates, documents=(), files=listed_files(root, gated))
