"""A set of saved packages under test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from vpack.contracts.arrays import Array
from vpack.contracts.model import ModelConfig
from vpack.coreml.converted import variable_name
from vpack.files.hashes import sha256_folder
from vpack.inference.runner import GraphRunner
from vpack.parallel import map_threads
from vpack.release.manifest import GraphEntry
from vpack.runtime import PortableProgram, WeightPool, open_package, open_portable


@dataclass(frozen=True)
class SavedPackages:
    runtime: str
    runners: Mapping[str, GraphRunner]
    """For each graph; `stateless` is always among them."""
    readers: Mapping[str, PortableProgram]
    """For each package, by file name. Only the portable runtime can give weights back."""
    hashes: Mapping[str, str]

    @classmethod
    def open(
        cls, root: Path, graphs: Mapping[str, GraphEntry], config: ModelConfig, runtime: str, pool: WeightPool
    ) -> SavedPackages:
        paths = list(dict.fromkeys(root / entry.path for entry in graphs.values()))
        readers = {path: open_portable(path, pool=pool) for path in paths}
        programs = {path: readers[path] if runtime == "portable" else open_package(path, runtime) for path in paths}
        runners = {
            graph: GraphRunner(graph, config, programs[root / entry.path], entry.functions, entry.renamed_inputs)
            for graph, entry in graphs.items()
        }
        hashes = dict(zip((path.name for path in paths), map_threads(sha256_folder, paths), strict=True))
        return cls(runtime, runners, {path.name: reader for path, reader in readers.items()}, hashes)

    def read_back(self, weight: str) -> dict[str, Array]:
        """A weight as each package that holds it decodes it."""
        found = {name: reader.constant(variable_name(weight)) for name, reader in self.readers.items()}
        return {name: value for name, value in found.items() if value is not None}
