"""Print memory estimates: what the Swift library takes after a build, and each function's calls for `inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vpack.cli.output import Output
from vpack.messages import FOOTPRINT_PARTS, call_text, size_text, work_text

if TYPE_CHECKING:
    from vpack.backends.protocol import Backend, PackageMemory
    from vpack.release.footprint import Footprint


def print_footprint(out: Output, footprint: Footprint) -> None:
    out.line("Memory (an estimate for the Swift library's calls, not a device result)", bold=True)
    rows = (
        (label, size_text(getattr(footprint, part)), footprint.methods.get(part, ""))
        for part, label in FOOTPRINT_PARTS.items()
    )
    out.table(rows, right=[1])
    print_verdict(out, footprint)


def print_verdict(out: Output, footprint: Footprint) -> None:
    if footprint.fits:
        out.line(f"  {footprint.verdict}")
    else:
        out.line(f"Warning: {footprint.verdict}", fg="yellow")


def print_package_memory(out: Output, memory: PackageMemory, backend: Backend) -> None:
    rows = [["function", "call", "peak", "inputs", "outputs", "of which caches", "multiply-adds", "flexible inputs"]]
    for name, function in memory.functions.items():
        for kind, call in (("typical", function.typical), ("largest", function.largest)):
            if call:
                sizes = map(size_text, (call.peak, call.inputs, call.outputs, call.caches))
                rows.append([name, kind, *sizes, work_text(call.multiply_adds), call_text(call.shapes)])
    out.line(f"Memory (an estimate from the saved program, not a {backend.title} or device result)", bold=True)
    if rows[1:]:
        out.table(rows, right=[2, 3, 4, 5, 6])
    for name, function in memory.functions.items():
        if function.reason:
            out.line(f"  No estimate for {'the largest call of ' if function.typical else ''}{name}: {function.reason}")
    out.line(f"  The weights are {size_text(memory.stored)} as stored, and {size_text(memory.decoded)} as decoded.")
