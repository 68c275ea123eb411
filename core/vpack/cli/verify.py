"""`vpack verify`."""

import typer

import vpack
from vpack.cli.frame import Json, ReleaseFolder, Runtime, command, print_error
from vpack.cli.gates import print_gates

_SHOWN_FAILURES = 20


def verify(folder: ReleaseFolder, runtime: Runtime = None, as_json: Json = False) -> None:
    """Check a release from its folder alone. Covers every hash, the lint, and the probes."""
    with command(as_json) as out:
        result = vpack.verify(folder, runtime)
        for gate in result.gates:
            for check in gate.failures[:_SHOWN_FAILURES]:
                print_error(check.error if gate.name == "files" else check)
        if as_json:
            gates = [gate.to_json() for gate in result.gates]
            out.json({"passed": result.passed, "runtime": result.runtime, "gates": gates, "not_run": result.not_run})
        else:
            print_gates(out, result.gates, result.not_run, result.runtime)
        raise typer.Exit(0 if result.passed else 1)
