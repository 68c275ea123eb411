"""`vpack verify`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import vpack
from vpack.cli.frame import Json, Output, Runtime, command, error_json, print_error
from vpack.cli.gates import print_gates
from vpack.errors import VpackError

if TYPE_CHECKING:
    from vpack.pipeline.verify import Verification

_SHOWN_FAILURES = 20


def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A release, or the folder of a config's targets.")],
    runtime: Runtime = None,
    as_json: Json = False,
) -> None:
    """Check a release from its folder alone. Covers every hash, the lint, and the probes."""
    with command(as_json) as out:
        from vpack.pipeline.verify_targets import target_folders

        if target_folders(folder):
            raise typer.Exit(_print_targets(out, vpack.verify_targets(folder, runtime)))
        result = vpack.verify(folder, runtime)
        _print_result(out, result)
        if as_json:
            out.json(_result_json(result))
        raise typer.Exit(_status(result))


def _print_targets(out: Output, results: dict[str, Verification | VpackError]) -> int:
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


def _print_result(out: Output, result: Verification, target: str | None = None) -> None:
    start = f"target {target}: " if target else ""
    for gate in result.gates:
        for check in gate.failures[:_SHOWN_FAILURES]:
            print_error(f"{start}{check.error if gate.name == 'files' else check}")
    if not out.as_json:
        if target:
            out.line(f"Target {target}", bold=True)
        print_gates(out, result.gates, result.not_run, result.runtime)


def _result_json(result: Verification | VpackError) -> dict[str, Any]:
    if isinstance(result, VpackError):
        return error_json(result)
    gates = [gate.to_json() for gate in result.gates]
    return {"passed": result.passed, "runtime": result.runtime, "gates": gates, "not_run": result.not_run}


def _status(result: Verification | VpackError) -> int:
    return result.exit_status if isinstance(result, VpackError) else int(not result.passed)
