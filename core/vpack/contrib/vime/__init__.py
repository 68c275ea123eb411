"""What the plugins for the Vime keyboard share: a `VimePlugin` answers every hook from a list of `ModelLine`s.

Importing this loads neither NumPy nor SentencePiece, so that listing the plugins stays quick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vpack.plugins.hookspecs import hookimpl
from vpack.types import Bundle, Case, Document, FixtureTexts, ModelConfig, Recipe, ResourceNames, Source, TrainingSetup

if TYPE_CHECKING:
    from vpack.clients.documents import ScoredPool
    from vpack.contrib.vime.documents import DocumentParts
    from vpack.contrib.vime.family import Family
    from vpack.release.folder import Release

__all__ = ["ModelLine", "VimePlugin", "device_fixtures"]


@dataclass(frozen=True, kw_only=True)
class ModelLine:
    """One generation of a language's model: how it is read, and what the Vime client expects of its release."""

    family: Family
    released: Mapping[str, float]
    """The config values of the released model, which the client is written for."""
    packages: Mapping[str, str]
    """The name of each graph's package, and of `merged`, without the recipe's label."""
    tokenizer: str
    manifests: Mapping[str, str]
    """The manifest's name for each graph that the client runs. The first in a build is its main manifest."""
    fixtures: str
    renamed_inputs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    missing_graphs: Mapping[str, str] = field(default_factory=dict)
    """For each graph that the client needs, the note for a build that lacks it."""
    documents: Callable[[DocumentParts, FixtureTexts], list[Document]]
    """Called only for a release with one of the graphs in `manifests`."""


@dataclass(frozen=True, kw_only=True)
class VimePlugin:
    """The hooks of one language. Lines and functions are named as `module:name`, and imported when needed."""

    stem: str
    """What the generic names start with, for a model that Vime does not run."""
    lines: tuple[str, ...]
    """The source chooses among them. The first has the starter model."""
    read_texts: str
    read_cases: str

    @hookimpl
    def load_bundle(self, source: Source) -> Bundle:
        from vpack.contrib.vime.family import load_from

        return load_from([line.family for line in self._lines().values()], source)

    @hookimpl
    def fixture_texts(self, bundle: Bundle) -> FixtureTexts:
        from vpack.clients.documents import fitting_texts

        return fitting_texts(resolve_name(self.read_texts)(), bundle)

    @hookimpl
    def resource_names(self, bundle: Bundle, graphs: tuple[str, ...], recipe: Recipe, merge: bool) -> ResourceNames:
        from vpack.clients.documents import standard_names

        generic, architecture = standard_names(self.stem, bundle, recipe), bundle.provenance.architecture
        if (line := self._lines().get(architecture)) is None:
            known = " and ".join(self._lines())
            note = f"Vime runs only {known}, so this {architecture} model has generic names and documents."
            return replace(generic, notes=(note,))
        packages = {**generic.packages, **{key: stem + recipe.label for key, stem in line.packages.items()}}
        merged = packages.pop("merged", generic.merged)
        manifest = next((name for graph, name in line.manifests.items() if graph in graphs), None)
        # Vime cannot load a merged package at all, so the other notes would not help.
        for_another_app = f"The Vime client loads one package for each graph, so the merged {merged} needs another app."
        return ResourceNames(
            packages=packages,
            merged=merged,
            tokenizer=line.tokenizer,
            manifest=manifest or generic.manifest,
            fixtures=line.fixtures if manifest else generic.fixtures,
            renamed_inputs=line.renamed_inputs,
            notes=(for_another_app,) if merge else tuple(_notes(line, bundle.config, graphs, recipe)),
        )

    @hookimpl
    def client_documents(self, release: Release, texts: FixtureTexts) -> list[Document] | None:
        from vpack.contrib.vime.documents import DocumentParts

        line = self._lines().get(release.manifest.provenance.architecture)
        if line is None or line.manifests.keys().isdisjoint(release.manifest.graphs):
            return None
        return line.documents(DocumentParts(release), texts)

    @hookimpl
    def load_cases(self, path: Path) -> list[Case] | None:
        cases: list[Case] | None = resolve_name(self.read_cases)(path)
        return cases

    @hookimpl
    def training_setup(self) -> TrainingSetup:
        line = next(iter(self._lines().values()))
        return TrainingSetup(
            architecture=line.family.architecture,
            vocab_size=int(line.released["vocab_size"]),
            context_length=int(line.released["context_length"]),
            rules=line.family.rules,
            control_symbols=line.family.pieces.control,
            user_symbols=line.family.pieces.user_defined,
        )

    def _lines(self) -> dict[str, ModelLine]:
        """Import the lines, keyed by architecture, which a bundle and a release both record."""
        lines: dict[str, ModelLine] = {}
        for line in map(resolve_name, self.lines):
            if lines.setdefault(architecture := line.family.architecture, line) is not line:
                raise ValueError(f"two model lines have the architecture {architecture!r}")
        return lines


def _notes(line: ModelLine, config: ModelConfig, graphs: tuple[str, ...], recipe: Recipe) -> Iterator[str]:
    differences = [
        f"{key} {value} (here {own})" for key, value in line.released.items() if (own := getattr(config, key)) != value
    ]
    if differences:
        yield f"The names and formats are Vime's, but its client expects another model: {', '.join(differences)}."
    if recipe.label != "INT8":
        yield f"The Vime client looks for packages named INT8; these are {recipe.label}."
    if line.manifests.keys().isdisjoint(graphs):
        yield f"No Vime format fits without the {' or the '.join(line.manifests)} graph, so the documents are generic."
    yield from (note for graph, note in line.missing_graphs.items() if graph not in graphs)


def device_fixtures(release: Release, model: Mapping[str, Any], pools: Sequence[ScoredPool]) -> Document:
    """Write the fixtures with which a device tests the model without its tokenizer, beside the main ones."""
    path = PurePosixPath(release.manifest.client_fixtures)
    device = {
        "format": "vimeml_device_fixtures_v2",
        "model": model,
        "bundle_manifest_sha256": release.manifest.provenance.sha256,
        "candidates": [row for pool in pools for row in pool.token_rows()],
    }
    return Document.json(str(path.with_stem(path.stem + "Device")), device)
