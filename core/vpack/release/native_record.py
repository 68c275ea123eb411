"""How a release records what Core ML ran."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vpack.release.manifest import Manifest

NATIVE_GATE = "native"
COMPILED_CHECK = "compiled models"
"""A key of `not_run`, where Core ML refused the compiled models and ran the packages in their place."""


def ran_as_package(manifest: Manifest, graph: str) -> bool:
    """Whether the Mac that compiled the graph could not load the result, and so ran its package."""
    name = PurePosixPath(manifest.graphs[graph].path).name
    return any(gate.name == NATIVE_GATE and name in gate.packages for gate in manifest.gates)


def refused_models(manifest: Manifest) -> dict[str, str]:
    """The entry of `not_run` for such a release, and nothing for any other."""
    if any(ran_as_package(manifest, graph) for graph in manifest.graphs):
        return {COMPILED_CHECK: "the Mac that compiled them could not load them; report.json has the reason"}
    return {}
