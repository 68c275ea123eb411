"""manifest.json: what a release contains and where it came from. Nothing in it depends on the time or the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from vpack.backends import MODEL_SUFFIXES, backend_for
from vpack.backends.protocol import Backend
from vpack.errors import InputError
from vpack.graphs import GRAPH_ROLES
from vpack.inference.converter import ConversionWeights
from vpack.io.folders import MANIFEST, RELEASE_FORMAT, REPORTS, format_of
from vpack.io.hashes import FileRecord, hash_file, list_files, path_inside
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json
from vpack.lexicon.compile import LexiconRecord
from vpack.types import (
    KEYBOARD_BYTES,
    MAX_ALLOWANCE,
    STRICT,
    Allowance,
    Compared,
    ModelConfig,
    Provenance,
    TextRules,
    stored_form,
)

FORMAT, VERSION = RELEASE_FORMAT, 3
NATIVE_GATE = "native"
COMPILED_CHECK = "compiled models"
"""A key of `not_run`, where Core ML refused the compiled models and ran the packages in their place."""


@dataclass(frozen=True)
class GraphEntry:
    path: str
    """The package, relative to the release."""
    functions: Mapping[str, str]
    """For each role, the function's name in the package."""
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)
    compiled: str | None = None
    """The compiled model, once `vpack compile` has made it."""


@dataclass(frozen=True)
class TensorRecord:
    name: str
    shape: tuple[int, ...]
    format: str
    bytes: int
    reason: str


@dataclass(frozen=True)
class GateRecord:
    """A gate that ran and passed, bound to the hashes of what it ran. Its figures are in the report."""

    name: str
    runtime: str | None
    packages: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: str = FORMAT
    format_version: int = VERSION
    language: str
    model_version: str
    recipe: str
    provenance: Provenance
    source_sha256: str
    model_sha256: str
    """Of the FP32 weights and the tokenizer: the same from a checkpoint, its bundle or its export."""
    config: ModelConfig
    text_rules: TextRules
    compared: Compared
    allowance: Allowance = STRICT
    memory_budget: int = KEYBOARD_BYTES
    """The Swift library's default, in bytes: what a keyboard has left, or `max_memory` if that is less."""
    lexicon: LexiconRecord | None = None
    conversion: ConversionWeights | None = None
    """None if the release cannot convert readings."""
    tokenizer: str
    """Its file or folder, relative to the release."""
    client_manifest: str
    client_fixtures: str
    """Like `client_manifest`, a file name that the plugin or the config chose."""
    graphs: Mapping[str, GraphEntry]
    tensors: tuple[TensorRecord, ...]
    gates: tuple[GateRecord, ...]
    strict_fp32_alignment_passed: bool
    """Whether the shipped weights meet the strict rule against FP32 logits; compressed ones rarely do."""
    notes: tuple[str, ...]
    hooks: Mapping[str, str]
    """For each hook that was called, the plugin that answered, or "default"."""
    versions: Mapping[str, str]
    documents: tuple[str, ...] = ()
    """The paths of the files that `client_documents` gave."""
    files: Mapping[str, FileRecord]

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        path = folder / MANIFEST
        if not folder.exists():
            raise InputError(f"{folder}: no such folder; give one that `vpack build` wrote")
        if not path.exists():
            places = (*list(folder.parents)[:2], *sorted(file.parent for file in folder.glob(f"*/{MANIFEST}")))
            near = next((place for place in places if format_of(place) == FORMAT), None)
            remedy = f"did you mean {near}?" if near else "give a folder that `vpack build` wrote"
            raise InputError(f"{folder}: not a release, as it has no {MANIFEST}; {remedy}")
        document = read_json(path)
        if "bundle" in str(document.get("format")):
            raise InputError(f"{folder}: a model's bundle, not a release; build it first, with `vpack build --source`")
        require_format(document, FORMAT, VERSION, path)
        manifest = parse_record(cls, document, path)
        if not all(1 <= scale <= MAX_ALLOWANCE for scale in vars(manifest.allowance).values()):
            raise InputError(f"{path}: allowance is not from 1 to {MAX_ALLOWANCE}; restore the file")
        if not manifest.graphs:
            raise InputError(f"{path}: lists no graph; restore the file")
        for graph, entry in manifest.graphs.items():
            if set(entry.functions) != set(GRAPH_ROLES.get(graph, ())) or not entry.functions:
                raise InputError(
                    f"{path}: the graph {graph!r} has functions that vpack does not know; restore the file"
                )
        for relative in (manifest.tokenizer, *model_paths(manifest), *manifest.documents, *manifest.files):
            path_inside(folder, relative)
        return manifest

    def write(self, folder: Path) -> None:
        values = vars(self) | {"config": stored_form(self.config), "text_rules": stored_form(self.text_rules)}
        (folder / MANIFEST).write_bytes(json_bytes(values))

    def files_under(self, path: str) -> dict[str, FileRecord]:
        """Return the inventory of a folder in the release, such as a package, relative to that folder."""
        start = path + "/"
        return {name.removeprefix(start): record for name, record in self.files.items() if name.startswith(start)}


def backend_of(manifest: Manifest) -> Backend:
    return backend_for(next(iter(manifest.graphs.values())).path)


def model_paths(manifest: Manifest) -> list[str]:
    """List each graph's package, and its compiled model if it has one."""
    return [path for entry in manifest.graphs.values() for path in (entry.path, entry.compiled) if path]


def listed_files(root: Path, known: dict[str, FileRecord] | None = None) -> dict[str, FileRecord]:
    """Hash all files but the manifest and the reports, which differ from run to run. `known` records are reused."""
    names = (name for name in list_files(root) if name not in (MANIFEST, *REPORTS))
    return {name: (known or {}).get(name) or hash_file(root / name) for name in names}


def file_sizes(manifest: Manifest) -> dict[str, int]:
    """Return the size of each file, with a model or a tokenizer's folder counted as one."""
    sizes: dict[str, int] = {}
    for name, record in manifest.files.items():
        folders = map(str, reversed(PurePosixPath(name).parents))
        whole = (path for path in folders if path.endswith(MODEL_SUFFIXES) or path == manifest.tokenizer)
        key = next(whole, name)
        sizes[key] = sizes.get(key, 0) + record.bytes
    return sizes


def is_compiled(manifest: Manifest) -> bool:
    return any(entry.compiled for entry in manifest.graphs.values())


def run_by_core_ml(manifest: Manifest) -> set[str]:
    return {name for gate in manifest.gates if gate.name == NATIVE_GATE for name in gate.packages}


def ran_as_package(manifest: Manifest, graph: str) -> bool:
    """Say whether the Mac that compiled the graph could not load the result, and so ran its package."""
    return PurePosixPath(manifest.graphs[graph].path).name in run_by_core_ml(manifest)


def refused_models(manifest: Manifest) -> dict[str, str]:
    """Return the `not_run` entry for a release whose compiled models Core ML could not load, or else nothing."""
    if any(ran_as_package(manifest, graph) for graph in manifest.graphs):
        return {COMPILED_CHECK: "the Mac that compiled them could not load them; report.json has the reason"}
    return {}
