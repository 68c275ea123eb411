"""The names and documents that an app sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vpack.contracts.bundle import Bundle
from vpack.contracts.graph import GRAPH_ROLES
from vpack.contracts.recipe import Recipe
from vpack.files.text import json_bytes

RESOURCES = "Resources"
PACKAGES = "Packages"
"""Where a compiled release keeps the packages that its models were made from."""
PACKAGE_SUFFIX = ".mlpackage"
COMPILED_SUFFIX = ".mlmodelc"


@dataclass(frozen=True, kw_only=True)
class ResourceNames:
    """The file names of one build. Package names have no extension; the others are whole."""

    packages: Mapping[str, str]
    """For each graph."""
    merged: str
    """For the one package that `--merge` writes."""
    tokenizer: str
    """A file for a tokenizer of one file (SentencePiece), else the folder that holds its files."""
    manifest: str
    fixtures: str
    renamed_inputs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each graph, vpack's name of an input to the app's."""
    notes: tuple[str, ...] = ()
    """What the user should know before shipping these, such as a size that the app will refuse."""


def standard_names(stem: str, bundle: Bundle, recipe: Recipe) -> ResourceNames:
    """Names that start with `stem` and follow the recipe, such as `KoreanKVINT8`."""
    words = {graph: graph.capitalize() for graph in GRAPH_ROLES} | {"stateless": "", "kv": "KV"}
    return ResourceNames(
        packages={graph: f"{stem}{word}{recipe.label}" for graph, word in words.items()},
        merged=f"{stem}Merged{recipe.label}",
        tokenizer=f"{stem}Tokenizer" + (".model" if len(bundle.tokenizer.files) == 1 else ""),
        manifest=f"{stem}Manifest.json",
        fixtures=f"{stem}Fixtures.json",
    )


@dataclass(frozen=True)
class Document:
    """A file for the app. `path` is relative to the release; the app bundles what is under `Resources/`."""

    path: str
    content: bytes = field(repr=False)

    @classmethod
    def json(cls, path: str, value: Any) -> Document:
        return cls(path, json_bytes(value))
