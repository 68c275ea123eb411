"""What each hook's answer must be. Each function raises `BadAnswerError` with the mistake and its remedy."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vpack.contracts.bundle import Bundle, Original, Provenance, Reference
from vpack.contracts.cases import Case
from vpack.contracts.graph import GRAPH_ROLES, TracedGraph
from vpack.contracts.model import ModelConfig
from vpack.contracts.resources import COMPILED_SUFFIX, PACKAGE_SUFFIX, PACKAGES, RESOURCES, Document, ResourceNames
from vpack.contracts.text import FixtureTexts, Pool, TextRules, Tokenizer
from vpack.errors import InputError
from vpack.files.folders import MANIFEST, REPORTS
from vpack.files.hashes import FileRecord, is_safe_name
from vpack.files.text import json_text, to_plain
from vpack.graphs.signatures import graph_signature

_CORE_FILES = (MANIFEST, *REPORTS, "probes.json", PACKAGES)


class BadAnswerError(Exception):
    """The facade adds who answered, and to which hook."""


def require_type(value: object, kind: Any, what: str = "its answer") -> None:
    if not isinstance(value, kind):
        raise BadAnswerError(f"{what} is of type {type(value).__name__}; it must be {kind.__name__}")


def require_items(values: Any, kind: Any, what: str = "its answer") -> None:
    if not isinstance(values, list | tuple):
        raise BadAnswerError(
            f"{what} is of type {type(values).__name__}; it must be a tuple or list of {kind.__name__}"
        )
    for value in values:
        require_type(value, kind, f"an item of {what}")


def check_bundle(bundle: Bundle) -> None:
    import numpy as np

    from vpack.files.records import parse_record

    require_type(bundle, Bundle)
    parts: dict[str, Any] = {
        "config": ModelConfig,
        "tokenizer": Tokenizer,
        "provenance": Provenance,
        "rules": TextRules,
    }
    for name, kind in (parts | {"weights": Mapping, "files": Mapping, "sha256": str}).items():
        require_type(getattr(bundle, name), kind, f"the bundle's {name}")
    require_items(list(bundle.files), Path, "the keys of the bundle's files")
    require_items(list(bundle.files.values()), FileRecord, "the bundle's files")
    if bundle.compared not in ("logits", "log_probabilities"):
        raise BadAnswerError(f"compared is {bundle.compared!r}; it must be 'logits' or 'log_probabilities'")
    try:
        json_text(bundle.provenance)
    except (TypeError, ValueError) as error:
        raise BadAnswerError(f"the provenance must hold JSON values only ({error})") from None
    for name in ("config", "provenance", "rules"):  # the release's manifest stores them, and must be readable
        try:
            parse_record(parts[name], to_plain(getattr(bundle, name)), f"the bundle's {name}")
        except InputError as error:
            raise BadAnswerError(str(error).removesuffix(", or restore the file")) from None
    optional: dict[str, Any] = {"reference": Reference, "original": Original, "forward": Callable}
    for name, kind in optional.items():
        if getattr(bundle, name) is not None:
            require_type(getattr(bundle, name), kind, f"the bundle's {name}")
    require_type(bundle.tokenizer.files, Mapping, "the tokenizer's files")
    for name, content in bundle.tokenizer.files.items():
        _require_safe(name, [str(name)])
        require_type(content, bytes, f"the tokenizer's file {name}")
    for name, weight in bundle.weights.items():
        if not isinstance(weight, np.ndarray) or weight.dtype != np.float32:
            raise BadAnswerError(f"the weight {name} must be a NumPy array of float32")
    if bundle.forward is None:
        shapes = bundle.config.weight_shapes()
        for name in sorted(shapes.keys() | bundle.weights.keys()):
            if (found := getattr(bundle.weights.get(name), "shape", None)) != shapes.get(name):
                raise BadAnswerError(
                    f"the weight {name} has the shape {found}, but the config calls for {shapes.get(name)}; "
                    "follow `config.weight_shapes()`, or give the bundle a `forward` of its own"
                )


def check_logits(logits: Any, shape: tuple[int, int]) -> None:
    import numpy as np

    require_type(logits, np.ndarray)
    if (found := logits.shape) != shape:
        raise BadAnswerError(f"its answer has the shape {found}; it must be {shape}, a row of logits for each token")


def check_traced(traced: TracedGraph, config: ModelConfig, graph: str, role: str) -> None:
    import torch

    require_type(traced, TracedGraph)
    require_type(traced.module, torch.jit.ScriptModule, "the graph's module")
    if traced.signature != graph_signature(config, graph, role):
        raise BadAnswerError(f"the signature of {graph}/{role} is not the graph's; use `vpack.graph_signature`")


def check_selection(selected: Sequence[str], eligible: Sequence[str]) -> None:
    require_items(selected, str)
    for name in selected:
        if name not in eligible:
            raise BadAnswerError(
                f"it selects {name!r}, which is not eligible: masks, norms and small tensors are never compressed; "
                "choose among the names in `eligible`"
            )


def check_texts(texts: FixtureTexts) -> None:
    require_type(texts, FixtureTexts)
    for name, kind in {"tokenization": str, "scoring": Pool, "prompts": str, "quality": str}.items():
        require_items(getattr(texts, name), kind, name)
        if not any(getattr(texts, name)):
            raise BadAnswerError(f"{name} is empty; give one or more")
    for pool in texts.scoring:
        require_type(pool.context, str, "a pool's context")
        require_items(pool.candidates, str, "a pool's candidates")
        if not pool.candidates:
            raise BadAnswerError(f"the pool after {pool.context!r} has no candidate; give one or more")


def check_case(case: Case) -> None:
    require_type(case, Case, "an item of its answer")
    for name in ("id", "context"):
        require_type(getattr(case, name), str, f"a case's {name}")
    for name in ("candidates", "answers", "groups"):
        require_items(getattr(case, name), str, f"the {name} of case {case.id!r}")


def check_names(names: ResourceNames, config: ModelConfig, graphs: Sequence[str], merge: bool) -> None:
    require_type(names, ResourceNames)
    require_type(names.packages, Mapping, "packages")
    require_type(names.renamed_inputs, Mapping, "renamed_inputs")
    require_items(names.notes, str, "notes")
    if missing := [graph for graph in graphs if graph not in names.packages]:
        raise BadAnswerError(f"packages has no name for the graph {missing[0]!r}; add one")
    stems = [names.merged] if merge else [names.packages[graph] for graph in graphs]
    require_items([*stems, names.tokenizer, names.manifest, names.fixtures], str, "the names")
    for name in stems:
        if name.endswith((PACKAGE_SUFFIX, COMPILED_SUFFIX)):
            raise BadAnswerError(f"the package name {name!r} has an extension; leave that out")
    for name in (*stems, names.tokenizer, names.manifest, names.fixtures):
        _require_safe(name, [name])
    packages = (stem + suffix for stem in stems for suffix in (PACKAGE_SUFFIX, COMPILED_SUFFIX))
    resources = (f"{RESOURCES}/{name}" for name in (*packages, names.tokenizer, names.manifest))
    _require_distinct([*resources, names.fixtures], _CORE_FILES)
    for graph, renamed in names.renamed_inputs.items():
        _check_renamed(config, graph, renamed)


def _check_renamed(config: ModelConfig, graph: str, renamed: Mapping[str, str]) -> None:
    if graph not in GRAPH_ROLES:
        raise BadAnswerError(f"renamed_inputs names the graph {graph!r}; choose from {', '.join(GRAPH_ROLES)}")
    require_type(renamed, Mapping, f"renamed_inputs[{graph!r}]")
    signatures = [graph_signature(config, graph, role) for role in GRAPH_ROLES[graph]]
    inputs = {tensor.name for signature in signatures for tensor in signature.inputs}
    taken = inputs - renamed.keys() | {tensor.name for signature in signatures for tensor in signature.outputs}
    for old, new in renamed.items():
        if old not in inputs:
            raise BadAnswerError(f"{graph} has no input {old!r} to rename; choose from {', '.join(sorted(inputs))}")
        if not (isinstance(new, str) and new.isascii() and new.isidentifier()) or new in taken:
            raise BadAnswerError(f"{new!r} cannot name an input of {graph}; use an identifier that is not taken")
        taken.add(new)


def check_documents(documents: Sequence[Document], taken: Iterable[str]) -> None:
    """`taken` holds the release's packages and tokenizer."""
    require_items(documents, Document)
    for document in documents:
        require_type(document.path, str, "a document's path")
        require_type(document.content, bytes, f"the content of {document.path}")
        _require_safe(document.path, document.path.split("/"))
        if any(part.endswith((PACKAGE_SUFFIX, COMPILED_SUFFIX)) for part in document.path.split("/")):
            raise BadAnswerError(f"{document.path!r} would pass for a model or a part of one; rename it")
    _require_distinct([document.path for document in documents], [*_CORE_FILES, *taken])


def _require_safe(path: str, parts: Sequence[str]) -> None:
    if not all(map(is_safe_name, parts)):
        raise BadAnswerError(f"the file name {path!r} is unsafe; use letters, digits, '.', '-' and '_'")


def _require_distinct(paths: Sequence[str], taken: Iterable[str]) -> None:
    """Compared as a Mac's file system does; a file may not lie inside another either."""

    def folded(path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold() + "/"

    seen = list(map(folded, taken))
    for path in paths:
        if any(other.startswith(folded(path)) or folded(path).startswith(other) for other in seen):
            raise BadAnswerError(f"the file name {path!r} is a duplicate of another in the release; rename it")
        seen.append(folded(path))
