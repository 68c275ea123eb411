"""Turn a staged release into a compiled one: the models, the replay on Core ML, and the documents anew."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vpack.contracts.progress import Progress, Step
from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGES, RESOURCES
from vpack.coreml.compile import compile_package
from vpack.errors import PackageError
from vpack.files.folders import Stage
from vpack.pipeline.documents import file_sizes, listed_files, write_documents
from vpack.pipeline.failures import kept_failure
from vpack.pipeline.verify import probes_gate
from vpack.plugins.language import Language
from vpack.release.folder import NATIVE_GATE, Release
from vpack.release.manifest import Manifest
from vpack.release.probes import read_probes
from vpack.release.report import Gate, Report
from vpack.runtime import available_runtimes

COMPILED_CHECK = "compiled models"
_NO_CORE_ML = "compiled, but this machine has no Core ML to replay the probes on"


def compile_stage(stage: Stage, language: Language, output: Path, progress: Progress) -> None:
    """If the replay fails, the reports go beside `output`. An earlier compile's results are replaced."""
    root, started = stage.folder, time.perf_counter()
    report = Report.read(root)
    progress(Step("Compiling"))
    manifest = _with_compiled_models(stage, Manifest.read(root))
    gates = tuple(gate for gate in report.gates if gate.name != NATIVE_GATE)
    not_run = {name: reason for name, reason in report.not_run.items() if name not in (NATIVE_GATE, COMPILED_CHECK)}
    if "native" in available_runtimes():
        progress(Step("Replaying the probes on Core ML"))
        gate, refusal = _native_gate(root, manifest)
        gates, not_run = (*gates, gate), not_run | ({COMPILED_CHECK: refusal} if refusal else {})
        if not gate.passed:
            cause = f"the native gate failed in {gate.failures[0]}"
            raise kept_failure(cause, "Nothing was changed", replace(report, gates=gates, not_run=not_run), output)
        manifest = replace(manifest, gates=(*manifest.gates, gate.record))
    else:
        not_run[NATIVE_GATE] = _NO_CORE_ML

    progress(Step("Writing the client documents"))
    # On the portable runtime, as in a build: compiling changes names and hashes, and no expected value.
    manifest = write_documents(Release(root, manifest, "portable"), language, read_probes(root).texts)
    timings = {**report.timings, "Compiling": round(time.perf_counter() - started, 3)}
    replace(report, gates=gates, not_run=not_run, sizes=file_sizes(manifest), timings=timings).write(root)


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
            compile_package(root / package, Path(tempfile.mkdtemp(dir=stage.scratch))).rename(root / compiled)
        graphs[graph] = replace(entry, path=package, compiled=compiled)
    # The packages keep the hashes that the gates are bound to, so running one shows if it has changed since.
    gated = {
        f"{graphs[graph].path}/{name}": record
        for graph, entry in manifest.graphs.items()
        for name, record in manifest.files_under(entry.path).items()
    }
    gates = tuple(gate for gate in manifest.gates if gate.name != NATIVE_GATE)
    return replace(manifest, graphs=graphs, gates=gates, documents=(), files=listed_files(root, gated))


def _native_gate(root: Path, manifest: Manifest) -> tuple[Gate, str | None]:
    """The probes on the models that ship; if this Mac will not load those, on the packages, with the reason."""
    release, ran, refusal = Release(root, manifest, "native"), "the compiled models", None
    try:
        for graph, entry in manifest.graphs.items():
            for name in entry.functions.values():
                release.runner(graph).program.function(name)
    except PackageError as error:
        graphs = {graph: replace(entry, compiled=None) for graph, entry in manifest.graphs.items()}
        release, ran = Release(root, replace(manifest, graphs=graphs), "native"), "the packages"
        refusal = f"this Mac did not load them, so test them on iOS ({str(error).replace(f'{root}/', '')})"
    gate = probes_gate(release)
    return replace(gate, name=NATIVE_GATE, summary=f"Core ML ran {ran}: {gate.summary}"), refusal
