"""Finish a release on a Mac: compile the models, replay the probes on Core ML, and rewrite the client documents.

The work is done on a staged copy, so the release stays valid whatever fails.
"""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vpack.building.assemble import write_documents
from vpack.building.job import BuildJob, Built, remove_failure, require_compiler_and_core_ml, write_failure_report
from vpack.errors import CheckError, InputError
from vpack.gates import run_gates
from vpack.gates.release import NativeLoad, files_gate
from vpack.io.folders import MANIFEST, Staging, staged_folder
from vpack.messages import Progress, Step, silent
from vpack.parallel import exclusive
from vpack.plugins.discovery import installed_languages
from vpack.plugins.language import DEFAULT, Language, load_language
from vpack.release.folder import Release, open_as_gated
from vpack.release.manifest import COMPILED_CHECK, NATIVE_GATE, Manifest, backend_of, file_sizes, listed_files
from vpack.release.probes import read_probes
from vpack.release.report import REPORT, Report, portable_gates
from vpack.types import PACKAGES, RESOURCES

_NO_CORE_ML = "compiled, but this machine has no Core ML of macOS 15 or later to replay the probes on"


@exclusive()
def compile(
    folder: Path | str, *, language: Language | None = None, require_compiled: bool = False, progress: Progress = silent
) -> Built:
    """Put compiled models in place of a release's packages, and replay its probes on Core ML.

    `language` is for a release that was built with a plugin that is not installed. With `require_compiled`, Core ML
    must run the compiled models themselves, not their packages. A changed file, a failure of the compiler or a failed
    replay raises `CheckError`, and a machine without Xcode `InputError`.
    """
    release = open_as_gated(folder)
    root, manifest, backend = release.root, release.manifest, backend_of(release.manifest)
    if not backend.compiler:
        raise InputError(
            f"{root}: is a {backend.title} release, and `vpack compile` is for Core ML releases; "
            f"bundle its {backend.package_suffix} packages as they are"
        )
    if require_compiled:
        require_compiler_and_core_ml(backend)
    backend.compiler.require()
    language = language or _documents_plugin(release)
    progress(Step("Checking the hashes"))
    if failures := files_gate(release).failures:
        raise CheckError(f"{failures[0].error}. Nothing was compiled")
    Report.read(root)  # if it is missing or damaged, the error should name this path and not the copy's
    with staged_folder(root, force=True) as staging:
        for name in (MANIFEST, REPORT, *manifest.files):
            (staging.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, staging.folder / name)
        _compile_staged(staging, language, root, progress, require_compiled)
        if Manifest.read(root) != manifest:
            raise InputError(f"{root}: another run replaced it while it was being compiled; compile it again")
        built = Built(root, Manifest.read(staging.folder), Report.read(staging.folder))
    remove_failure(root)
    return built


def finish_on_a_mac(job: BuildJob, staging: Staging) -> None:
    """Compile a new release that has passed the portable gates, or else only replay its probes on Core ML."""
    root, output, started = staging.folder, job.settings.destination, time.perf_counter()
    if job.will_compile:
        _compile_staged(staging, job.language, output, job.progress, job.settings.require_compiled)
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


def _documents_plugin(release: Release) -> Language:
    """Load the plugin that wrote the client documents in the build. The generic documents need none."""
    code, provider = release.manifest.language, release.manifest.hooks.get("client_documents", DEFAULT)
    if provider == DEFAULT:
        return Language.of_defaults(code)
    distribution = provider.partition(" ")[0]
    if not any((entry.code, entry.distribution) == (code, distribution) for entry in installed_languages()):
        raise InputError(
            f"{release.root}: its client documents must be written again by the plugin that built it, "
            f"{provider} (language {code!r}), which is not installed; install it on this machine"
        )
    return load_language(code)


def _compile_staged(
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
