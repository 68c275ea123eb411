"""A release that is already at the output, and whether it is the one that a build would publish."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from vpack.building.job import BuildJob
from vpack.errors import InputError
from vpack.io.folders import MANIFEST, REPORTS
from vpack.io.hashes import folder_problems, sha256_bytes
from vpack.messages import listed
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.release.manifest import Manifest, backend_of, is_compiled, model_paths, run_by_core_ml
from vpack.release.plan import BuildPlan
from vpack.release.probes import read_probes
from vpack.release.report import Report, portable_gates
from vpack.types import RESOURCES


class OutdatedError(Exception):
    """The existing release is not the one that this build would publish. The message says how it differs."""


@dataclass(frozen=True)
class Existing:
    root: Path
    manifest: Manifest
    report: Report

    @classmethod
    def open(cls, job: BuildJob) -> Existing:
        """Open the output if it is intact, and compiled or not as the settings ask."""
        settings, root = job.settings, job.settings.destination
        try:
            existing = cls(root, Manifest.read(root), Report.read(root))
        except InputError:
            raise OutdatedError("its manifest or report cannot be read") from None
        problems = folder_problems(root, existing.manifest.files, unlisted=(MANIFEST, *REPORTS))
        if problems or not all((root / name).is_file() for name in REPORTS) or not existing.report.passed:
            raise OutdatedError("a file in it is missing, changed or extra")
        if (backend := backend_of(existing.manifest)).name != job.backend.name:
            raise OutdatedError(f"it is for {backend.title}, and this build is for {job.backend.title}")
        compiled = existing._compiled_models
        if compiled and settings.no_compile:
            raise OutdatedError("it is compiled")
        if not compiled and job.will_compile:
            raise OutdatedError("it is not compiled")
        if settings.require_compiled and not compiled <= run_by_core_ml(existing.manifest):
            raise OutdatedError("Core ML has not run its compiled models")
        return existing

    def require_same_plan(self, plan: BuildPlan) -> None:
        """Raise on the usual differences as soon as the source is loaded, so that a forgotten --force costs little."""
        old = self.manifest
        for name, differs in (
            ("source", old.source_sha256 != plan.bundle.sha256),
            ("recipe", old.recipe not in (plan.recipe.name, "fp32")),  # a plugin may yet select nothing to compress
            ("context length", old.config.context_length != plan.bundle.config.context_length),
            ("set of graphs", old.graphs.keys() != plan.graphs.keys()),
        ):
            if differs:
                raise OutdatedError(f"it has another {name}")

    def require_same(self, folder: Path, language: Language) -> None:
        """Require that this release equals the uncompiled one in `folder`, apart from being compiled."""
        old, new = self.manifest, Manifest.read(folder)
        if is_compiled(old):
            old, new = _portable(old), _portable(new)
        if keys := _differing(vars(old), vars(new)):
            files = f" ({listed(_differing(old.files, new.files), 3)})" if "files" in keys else ""
            raise OutdatedError(f"its {MANIFEST} differs in {', '.join(keys)}{files}")
        if Report.read(folder).gates != portable_gates(self.report.gates):  # only the report has the limits and cases
            raise OutdatedError("its gates had other limits, cases or results")
        if is_compiled(self.manifest):
            self._require_same_documents(language)

    def _require_same_documents(self, language: Language) -> None:
        """Ask the plugin for the documents again: compiling rewrites them, so an uncompiled build's would differ."""
        files, written = self.manifest.files, self.manifest.documents
        before = replace(
            self.manifest, documents=(), files={name: files[name] for name in files if name not in written}
        )
        documents = language.client_documents(Release(self.root, before, "portable"), read_probes(self.root).texts)
        if {one.path: sha256_bytes(one.content) for one in documents} != {name: files[name].sha256 for name in written}:
            raise OutdatedError("it has other client documents")

    @property
    def _compiled_models(self) -> set[str]:
        return {PurePosixPath(entry.compiled).name for entry in self.manifest.graphs.values() if entry.compiled}


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]


def _portable(manifest: Manifest) -> Manifest:
    """Undo all that compiling changes in a manifest. The gate records still have each package's hash."""
    models = tuple(f"{path}/" for path in model_paths(manifest))
    return replace(
        manifest,
        graphs={
            graph: replace(entry, path=f"{RESOURCES}/{PurePosixPath(entry.path).name}", compiled=None)
            for graph, entry in manifest.graphs.items()
        },
        gates=portable_gates(manifest.gates),
        documents=(),
        files={
            name: record
            for name, record in manifest.files.items()
            if name not in manifest.documents and not name.startswith(models)
        },
    )
