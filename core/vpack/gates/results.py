"""What the gates judge after each step of a build: the source, the FP32 packages, then the packages to ship."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from vpack.backends import backend_for
from vpack.backends.protocol import Backend, PackageMemory, Program, WeightPool
from vpack.compression.job import Compression
from vpack.gates.expected import ForwardPass
from vpack.gates.noise import NOT_MEASURED, Noise
from vpack.graphs.checks.base import CheckTexts
from vpack.graphs.checks.calls import CallPlan
from vpack.graphs.engine import GraphRunner
from vpack.io.hashes import folder_bytes, sha256_folder
from vpack.messages import Progress
from vpack.parallel import map_threads
from vpack.release.footprint import Estimator
from vpack.release.manifest import GraphEntry, TensorRecord
from vpack.release.plan import BuildPlan
from vpack.types import RESOURCES, Array, Bundle, ModelConfig


@dataclass(frozen=True)
class SavedPackages:
    """A set of packages on disk, open on the gates' runtime. They are keyed by file name."""

    root: Path
    backend: Backend
    runners: Mapping[str, GraphRunner]
    """For each graph; `stateless` is always among them."""
    programs: Mapping[str, Program]
    hashes: Mapping[str, str]
    sizes: Mapping[str, int]
    """The bytes of those that ship."""

    @classmethod
    def open(cls, root: Path, graphs: Mapping[str, GraphEntry], config: ModelConfig, pool: WeightPool) -> SavedPackages:
        paths = list(dict.fromkeys(root / entry.path for entry in graphs.values()))
        backend = backend_for(paths[0])
        programs = {path.name: backend.open(path, backend.runtimes()[0], pool) for path in paths}
        runners = {
            graph: GraphRunner(graph, config, programs[Path(entry.path).name], entry.functions, entry.renamed_inputs)
            for graph, entry in graphs.items()
        }
        hashes = dict(zip(programs, map_threads(sha256_folder, paths), strict=True))
        shipped = sorted(path for path in paths if path.parent == root / RESOURCES)
        sizes = {path.name: folder_bytes(path) for path in shipped}
        return cls(root, backend, runners, programs, hashes, sizes)

    @property
    def runtime(self) -> str:
        return self.backend.runtimes()[0]

    @cached_property
    def memory(self) -> dict[str, PackageMemory]:
        """The estimates for those that ship."""
        return {name: self.backend.estimate_memory(self.programs[name]) for name in self.sizes}

    def estimator(self, plan: BuildPlan, tensors: Sequence[TensorRecord]) -> Estimator:
        shipped = {graph: self.runners[graph] for graph in plan.graphs}
        readings = plan.bundle.rules.reading_prompt is not None
        return Estimator(self.backend, shipped, tensors, readings, plan.lexicon.record if plan.lexicon else None)

    def read_back(self, weight: str) -> dict[str, Array]:
        """Decode a weight from each package that stores it."""
        found = {name: self.backend.read_weight(program, weight) for name, program in self.programs.items()}
        return {name: value for name, value in found.items() if value is not None}


@dataclass(frozen=True)
class UnderTest:
    """The inputs that the `fp32` and `compressed` gates share."""

    bundle: Bundle
    stored: Collection[str]
    """The names of the weights that were saved."""
    texts: CheckTexts
    calls: CallPlan
    traced_by_plugin: bool
    noise: Noise = NOT_MEASURED
    """The source's rounding noise, if the `fp32` gate had to measure it."""


@dataclass(frozen=True)
class Loaded:
    plan: BuildPlan


@dataclass(frozen=True)
class SavedFp32:
    plan: BuildPlan
    packages: SavedPackages
    model: UnderTest
    forward: ForwardPass
    selected: Collection[str]
    """The weights that will be compressed."""


@dataclass(frozen=True)
class SavedToShip:
    plan: BuildPlan
    packages: SavedPackages
    """With the recipe fp32, these are the FP32 packages themselves."""
    model: UnderTest
    fp32: SavedPackages
    compression: Compression
    tensors: tuple[TensorRecord, ...]
    progress: Progress

    @cached_property
    def estimator(self) -> Estimator:
        return self.packages.estimator(self.plan, self.tensors)


BuildResult: TypeAlias = Loaded | SavedFp32 | SavedToShip
