"""`vpack inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import vpack
from vpack.cli.frame import Json, Output, command
from vpack.errors import size_text

if TYPE_CHECKING:
    from vpack.coreml.inspection import PackageInfo


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PACKAGE|DIR", help="Any ML Program package, or a release.")],
    as_json: Json = False,
) -> None:
    """Show a package's functions, operations and tensors, and lint it. A lint error exits with 1."""
    with command(as_json) as out:
        packages = vpack.inspect(path)
        passed = not any(finding.severity == "error" for package in packages for finding in package.findings)
        if as_json:
            out.json({"passed": passed, "packages": packages})
        else:
            for package in packages:
                _print_package(out, package)
        raise typer.Exit(0 if passed else 1)


def _print_package(out: Output, package: PackageInfo) -> None:
    from vpack.runtime.mil import opset_target

    out.line(f"{package.path}: {size_text(package.bytes)}", bold=True)
    for function in package.functions:
        default = " (default)" if len(package.functions) > 1 and function.name == package.default_function else ""
        out.line(f"Function {function.name}{default}, for {opset_target(function.opset)}", bold=True)
        sides = {"in": function.inputs, "state": function.states, "out": function.outputs}
        out.table((side, tensor.name, tensor.describe()) for side, tensors in sides.items() for tensor in tensors)
        out.line("  operations: " + ", ".join(f"{kind} {count}" for kind, count in function.operations.items()))
    out.line("Tensors", bold=True)
    rows = [
        (tensor.name, list(tensor.shape), tensor.encoding, f"{tensor.bytes:,}", f"{tensor.bits_per_weight:.2f}")
        for tensor in package.tensors
    ]
    out.table([("name", "shape", "stored as", "bytes", "bits"), *rows], right=[3, 4])
    out.line("Lint" if package.findings else "Lint: nothing found", bold=True)
    out.table(_finding_rows(package))
    out.line()


def _finding_rows(package: PackageInfo) -> list[tuple[str, str, str]]:
    """Each finding once, with the functions that have it if the package has several."""
    functions: dict[tuple[str, str, str], list[str]] = {}
    for finding in package.findings:
        names = functions.setdefault((finding.severity, finding.rule, finding.message), [])
        if finding.function and len(package.functions) > 1:
            names.append(finding.function)
    return [
        (severity, rule, f"{message} (in {', '.join(names)})" if names else message)
        for (severity, rule, message), names in functions.items()
    ]
