"""Gates on the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vpack.cli.frame import Output
from vpack.release.native_record import COMPILED_CHECK

if TYPE_CHECKING:
    from vpack.release.report import Gate

RUNTIMES = {"portable": "vpack's portable runtime, not Core ML", "native": "Core ML on this Mac"}


def print_gates(out: Output, gates: Sequence[Gate], not_run: Mapping[str, str], runtime: str) -> None:
    """`runtime` is the command's own. Once Core ML takes part, each runtime is named with the gates that it ran."""
    names = {each: [gate.name for gate in gates if gate.runtime == each] for each in RUNTIMES}
    all_portable = runtime == "portable" and not names["native"]
    out.line(f"Checks ({RUNTIMES[runtime]})" if all_portable else "Checks", bold=True)
    rows = [(gate.name, "passed" if gate.passed else "FAILED", gate.summary) for gate in gates]
    out.table(rows + [(name, "not run", reason) for name, reason in not_run.items()])
    for each, ran in names.items():
        if ran and not all_portable:
            out.line(f"Run on {RUNTIMES[each]}: {', '.join(ran)}")
    if COMPILED_CHECK in not_run:
        out.line(
            "Warning: Core ML did not load the compiled models that the app ships, so only their packages were run. "
            "Test them on iOS; --require-compiled makes this a failure of `build` and `compile`.",
            fg="yellow",
        )
