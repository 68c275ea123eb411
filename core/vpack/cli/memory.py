"""Print memory estimates: a row for each function after a build, and all of the figures for `inspect`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from vpack.cli.output import Output
from vpack.messages import call_text, size_text, work_text

if TYPE_CHECKING:
    from vpack.backends.protocol import Backend, CallEstimate, PackageMemory
    from vpack.release.manifest import Manifest

_TITLE = "Memory (an estimate from the saved program, not a {} or device result)"


def print_memory_summary(out: Output, packages: Mapping[str, PackageMemory], manifest: Manifest) -> None:
    from vpack.release.manifest import backend_of

    if not packages:
        return
    rows = [("", "weights", "typical call", "largest call", "typical multiply-adds")]
    reasons = []
    for graph, entry in manifest.graphs.items():
        memory = packages[PurePosixPath(entry.path).name]
        for role, name in entry.functions.items():
            function, label = memory.functions[name], graph if role == "main" else f"{graph} {role}"
            work = work_text(function.typical.multiply_adds if function.typical else None)
            rows.append((label, size_text(memory.counted), _added(function.typical), _added(function.largest), work))
            reasons += [f"  No estimate for {label}: {function.reason}"] if function.reason else []
    out.line(_TITLE.format(backend_of(manifest).title), bold=True)
    out.table(rows, right=[1, 2, 3, 4])
    for line in (_weights(max(packages.values(), key=lambda each: each.counted)), *reasons):
        out.line(line)


def print_package_memory(out: Output, memory: PackageMemory, backend: Backend) -> None:
    rows = [["function", "call", "peak", "inputs", "outputs", "of which caches", "multiply-adds", "flexible inputs"]]
    for name, function in memory.functions.items():
        for kind, call in (("typical", function.typical), ("largest", function.largest)):
            if call:
                sizes = map(size_text, (call.peak, call.inputs, call.outputs, call.caches))
                rows.append([name, kind, *sizes, work_text(call.multiply_adds), call_text(call.shapes)])
    out.line(_TITLE.format(backend.title), bold=True)
    if rows[1:]:
        out.table(rows, right=[2, 3, 4, 5, 6])
    for name, function in memory.functions.items():
        if function.reason:
            out.line(f"  No estimate for {'the largest call of ' if function.typical else ''}{name}: {function.reason}")
    out.line(_weights(memory))
    if memory.stored != memory.decoded:
        out.line(f"  {backend.decoding_note}")


def _added(call: CallEstimate | None) -> str:
    return f"+{size_text(call.peak)}" if call else "no estimate"


def _weights(memory: PackageMemory) -> str:
    stored, decoded, counted = map(size_text, (memory.stored, memory.decoded, memory.counted))
    return f"  The weights are {stored} as stored and {decoded} as decoded, and count as {counted}."
