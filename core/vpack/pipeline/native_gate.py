"""The gate `native`: a staged release's probes, replayed on Core ML."""

from dataclasses import replace
from pathlib import Path

from vpack.contracts.progress import Progress, Step
from vpack.errors import PackageError
from vpack.pipeline.failures import kept_failure
from vpack.pipeline.verify import probes_gate
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.release.native_record import COMPILED_CHECK, NATIVE_GATE
from vpack.release.report import Check, Gate, Report


def pass_native_gate(
    root: Path, manifest: Manifest, report: Report, output: Path, progress: Progress, require_compiled: bool = False
) -> Report:
    """Give the report with the gate as its last. If the gate fails, keep that report beside `output`, and raise.

    It runs the models that ship. A Mac need not load those that are compiled for iOS; then it runs their packages,
    unless `require_compiled` forbids that.
    """
    progress(Step("Replaying the probes on Core ML"))
    not_run = {name: reason for name, reason in report.not_run.items() if name != NATIVE_GATE}
    compiled = any(entry.compiled for entry in manifest.graphs.values())
    release = Release(root, manifest, "native")
    refusal = _load_functions(release)
    if refusal and compiled and not require_compiled:
        not_run[COMPILED_CHECK] = refusal
        graphs = {graph: replace(entry, compiled=None) for graph, entry in manifest.graphs.items()}
        release, compiled = Release(root, replace(manifest, graphs=graphs), "native"), False
        refusal = _load_functions(release)
    models = "the compiled models" if compiled else "the packages"
    if refusal:
        checks = (Check(f"loading {models}", error=refusal),)
        gate = Gate(name=NATIVE_GATE, summary=f"Core ML did not load {models}", runtime="native", checks=checks)
    else:
        probes = probes_gate(release)
        gate = replace(probes, name=NATIVE_GATE, summary=f"Core ML ran {models}: {probes.summary}")
    report = replace(report, gates=(*report.gates, gate), not_run=not_run)
    if not gate.passed:
        raise kept_failure(f"the native gate failed in {gate.failures[0]}", "Nothing was changed", report, output)
    return report


def _load_functions(release: Release) -> str | None:
    """Load every function. Give Core ML's reason if it refuses one."""
    try:
        for graph, entry in release.manifest.graphs.items():
            for name in entry.functions.values():
                release.runner(graph).program.function(name)
    except PackageError as error:
        return str(error).replace(f"{release.root}/", "")
    return None
