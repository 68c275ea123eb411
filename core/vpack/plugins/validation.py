"""Validate each hook's answer. Each function raises `BadAnswerError` with the mistake and its remedy."""

import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, get_type_hints

from vpack.backends import MODEL_SUFFIXES
from vpack.errors import InputError
from vpack.graphs import GRAPH_ROLES, graph_signature
from vpack.io.folders import LEXICON_LICENCE, LEXICON_TABLE, MANIFEST, PROBES, REPORTS
from vpack.io.hashes import is_safe_name
from vpack.io.text import json_text
from vpack.types import (
    PACKAGES,
    RESOURCES,
    Bundle,
    Document,
    FixtureTexts,
    Lexicon,
    ModelConfig,
    Pool,
    ReadingList,
    ReadingRules,
    ResourceNames,
    Script,
    TracedGraph,
    TrainingSetup,
    WordList,
    stored_form,
)

_CORE_FILES = (MANIFEST, *REPORTS, PROBES, PACKAGES, LEXICON_TABLE, LEXICON_LICENCE)
_hints = cache(get_type_hints)


class BadAnswerError(Exception):
    """A mistake in an answer. `Language` adds the names of the plugin and the hook."""


def require_type(value: object, kind: Any, what: str = "its answer") -> None:
    from vpack.io.records import type_problem  # pydantic takes too long to load for a list of the plugins

    if problem := type_problem(kind, _as_builtin(value)):
        raise BadAnswerError(f"{what} {problem}")


def _as_builtin(value: object) -> object:
    """pydantic's strict mode takes only tuples and dicts, where a plugin may give a list or any mapping."""
    if isinstance(value, Mapping):
        return {key: _as_builtin(item) for key, item in value.items()}
    return tuple(value) if isinstance(value, list) else value


def require_record(record: object, kind: type, what: str = "its answer", unchecked: Container[str] = ()) -> None:
    """Check a dataclass and each of its fields against their annotations."""
    require_type(record, kind, what)
    for name, hint in _hints(kind).items():
        if name not in unchecked:
            require_type(getattr(record, name), hint, f"{name} of {what}")


def check_bundle(bundle: Bundle) -> None:
    import numpy as np

    from vpack.io.records import parse_record

    require_record(bundle, Bundle)
    try:
        json_text(bundle.provenance)
    except (TypeError, ValueError) as error:
        raise BadAnswerError(f"the provenance must hold JSON values only ({error})") from None
    for name in ("config", "provenance", "rules"):  # the release's manifest stores them, and must be readable
        try:
            parse_record(_hints(Bundle)[name], stored_form(getattr(bundle, name)), f"the bundle's {name}")
        except InputError as error:
            raise BadAnswerError(str(error).removesuffix(", or restore the file")) from None
    require_type(bundle.tokenizer.files, Mapping[str, bytes], "the tokenizer's files")
    for name in bundle.tokenizer.files:
        _require_safe(name, [name])
    for name in bundle.resources:
        _require_safe(name, [name])
        _require_no_model(name)
    if not GRAPH_ROLES.keys() >= set(bundle.default_graphs):
        raise BadAnswerError(f"default_graphs is {bundle.default_graphs}; choose from {', '.join(GRAPH_ROLES)}")
    if (prompt := bundle.rules.reading_prompt) and (token := max(prompt.ids, default=0)) >= bundle.config.vocab_size:
        raise BadAnswerError(f"the reading prompt has the id {token}, which the model lacks; use its tokenizer's ids")
    for name, weight in bundle.weights.items():
        if not isinstance(weight, np.ndarray) or weight.dtype != np.float32:
            raise BadAnswerError(f"the weight {name} must be a NumPy array of float32")
    if bundle.forward is None:
        if not bundle.config.is_decoder:
            raise BadAnswerError("the config has no sizes of a decoder; add them, or give the bundle a `forward`")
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
    require_type(traced.eager, torch.nn.Module | None, "the graph's eager module")
    if traced.signature not in (wanted := graph_signature(config, graph, role), wanted.required):
        raise BadAnswerError(f"the signature of {graph}/{role} is not the graph's; use `vpack.graph_signature`")


def check_selection(selected: Sequence[str], eligible: Sequence[str]) -> None:
    require_type(selected, tuple[str, ...])
    for name in selected:
        if name not in eligible:
            raise BadAnswerError(
                f"it selects {name!r}, which is not eligible: masks, norms and small tensors are never compressed; "
                "choose among the names in `eligible`"
            )


def check_texts(texts: FixtureTexts) -> None:
    require_record(texts, FixtureTexts)
    for pool in texts.scoring:
        require_record(pool, Pool, "a pool")
        if not pool.candidates:
            raise BadAnswerError(f"the pool after {pool.context!r} has no candidate; give one or more")


