"""How a release records what Core ML ran."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from vpack.release.manifest import GateRecord, Manifest
    from vpack.release.report import Gate

AnyGate = TypeVar("AnyGate", "Gate", "GateRecord")

NATIVE_GATE = "native"
COMPILED_CHECK = "compiled models"
"""A key of `not_run`, where Core ML refused the compiled models and ran the packages in their place."""


def portable_gates(gates: Iterable[AnyGate]) -> tuple[AnyGate, ...]:
    """Those that every machine runs."""
    return tuple(gate for gate in gates if gate.name != NATIVE_GATE)


def run_by_core_ml(manifest: Manifest) -> set[str]:
    """The names of the packages or compiled models that Core ML ran."""
    return {name for gate in manifest.gates if gate.name == NATIVE_GATE for name in gate.packages}


def ran_as_package(manifest: Manifest, graph: str) -> bool:
    """Whether the Mac that compiled the graph could not load the result, and so ran its package."""
    return PurePosixPath(manifest.graphs[graph].path).name in run_by_core_ml(manifest)


def refused_models(manifest: Manifest) -> dict[str, str]:
    """The entry of `not_run` for such a release, and nothing for any other."""
    if any(ran_as_package(manifest, graph) for graph in manifest.graphs):
        return {COMPILED_CHECK: "the Mac that compiled them could not load them; report.json has the reason"}
    return {}
