"""The defaults for hooks that a plugin leaves out. Each imports lazily, as some of the modules load torch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vpack.plugins.hookspecs import hookimpl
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


@hookimpl
def load_bundle(source: Source) -> Bundle:
    from vpack.sources.bundle import load_source

    return load_source(source)


@hookimpl
def trace_graph(bundle: Bundle, graph: str, role: str) -> TracedGraph:
    from vpack.graphs.module import trace_decoder

    return trace_decoder(bundle, graph, role)


@hookimpl
def select_quantizable(eligible: tuple[str, ...]) -> Sequence[str]:
    return eligible


@hookimpl
def fixture_texts() -> FixtureTexts:
    return FixtureTexts(tokenization=(), scoring=(), prompts=(), quality=())


@hookimpl
def lexicon() -> Lexicon:
    return Lexicon()


@dataclass(frozen=True)
class Names:
    """The one default that depends on the language."""

    code: str

    @property
    def stem(self) -> str:
        return "".join(map(str.capitalize, re.split(r"[\W_]", self.code)))

    @hookimpl
    def resource_names(self, bundle: Bundle, recipe: Recipe) -> ResourceNames:
        from vpack.clients.documents import standard_names

        return standard_names(self.stem, bundle, recipe)


@hookimpl
def client_documents(release: Release, texts: FixtureTexts) -> Sequence[Document]:
    from vpack.clients.documents import generic_documents

    return generic_documents(release, texts)


@hookimpl
def load_cases(path: Path) -> Iterable[Case]:
    from vpack.cases.read import read_cases

    return read_cases(path)


@hookimpl
def training_setup() -> TrainingSetup:
    return TrainingSetup()
