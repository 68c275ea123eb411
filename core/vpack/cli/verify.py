"""`vpack verify` and `inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vpack
from vpack.cli.command import Json, Runtime, command
from vpack.cli.memory import print_package_memory
from vpack.cli.output import Output, error_json, print_error, print_gates
from vpack.errors import VpackError
from vpack.messages import size_text

if TYPE_CHECKING:
    from vpack.backends.protocol import PackageInfo

_SHOWN_FAILURES = 20


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A release, or the folder of a config's targets.")],
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Check a release from its folder alone. Covers every hash, the lint, and the probes."""
    with command(as_json) as out:
        from vpack.commands.verify import target_folders

        if target_folders(folder):
            raise typer.Exit(_print_targets(out, vpack.verify_targets(folder, runtime)))
        result = vpack.verify(folder, runtime)
        _print_result(out, result)
        if as_json:
            out.json(_result_json(result))
        raise typer.Exit(_status(result))


def _print_targets(out: Output, results: dict[str, vpack.Verification | VpackError]) -> int:
    for name, result in results.items():
        if isinstance(result, VpackError):
            print_error(f"target {name}: {result}")
        else:
            _print_result(out, result, name)
    statuses = {name: _status(result) for name, result in results.items()}
    if out.as_json:
        targets = [{"name": name, **_result_json(result)} for name, result in results.items()]
        out.json({"passed": not any(statuses.values()), "targets": targets})
    else:
        out.line(f"{list(statuses.values()).count(0)} of {len(statuses)} targets passed", bold=True)
        out.table((name, "FAILED" if status else "passed") for name, status in statuses.items())
    return max(statuses.values())


def _print_result(out: Output, result: vpack.Verification, target: str | None = None) -> None:
    start = f"target {target}: " if target else ""
    for gate in result.gates:
        for check in gate.failures[:_SHOWN_FAILURES]:
            print_error(f"{start}{check.error if gate.name == 'files' else check}")
    if not out.as_json:
        if target:
            out.line(f"Target {target}", bold=True)
        print_gates(out, result.gates, result.not_run, result.runtime)


def _result_json(result: vpack.Verification | VpackError) -> dict[str, Any]:
    if isinstance(result, VpackError):
        return error_json(result)
    gates = [gate.to_json() for gate in result.gates]
    return {"passed": result.passed, "runtime": result.runtime, "gates": gates, "not_run": result.not_run}


def _status(result: vpack.Verification | VpackError) -> int:
    return result.exit_status if isinstance(result, VpackError) else int(not result.passed)


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PACKAGE|DIR", help="A Core ML or Core AI package, or a release.")],
    as_json: Json = False,
) -> None:
    """Show a package's functions, tensors and estimated memory, and lint it. A lint error exits with 1."""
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
    from vpack.backends import backend_for

    out.line(f"{package.path}: {size_text(package.bytes)}", bold=True)
    for function in package.functions:
        default = " (default)" if len(package.functions) > 1 and function.name == package.default_function else ""
        out.line(f"Function {function.name}{default}, for {function.minimum_os}", bold=True)
        sides = {"in": function.inputs, "state": function.states, "out": function.outputs}
        out.table((side, tensor.name, tensor.describe()) for side, tensors in sides.items() for tensor in tensors)
        out.line("  operations: " + ", ".join(f"{kind} {count}" for kind, count in function.operations.items()))
    out.line("Tensors", bold=True)
    rows = [
        (tensor.name, list(tensor.shape), tensor.encoding, f"{tensor.bytes:,}", f"{tensor.bits_per_weight:.2f}")
        for tensor in package.tensors
    ]
    out.table([("name", "shape", "stored as", "bytes", "bits"), *rows], right=[3, 4])
    print_package_memory(out, package.memory, backend_for(package.path))
    out.line("Lint" if package.findings else "Lint: nothing found", bold=True)
    several = len(package.functions) > 1
    out.table(
        (each.severity, each.rule, each.message + (f" (in {each.function})" if several and each.function else ""))
        for each in package.findings
    )
    out.line()
