"""Gates on the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vpack.cli.frame import Output

if TYPE_CHECKING:
    from vpack.release.report import Gate

RUNTIMES = {"portable": "vpack's portable runtime, not Core ML", "native": "Core ML on this Mac"}


def print_gates(out: Output, gates: Sequence[Gate], not_run: Mapping[str, str], runtime: str) -> None:
    out.line(f"Checks ({RUNTIMES[runtime]})", bold=True)
    rows = [(gate.name, "passed" if gate.passed else "FAILED", gate.summary) for gate in gates]
    out.table(rows + [(name, "not run", reason) for name, reason in not_run.items()])
