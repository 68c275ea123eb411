"""The files of a Swift package, by their paths in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from vpack.clients.swift.fixtures import fixtures
from vpack.clients.swift.model_json import TOKENIZER_TABLE, WORD_TABLE, model_json
from vpack.clients.swift.tokenizer_table import tokenizer_table
from vpack.clients.swift.word_table import word_table
from vpack.errors import InputError
from vpack.graphs import GRAPHS, by_cost
from vpack.io.folders import LEXICON_LICENCE, LEXICON_TABLE
from vpack.io.hashes import FileRecord, hash_file, is_ignored_file, sha256_bytes, walk_files
from vpack.io.text import json_bytes, json_text
from vpack.release.folder import Release, open_as_gated
from vpack.release.footprint import Estimator, Footprint
from vpack.release.manifest import backend_of, ran_as_package

Files: TypeAlias = dict[str, bytes | Path]
"""Each file's content, or the file that it is a copy of."""

_IN_THE_WHEEL = Path(__file__).with_name("library")
SOURCE = _IN_THE_WHEEL if _IN_THE_WHEEL.is_dir() else Path(__file__).parents[4] / "swift"  # an editable install
RELEASES = "Sources/VPackModels/Releases"
_FIXTURES, _FOR_STAND_IN = "Tests/VPackModelsTests/Fixtures", "Linux/Packages"
_SWIFT_GRAPHS = by_cost(graph for graph, spec in GRAPHS.items() if spec.runs_in_swift)


@dataclass(frozen=True)
class ServedRelease:
    """A release that the library can serve, and the graphs that it will use."""

    name: str
    release: Release
    estimator: Estimator
    tokenizer: bytes

    @classmethod
    def open(cls, name: str, folder: Path) -> "ServedRelease":
        release = open_as_gated(folder)  # on a Mac too, so that the package's bytes are the same
        if not (backend := backend_of(release.manifest)).has_clients:
            raise InputError(
                f"{folder}: is a {backend.title} release, and `vpack swift` is for Core ML releases; "
                "build it with --backend coreml"
            )
        graphs = [graph for graph in _SWIFT_GRAPHS if graph in release.manifest.graphs]
        if not graphs:
            raise InputError(
                f"{folder}: has none of the graphs that the Swift library runs ({', '.join(_SWIFT_GRAPHS)}); "
                "build it with --graphs rank"
            )
        tokenizer = release.tokenizer
        try:
            table = tokenizer_table(tokenizer)
        except InputError as error:
            raise InputError(f"{folder}: {error}") from None
        runners, manifest = {graph: release.runner(graph) for graph in graphs}, release.manifest
        readings = manifest.text_rules.reading_prompt is not None
        return cls(name, release, Estimator(backend, runners, manifest.tensors, readings, manifest.lexicon), table)

    @property
    def footprint(self) -> Footprint:
        return self.estimator.within(self.release.manifest.memory_budget)

    @property
    def models(self) -> dict[str, str]:
        """Give each graph's model: the compiled one, unless there is none or the Mac that made it could not load it."""
        manifest = self.release.manifest
        entries = {graph: manifest.graphs[graph] for graph in self.estimator.graphs if graph}
        return {
            graph: entry.path if ran_as_package(manifest, graph) else entry.compiled or entry.path
            for graph, entry in entries.items()
        }

    def notes(self) -> Iterator[str]:
        manifest, (ranking, completion) = self.release.manifest, self.estimator.graphs
        if not self.footprint.fits:
            yield f"Warning: {self.name}: {self.footprint.verdict}"
        if not completion:
            yield f"{self.name} cannot complete words, as its rank graph gives no logits; build it again."
        elif (ranking, completion) != ("rank", "rank") and manifest.config.is_decoder:
            yield f"{self.name} would take less memory and work if it were built with --graphs rank alone."
        if any(model == manifest.graphs[graph].path for graph, model in self.models.items()):
            yield f"{self.name} is compiled on the device at its first use; `vpack compile` on a Mac does that ahead."

    def files(self) -> Files:
        release, models = self.release, self.models
        tables = {TOKENIZER_TABLE: self.tokenizer}
        own: Files = {}
        if self.estimator.graphs.completion:
            tables[WORD_TABLE] = word_table(release.encoder.vocabulary)
            names = (name for name in (LEXICON_TABLE, LEXICON_LICENCE) if name in release.manifest.files)
            own |= {name: release.checked(name) for name in names}
        own |= tables
        for_stand_in: Files = {}
        for graph, model in models.items():
            own |= self._copy_of(model)
            if model != (package := release.manifest.graphs[graph].path):
                for_stand_in |= self._copy_of(package)
        description = model_json(self.name, release, models, self.estimator, tables)
        own["model.json"] = json_bytes(description)
        replayed = {
            "packages": {entry["model"]: entry["sha256"] for entry in description["graphs"].values()},
            "files": {name: record.sha256 for name, record in records(own).items()},
            **fixtures(release, *self.estimator.graphs),
        }
        return {
            **{f"{RELEASES}/{self.name}/{name}": content for name, content in own.items()},
            **{f"{_FOR_STAND_IN}/{self.name}/{name}": content for name, content in for_stand_in.items()},
            f"{_FIXTURES}/{self.name}.json": f"{json_text(replayed, indent=None)}\n".encode(),
        }

    def _copy_of(self, model: str) -> Files:
        folder = self.release.checked(model)
        return {
            f"{PurePosixPath(model).name}/{name}": folder / name for name in self.release.manifest.files_under(model)
        }


def source_files() -> Files:
    return {name: SOURCE / name for name in walk_files(SOURCE, lambda name: is_ignored_file(name) or name[0] == ".")}


def records(files: Mapping[str, bytes | Path]) -> dict[str, FileRecord]:
    return {
        name: hash_file(content) if isinstance(content, Path) else FileRecord(len(content), sha256_bytes(content))
        for name, content in sorted(files.items())
    }
