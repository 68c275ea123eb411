"""What the plugins for the Vime keyboard share: a `VimePlugin` answers every hook from a list of `ModelLine`s.

Importing this loads neither NumPy nor SentencePiece, so that listing the plugins stays quick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vpack.plugins.hookspecs import hookimpl
from vpack.types import Bundle, Case, Document, FixtureTexts, Provenance, Recipe, ResourceNames, Source, TrainingSetup

if TYPE_CHECKING:
    from vpack.clients.documents import ScoredPool
    from vpack.contrib.vime.documents import DocumentParts
    from vpack.contrib.vime.family import Family
    from vpack.release.folder import Release

__all__ = ["ModelLine", "VimePlugin", "device_fixtures"]

# The sizes of the caches and logits, which the client has in its code.
_CLIENT_CONSTANTS = ("vocab_size", "d_model", "n_heads", "n_layers")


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
    default_graphs: tuple[str, ...] = ("stateless", "kv")
    """Those that the client loads. They are the default for a model that VimeML trained."""
    replaced_by: str | None = None
    """For a line that Vime no longer ships, the one that it does."""
    read_resources: Callable[[Source, Bundle], Bundle] = lambda source, bundle: bundle
    """Adds the further files that the app bundles."""
    needed_resources: Mapping[str, str] = field(default_factory=dict)
    """For each of those that the app cannot do without, how to supply it."""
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

        bundle = load_from([line.family for line in self._lines()], source)
        if (line := self._line_of(bundle.provenance)) is None:
            return bundle
        graphs = line.default_graphs if _is_from_vimeml(bundle) else ()
        return line.read_resources(source, replace(bundle, default_graphs=graphs))

    @hookimpl
    def fixture_texts(self, bundle: Bundle) -> FixtureTexts:
        from vpack.clients.documents import fitting_texts

        return fitting_texts(resolve_name(self.read_texts)(), bundle)

    @hookimpl
    def resource_names(self, bundle: Bundle, graphs: tuple[str, ...], recipe: Recipe, merge: bool) -> ResourceNames:
        from vpack.clients.documents import standard_names

        generic = standard_names(self.stem, bundle, recipe)
        if (line := self._line_of(bundle.provenance)) is None:
            return generic
        manifest = next((name for graph, name in line.manifests.items() if graph in graphs), None)
        if not manifest and not _is_from_vimeml(bundle):
            return generic
        packages = {**generic.packages, **{key: stem + recipe.label for key, stem in line.packages.items()}}
        merged = packages.pop("merged", generic.merged)
        return ResourceNames(
            packages=packages,
            merged=merged,
            tokenizer=line.tokenizer,
            manifest=manifest or generic.manifest,
            fixtures=line.fixtures if manifest else generic.fixtures,
            renamed_inputs=line.renamed_inputs,
            notes=tuple(_notes(line, bundle, recipe, manifest, merged if merge else None)) if manifest else (),
            errors=tuple(_errors(line, bundle, manifest)) if manifest and not merge else (),
        )

    @hookimpl
    def client_documents(self, release: Release, texts: FixtureTexts) -> list[Document] | None:
        from vpack.contrib.vime.documents import DocumentParts

        line = self._line_of(release.manifest.provenance)
        if line is None or line.manifests.keys().isdisjoint(release.manifest.graphs):
            return None
        return line.documents(DocumentParts(release), texts)

    @hookimpl
    def load_cases(self, path: Path) -> list[Case] | None:
        cases: list[Case] | None = resolve_name(self.read_cases)(path)
        return cases

    @hookimpl
    def training_setup(self) -> TrainingSetup:
        line = self._lines()[0]
        return TrainingSetup(
            architecture=line.family.architecture,
            vocab_size=int(line.released["vocab_size"]),
            context_length=int(line.released["context_length"]),
            rules=line.family.rules,
            control_symbols=line.family.pieces.control,
            user_symbols=line.family.pieces.user_defined,
        )

    def _lines(self) -> list[ModelLine]:
        lines: list[ModelLine] = list(map(resolve_name, self.lines))
        keys = [(line.family.architecture, line.family.release_name) for line in lines]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"two model lines have the architecture {twice[0]!r} and the same release_name")
        return lines

    def _line_of(self, provenance: Provenance) -> ModelLine | None:
        from vpack.contrib.vime.family import family_of

        family = family_of([line.family for line in self._lines()], provenance)
        return next((line for line in self._lines() if line.family is family), None)


def _is_from_vimeml(bundle: Bundle) -> bool:
    """Tell VimeML's models, exported or not, from those that only have their architecture, as a starter does."""
    return "training_signatures" in bundle.provenance.details


def _notes(line: ModelLine, bundle: Bundle, recipe: Recipe, manifest: str, merged: str | None) -> Iterator[str]:
    """Say what Vime will not accept. Each note has a name of Vime's, so a config that replaces that name drops it."""
    if merged:
        yield f"Vime loads one package for each graph, so the merged {merged} and {manifest} need another app."
        return
    unlike = _unlike(line, bundle, line.released)
    unlike += [f"packages named INT8 (here {recipe.label})"] if recipe.label != "INT8" else []
    if line.replaced_by:
        but = f", which expect {', '.join(unlike)}" if unlike else ""
        yield (
            f"Vime now ships {line.replaced_by}, and its Release build refuses this earlier model line. "
            f"{manifest} is for earlier revisions of it{but}."
        )
    elif unlike:
        yield f"{manifest} has Vime's format, but its client expects {', '.join(unlike)}."


def _errors(line: ModelLine, bundle: Bundle, manifest: str) -> Iterator[str]:
    """Say why today's Vime could not run the release. As with the notes, another name for the manifest drops them."""
    otherwise = "For another app, choose other --graphs, or another manifest under resource_names in a config"
    config, context = bundle.config, line.released["context_length"]
    if not line.replaced_by:
        if sizes := _unlike(line, bundle, _CLIENT_CONSTANTS):
            yield f"Vime's client for {manifest} runs only {', '.join(sizes)}; give a model of that shape. {otherwise}"
        elif config.context_length < context:
            yield (
                f"Vime's client for {manifest} sends up to {context} tokens, but the context length is "
                f"{config.context_length}; build with --context-length {context}. {otherwise}"
            )
    for name, remedy in line.needed_resources.items():
        if name not in bundle.resources:
            yield f"Vime needs {name} beside {manifest}; {remedy}. {otherwise}"


def _unlike(line: ModelLine, bundle: Bundle, keys: Iterable[str]) -> list[str]:
    sizes = ((key, line.released[key], getattr(bundle.config, key)) for key in keys)
    return [f"{key} {value} (here {own})" for key, value, own in sizes if own != value]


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
