"""The gates on a whole release folder: its files, its probes on any runtime, and its package hashes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from vpack.errors import PackageError
from vpack.io.folders import MANIFEST, REPORTS
from vpack.io.hashes import folder_problems, sha256_json
from vpack.release.folder import Release
from vpack.release.manifest import NATIVE_GATE, Manifest, is_compiled
from vpack.release.probes import replay_probes
from vpack.release.report import Check, Gate


@dataclass(frozen=True)
class NativeLoad:
    """A release whose functions Core ML was asked to load. A refusal is Core ML's error message."""

    release: Release
    refusal: str | None
    compiled_refusal: str | None = None
    """Where this is set, `release` has the packages in place of the compiled models."""

    @classmethod
    def of(cls, root: Path, manifest: Manifest, require_compiled: bool) -> NativeLoad:
        """Load the models that ship. A Mac may refuse models compiled for iOS; if so, try their packages."""
        refusal = _load_functions(release := Release(root, manifest, "native"))
        if require_compiled or not (refusal and is_compiled(manifest)):
            return cls(release, refusal)
        graphs = {graph: replace(entry, compiled=None) for graph, entry in manifest.graphs.items()}
        release = Release(root, replace(manifest, graphs=graphs), "native")
        return cls(release, _load_functions(release), refusal)


def files_gate(release: Release) -> Gate:
    files = release.manifest.files
    problems = folder_problems(release.root, files, unlisted=(MANIFEST, *REPORTS))
    return Gate(
        name="files",
        summary=f"{len(files)} listed, {len(problems)} missing, changed or extra",
        checks=tuple(Check("hashes", error=problem) for problem in problems) or (Check("hashes"),),
    )


def probes_gate(release: Release) -> Gate:
    checks = replay_probes(release)
    ran = map(release.model_path, release.manifest.graphs)
    largest = max(check.figures.get("max_abs", 0.0) for check in checks)
    return Gate(
        name="probes",
        summary=f"{len(checks)} replayed, max error {largest:.1e}",
        runtime=release.runtime,
        packages={Path(path).name: sha256_json(release.manifest.files_under(path)) for path in ran},
        checks=tuple(checks),
        figures={"max_abs": largest},
    )


def package_hashes_gate(release: Release) -> Gate:
    """Check that the packages are those that the build's gates ran. The probes can miss a small change."""
    ran = {item for gate in release.manifest.gates if gate.runtime for item in gate.packages.items()}
    error = "not the package that the build's gates ran, as its hash is not among theirs; build the release again"
    hashes = package_hashes(release)
    checks = tuple(Check(name, error=None if (name, digest) in ran else error) for name, digest in hashes.items())
    summary = f"{sum(not check.error for check in checks)} of {len(checks)} packages are those that the build checked"
    return Gate(name="gated", summary=summary, packages=hashes, checks=checks)


def package_hashes(release: Release) -> dict[str, str]:
    return {Path(entry.path).name: release.package_sha256(graph) for graph, entry in release.manifest.graphs.items()}


def native_gate(load: NativeLoad) -> Gate:
    """Replay the probes on Core ML."""
    models = "the compiled models" if is_compiled(load.release.manifest) else "the packages"
    if load.refusal:
        checks = (Check(f"loading {models}", error=load.refusal),)
        return Gate(name=NATIVE_GATE, summary=f"Core ML did not load {models}", runtime="native", checks=checks)
    probes = probes_gate(load.release)
    return replace(probes, name=NATIVE_GATE, summary=f"Core ML ran {models}: {probes.summary}")


def _load_functions(release: Release) -> str | None:
    """Load every function. Give Core ML's reason if it refuses one."""
    try:
        for graph, entry in release.manifest.graphs.items():
            for name in entry.functions.values():
                release.runner(graph).program.function(name)
    except PackageError as error:
        return str(error).replace(f"{release.root}/", "")
    return None
