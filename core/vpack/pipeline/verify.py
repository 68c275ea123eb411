"""Check a release from its folder alone: hashes, the lint, the probes replayed, and the gates' records."""

from dataclasses import dataclass
from pathlib import Path

from vpack.errors import PackageError
from vpack.files.folders import MANIFEST, REPORTS
from vpack.files.hashes import folder_problems, sha256_json
from vpack.gates.lint import lint_checks, lint_summary
from vpack.release.folder import Release
from vpack.release.native_record import refused_models
from vpack.release.probes import replay_probes
from vpack.release.report import Check, Gate
from vpack.runtime import Package


@dataclass(frozen=True)
class Verification:
    runtime: str
    gates: tuple[Gate, ...]
    not_run: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)


def verify(folder: Path | str, runtime: str | None = None) -> Verification:
    """A folder that is no release raises `InputError`; one that fails a check gives `passed` False."""
    release = Release.open(folder, runtime)
    gates, steps = [], {"files": files_gate, "lint": _lint_gate, "probes": probes_gate, "gated": _gated_gate}
    for step in steps.values():
        gates.append(step(release))
        if not gates[-1].passed:  # a file that is not the one listed is not run
            break
    not_run = dict.fromkeys(list(steps)[len(gates) :], "an earlier check failed")
    return Verification(release.runtime, tuple(gates), not_run | refused_models(release.manifest))


def files_gate(release: Release) -> Gate:
    files = release.manifest.files
    problems = folder_problems(release.root, files, unlisted=(MANIFEST, *REPORTS))
    return Gate(
        name="files",
        summary=f"{len(files)} listed, {len(problems)} missing, changed or extra",
        checks=tuple(Check("hashes", error=problem) for problem in problems) or (Check("hashes"),),
    )


def _lint_gate(release: Release) -> Gate:
    """A package that passed the lint when it was built stays passed: what a newer rule finds is a warning."""
    linted = {item for gate in release.manifest.gates if gate.name == "lint" for item in gate.packages.items()}
    try:
        paths = {release.root / entry.path for entry in release.manifest.graphs.values()}
        passed_before = {name for name, _ in linted & _hashes(release).items()}
        checks, remarks = lint_checks({path.name: Package(path) for path in sorted(paths)}, passed_before)
    except PackageError as error:
        checks, remarks = [Check("reading the packages", error=str(error))], []
    return Gate(
        name="lint",
        summary=lint_summary(remarks),
        packages=_hashes(release),
        checks=tuple(checks),
        figures={"findings": remarks},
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


def _gated_gate(release: Release) -> Gate:
    """A change too small for the probes to notice still makes a package that no gate has run."""
    ran = {item for gate in release.manifest.gates if gate.runtime for item in gate.packages.items()}
    error = "not the package that the build's gates ran, as its hash is not among theirs; build the release again"
    hashes = _hashes(release)
    checks = tuple(Check(name, error=None if (name, digest) in ran else error) for name, digest in hashes.items())
    summary = f"{sum(not check.error for check in checks)} of {len(checks)} packages are those that the build checked"
    return Gate(name="gated", summary=summary, packages=hashes, checks=checks)


def _hashes(release: Release) -> dict[str, str]:
    return {Path(entry.path).name: release.package_sha256(graph) for graph, entry in release.manifest.graphs.items()}
