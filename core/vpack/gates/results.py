"""The results of a build's steps, which the gates check: the plan, the FP32 packages, then the packages to ship."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from vpack.backends import backend_for
from vpack.backends.protocol import Backend, PackageMemory, Program, WeightPool
from vpack.compression.job import Compression
from vpack.config.settings import Settings
from vpack.gates.oracles import ForwardOracle
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.calls import CallPlan
from vpack.graphs.checks import NamedIds, TrialTexts
from vpack.graphs.engine import GraphRunner
from vpack.inference.encoder import TextEncoder
from vpack.inference.reading import Conversion, Prompter
from vpack.io.hashes import list_files, sha256_folder
from vpack.messages import Progress
from vpack.model.weights import name_by_content
from vpack.parallel import map_threads
from vpack.release.manifest import GraphEntry, TensorRecord
from vpack.types import (
    RESOURCES,
    STRICT,
    Allowance,
    Array,
    Bundle,
    Case,
    FixtureTexts,
    ModelConfig,
    Recipe,
    ResourceNames,
)


@dataclass(frozen=True, kw_only=True)
class BuildPlan:
    """All that is settled once the source is loaded."""

    language: str
    settings: Settings
    backend: Backend
    bundle: Bundle
    whole: Bundle
    """The source as it was read, before it was cut to the context length."""
    texts: FixtureTexts
    read_cases: Callable[[], Iterable[Case]]
    case_count: int
    recipe: Recipe
    names: ResourceNames
    model_version: str

    @property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.bundle.tokenizer, self.bundle.rules, self.bundle.config.context_length)

    @cached_property
    def graphs(self) -> dict[str, GraphEntry]:
        """For each graph to ship, its package and the names of its functions there."""
        names, merge = self.names, self.settings.merge
        return {
            graph: GraphEntry(
                f"{RESOURCES}/{names.merged if merge else names.packages[graph]}{self.backend.package_suffix}",
                {role: graph if merge and role == "main" else role for role in GRAPH_ROLES[graph]},
                dict(names.renamed_inputs.get(graph, {})),
            )
            for graph in self.settings.graphs
        }

    @property
    def gated_graphs(self) -> dict[str, GraphEntry]:
        """`graphs` plus the stateless graph, which is saved outside Resources/ if it does not ship."""
        unshipped = GraphEntry(f"stateless (not shipped){self.backend.package_suffix}", {"main": "main"})
        return {"stateless": unshipped, **self.graphs}

    @property
    def most_functions(self) -> int:
        """The most functions in any one package to ship."""
        return max(Counter(entry.path for entry in self.graphs.values() for _ in entry.functions).values())

    @cached_property
    def by_content(self) -> dict[str, str]:
        return name_by_content(self.bundle.weights)

    @cached_property
    def conversions(self) -> list[Conversion]:
        """The tokens of each candidate of the pools that have a reading."""
        prompters = ((Prompter(self.encoder, p.context, p.reading), p) for p in self.texts.scoring if p.reading)
        return [each for prompter, pool in prompters for each in prompter.conversions(pool.candidates)[0].values()]

    @cached_property
    def trial_texts(self) -> TrialTexts:
        encoder, reference = self.encoder, self.bundle.reference
        texts = TrialTexts.make(encoder.tokenizer, encoder.start, encoder.context_length, self.texts.quality, reference)
        if not self.conversions:
            return texts
        ids = max((prompt + output[:-1] for prompt, output in self.conversions), key=len)
        return replace(texts, named={**texts.named, "a reading's prompt": NamedIds(ids, len(ids))})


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
        sizes = {path.name: sum((path / name).stat().st_size for name in list_files(path)) for path in shipped}
        return cls(root, backend, runners, programs, hashes, sizes)

    @property
    def runtime(self) -> str:
        return self.backend.runtimes()[0]

    @cached_property
    def memory(self) -> dict[str, PackageMemory]:
        """The estimates for those that ship."""
        return {name: self.backend.estimate_memory(self.programs[name]) for name in self.sizes}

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
    texts: TrialTexts
    calls: CallPlan
    traced_by_plugin: bool
    allowance: Allowance = STRICT
    """What the `fp32` gate allowed for the source's rounding noise."""


@dataclass(frozen=True)
class Loaded:
    plan: BuildPlan


@dataclass(frozen=True)
class SavedFp32:
    plan: BuildPlan
    packages: SavedPackages
    model: UnderTest
    oracle: ForwardOracle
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


BuildResult: TypeAlias = Loaded | SavedFp32 | SavedToShip
