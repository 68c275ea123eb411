"""Which function goes into which package, under which name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vpack.contracts.bundle import Bundle
from vpack.contracts.encoded import Encoded
from vpack.contracts.graph import GRAPH_ROLES
from vpack.contracts.resources import PACKAGE_SUFFIX, RESOURCES, ResourceNames
from vpack.coreml.save import PackageFunction, save_package
from vpack.files.hashes import list_files
from vpack.parallel import map_threads
from vpack.pipeline.conversion import Functions
from vpack.release.manifest import GraphEntry
from vpack.release.parts import COMPUTE_UNITS

# Outside Resources/, and with a character that no resource name has.
_FOR_GATES_ONLY = f"stateless (not shipped){PACKAGE_SUFFIX}"


@dataclass(frozen=True)
class Layout:
    shipped: Mapping[str, GraphEntry]

    @classmethod
    def of(cls, names: ResourceNames, graphs: Sequence[str], merge: bool) -> "Layout":
        def entry(graph: str) -> GraphEntry:
            functions = {role: graph if merge and role == "main" else role for role in GRAPH_ROLES[graph]}
            path = f"{RESOURCES}/{names.merged if merge else names.packages[graph]}{PACKAGE_SUFFIX}"
            return GraphEntry(path, functions, dict(names.renamed_inputs.get(graph, {})))

        return cls({graph: entry(graph) for graph in graphs})

    @property
    def gated(self) -> dict[str, GraphEntry]:
        """The gates always need the stateless graph."""
        return {"stateless": GraphEntry(_FOR_GATES_ONLY, {"main": "main"}), **self.shipped}

    @property
    def most_functions(self) -> int:
        """In any one shipped package."""
        return max(Counter(entry.path for entry in self.shipped.values() for _ in entry.functions).values())

    def save(self, root: Path, functions: Functions, bundle: Bundle, encoded: Mapping[str, Encoded]) -> None:
        packages: dict[str, list[PackageFunction]] = {}
        for graph, entry in self.gated.items():
            packages.setdefault(entry.path, []).extend(
                PackageFunction(name, functions[graph, role], entry.renamed_inputs)
                for role, name in entry.functions.items()
            )
        # A quantized embedding lookup aborts on the GPU, so the package says where it may run.
        metadata = {"bundle_manifest_sha256": bundle.provenance.sha256, "compute_units": COMPUTE_UNITS}
        map_threads(lambda path: save_package(root / path, packages[path], bundle.weights, encoded, metadata), packages)

    def sizes(self, root: Path) -> dict[str, int]:
        """The bytes of each shipped package, by file name."""
        folders = {root / entry.path for entry in self.shipped.values()}
        return {
            folder.name: sum((folder / name).stat().st_size for name in list_files(folder))
            for folder in sorted(folders)
        }
