"""A release that is already at the output, and whether it is the one that a build would publish."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from vpack.config.settings import Settings
from vpack.contracts.resources import RESOURCES
from vpack.errors import InputError
from vpack.files.folders import MANIFEST, REPORTS
from vpack.files.hashes import folder_problems, sha256_bytes
from vpack.pipeline.apple_tools import will_compile
from vpack.plugins.language import Language
from vpack.release.manifest import Manifest
from vpack.release.native_record import portable_gates, run_by_core_ml
from vpack.release.report import Report


class OutdatedError(Exception):
    """Says how the release differs."""


@dataclass(frozen=True)
class Existing:
    root: Path
    manifest: Manifest
    report: Report

    @classmethod
    def open(cls, settings: Settings) -> Existing:
        """Open the output if it is intact, and compiled or not as the settings ask."""
        root = settings.destination
        try:
            existing = cls(root, Manifest.read(root), Report.read(root))
        except InputError:
            raise OutdatedError("its manifest or report cannot be read") from None
        problems = folder_problems(root, existing.manifest.files, unlisted=(MANIFEST, *REPORTS))
        if problems or not all((root / name).is_file() for name in REPORTS) or not existing.report.passed:
            raise OutdatedError("a file in it is missing, changed or extra")
        compiled = existing._compiled_models
        if compiled and settings.no_compile:
            raise OutdatedError("it is compiled")
        if not compiled and will_compile(settings):
            raise OutdatedError("it is not compiled")
        if settings.require_compiled and not compiled <= run_by_core_ml(existing.manifest):
            raise OutdatedError("Core ML has not run its compiled models")
        return existing

    def is_made_from(self, folder: Path) -> bool:
        """Whether this is the uncompiled release in the folder, either as it is or compiled."""
        with suppress(InputError, OSError):
            other = Manifest.read(folder)
            is_same = _portable(other) == _portable(self.manifest) if self._compiled_models else other == self.manifest
            gates = portable_gates(self.report.gates)
            return is_same and Report.read(folder).gates == gates  # the limits and cases show only there
        return False

    def require_same_plan(self, language: Language, settings: Settings) -> None:
        """Compare all that is known once the source is loaded, which is before the long work."""
        from vpack.pipeline.inputs import gather_inputs, uncompressed
        from vpack.pipeline.layout import Layout

        manifest, inputs = _portable(self.manifest), gather_inputs(language, settings)
        if manifest.recipe == "fp32" and not inputs.recipe.is_lossless:  # there may be nothing to compress
            inputs = uncompressed(inputs, language, settings)
        for name, old, new in (
            ("language", manifest.language, language.code),
            ("source", manifest.source_sha256, inputs.bundle.sha256),
            ("recipe", manifest.recipe, inputs.recipe.name),
            ("context length", manifest.config.context_length, inputs.bundle.config.context_length),
            ("model version", manifest.model_version, inputs.model_version),
            ("set of packages", manifest.graphs, Layout.of(inputs.names, settings.graphs, settings.merge).shipped),
        ):
            if old != new:
                raise OutdatedError(f"it has another {name}")

    def require_same_documents(self, language: Language) -> None:
        """Compiling writes the documents anew, so only the plugin can say what they should be."""
        from vpack.release.folder import Release
        from vpack.release.probes import read_probes

        files, written = self.manifest.files, self.manifest.documents
        before = replace(
            self.manifest, documents=(), files={name: files[name] for name in files if name not in written}
        )
        documents = language.client_documents(Release(self.root, before, "portable"), read_probes(self.root).texts)
        if {one.path: sha256_bytes(one.content) for one in documents} != {name: files[name].sha256 for name in written}:
            raise OutdatedError("it has other client documents")

    @property
    def is_compiled(self) -> bool:
        return bool(self._compiled_models)

    @property
    def _compiled_models(self) -> set[str]:
        return {PurePosixPath(entry.compiled).name for entry in self.manifest.graphs.values() if entry.compiled}


def _portable(manifest: Manifest) -> Manifest:
    """Leave out all that compiling changes. The gates' records still hold each package's hash."""
    models = [f"{path}/" for entry in manifest.graphs.values() for path in (entry.path, entry.compiled) if path]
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
            if name not in manifest.documents and not name.startswith(tuple(models))
        },
    )
