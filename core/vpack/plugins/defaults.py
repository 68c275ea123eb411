"""The answers for hooks that a language leaves out. Each imports its own part, as some of those load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vpack.plugins.hookspecs import hookimpl

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from pathlib import Path

    from vpack.contracts.bundle import Bundle, Source
    from vpack.contracts.cases import Case
    from vpack.contracts.graph import TracedGraph
    from vpack.contracts.resources import Document
    from vpack.contracts.text import FixtureTexts
    from vpack.release.folder import Release


@hookimpl
def load_bundle(source: Source) -> Bundle:
    from vpack.sources.default import load_source

    return load_source(source)


@hookimpl
def trace_graph(bundle: Bundle, graph: str, role: str) -> TracedGraph:
    from vpack.graphs.modules import trace_decoder

    return trace_decoder(bundle, graph, role)


@hookimpl
def select_quantizable(eligible: tuple[str, ...]) -> Sequence[str]:
    return eligible


@hookimpl
def client_documents(release: Release, texts: FixtureTexts) -> Sequence[Document]:
    from vpack.release.generic import generic_documents

    return generic_documents(release, texts)


@hookimpl
def load_cases(path: Path) -> Iterable[Case]:
    from vpack.evaluation.cases import read_cases

    return read_cases(path)
