"""The hooks. The chosen language is asked first; if it has no such hook or answers None, the default is.

An implementation may leave out any argument that it does not need. No hook can skip a gate.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

from vpack.types import (
    Bundle,
    Case,
    Document,
    FixtureTexts,
    Lexicon,
    Recipe,
    ResourceNames,
    Source,
    TracedGraph,
    TrainingSetup,
)

if TYPE_CHECKING:
    from vpack.release.folder import Release

PROJECT = "vpack"
hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)(firstresult=True)


@_hookspec
def load_bundle(source: Source) -> Bundle | None:
    """Load the source, or the starter model. The default reads vpack's own bundle and Hugging Face models."""


@_hookspec
def trace_graph(bundle: Bundle, graph: str, role: str) -> TracedGraph | None:
    """Trace one function of one graph. The default traces vpack's decoder."""


@_hookspec
def select_quantizable(bundle: Bundle, eligible: tuple[str, ...]) -> Sequence[str] | None:
    """Choose which of the eligible weights to compress. None means all of them; empty means none."""


@_hookspec
def fixture_texts(bundle: Bundle) -> FixtureTexts | None:
    """Return the texts for the gates and the fixtures. A build fills empty parts from --texts or the bundle's text."""


@_hookspec
def lexicon() -> Lexicon | None:
    """Give the language's word lists, its blocked words and its keyboard. The default lists and blocks nothing."""


@_hookspec
def resource_names(bundle: Bundle, graphs: tuple[str, ...], recipe: Recipe, merge: bool) -> ResourceNames | None:
    """Name the files of a build, and rename any inputs. The default names start with the language's code."""


@_hookspec
def client_documents(release: Release, texts: FixtureTexts) -> Sequence[Document] | None:
    """Write the app's manifests and fixtures; asked again after compiling. The default is a generic pair."""


@_hookspec
def load_cases(path: Path) -> Iterable[Case] | None:
    """Read cases in a benchmark's own format. The default reads JSON Lines, CSV and TSV."""


@_hookspec
def training_setup() -> TrainingSetup | None:
    """Say what the app needs of a model that `vpack train` makes. The default suits any language."""