def check_lexicon(lexicon: Lexicon) -> None:
    require_record(lexicon, Lexicon)
    for each in lexicon.lists:
        if isinstance(each, WordList | ReadingList):
            require_record(each, type(each), "a word list")
    require_record(rules := lexicon.readings, ReadingRules, "its reading rules")
    for script in rules.scripts:
        require_record(script, Script, "a script")
    units = {unit for each in rules.syllables for unit in each.units.split()}
    if bad := next(
        (each for each in rules.syllables if not (each.keys and each.units.split() and 0 <= each.cost < 10)), None
    ):
        raise BadAnswerError(f"the syllable {bad.keys!r} needs keys, a unit, and a cost from 0 to under 10")
    if any(len(each) != 1 for pair in rules.same.items() for each in pair):
        raise BadAnswerError("`same` must give one character for one; write a longer spelling as a syllable")
    for unit, text in (pair for script in rules.scripts for pair in script.letters.items()):
        if not text or (len(unit) != 1 and unit not in units):
            raise BadAnswerError(
                f"a script has {unit!r} as {text!r}; give a text for one character or a syllable's unit"
            )
    for group, cost in lexicon.confusions.items():
        if len(group.split()) < 2 or not 1 <= cost <= 20:
            raise BadAnswerError(f"the confusion {group!r} needs two spellings or more, and a cost from 1 to 20")


def check_training_setup(setup: TrainingSetup) -> None:
    require_record(setup, TrainingSetup)
    for name, low, high in (("vocab_size", 512, 65536), ("context_length", 16, 1024)):
        if not low <= getattr(setup, name) <= high:
            raise BadAnswerError(f"{name} is {getattr(setup, name):,}; give from {low} to {high:,}")
    if len(set(symbols := (*setup.control_symbols, *setup.user_symbols)) - {""}) < len(symbols):
        raise BadAnswerError("a symbol is empty or given twice; leave it out")


def check_names(names: ResourceNames, bundle: Bundle, graphs: Sequence[str], merge: bool) -> None:
    require_record(names, ResourceNames, unchecked=("packages", "merged"))  # a name that is not used may be None
    require_type(names.packages, Mapping[str, Any], "packages of its answer")
    if missing := [graph for graph in graphs if graph not in names.packages]:
        raise BadAnswerError(f"packages has no name for the graph {missing[0]!r}; add one")
    stems = [names.merged] if merge else [names.packages[graph] for graph in graphs]
    for name in stems:
        require_type(name, str, "a package's name")
        if name.endswith(MODEL_SUFFIXES):
            raise BadAnswerError(f"the package name {name!r} has an extension; leave that out")
    for name in (*stems, names.tokenizer, names.manifest, names.fixtures):
        _require_safe(name, [name])
    packages = (stem + suffix for stem in stems for suffix in MODEL_SUFFIXES)
    resources = (f"{RESOURCES}/{name}" for name in (*packages, names.tokenizer, names.manifest, *bundle.resources))
    _require_distinct([*resources, names.fixtures], _CORE_FILES)
    for graph, renamed in names.renamed_inputs.items():
        _check_renamed(bundle.config, graph, renamed)


def _check_renamed(config: ModelConfig, graph: str, renamed: Mapping[str, str]) -> None:
    if graph not in GRAPH_ROLES:
        raise BadAnswerError(f"renamed_inputs names the graph {graph!r}; choose from {', '.join(GRAPH_ROLES)}")
    signatures = [graph_signature(config, graph, role) for role in GRAPH_ROLES[graph]]
    inputs = {tensor.name for signature in signatures for tensor in signature.inputs}
    taken = inputs - renamed.keys() | {tensor.name for signature in signatures for tensor in signature.outputs}
    for old, new in renamed.items():
        if old not in inputs:
            raise BadAnswerError(f"{graph} has no input {old!r} to rename; choose from {', '.join(sorted(inputs))}")
        if not (new.isascii() and new.isidentifier()) or new in taken:
            raise BadAnswerError(f"{new!r} cannot name an input of {graph}; use an identifier that is not taken")
        taken.add(new)


def check_documents(documents: Sequence[Document], taken: Iterable[str]) -> None:
    """Check the documents and their paths. `taken` lists those of the release's other files."""
    require_type(documents, tuple[Document, ...])
    for document in documents:
        require_record(document, Document, "a document")
        _require_safe(document.path, document.path.split("/"))
        _require_no_model(document.path)
    _require_distinct([document.path for document in documents], [*_CORE_FILES, *taken])


def _require_no_model(path: str) -> None:
    if any(part.endswith(MODEL_SUFFIXES) for part in path.split("/")):
        raise BadAnswerError(f"{path!r} would pass for a model or a part of one; rename it")


def _require_safe(path: str, parts: Sequence[str]) -> None:
    if not all(map(is_safe_name, parts)):
        raise BadAnswerError(f"the file name {path!r} is unsafe; use letters, digits, '.', '-' and '_'")


def _require_distinct(paths: Sequence[str], taken: Iterable[str]) -> None:
    """Refuse paths that collide on a Mac, which ignores case and Unicode form, or where one is inside another."""

    def folded(path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold() + "/"

    seen = list(map(folded, taken))
    for path in paths:
        if any(other.startswith(folded(path)) or folded(path).startswith(other) for other in seen):
            raise BadAnswerError(f"the file name {path!r} is a duplicate of another in the release; rename it")
        seen.append(folded(path))
