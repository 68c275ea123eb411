"""`vpack doctor`."""

import typer

import vpack
from vpack.cli.frame import Json, command, showing_progress
from vpack.cli.plugins import print_plugins


def doctor(as_json: Json = False) -> None:
    """Show versions, runtimes and plugins, and try a tiny model."""
    with command(as_json) as out:
        with showing_progress() as progress:
            found = vpack.doctor(progress=progress)
        if as_json:
            from vpack.files.text import to_plain

            out.json({"passed": found.passed, **to_plain(found)})
        else:
            out.line(found.host, bold=True)
            out.table((name, version or "not installed") for name, version in found.versions.items())
            out.line("Runtimes", bold=True)
            needs = {"portable": "needs NumPy and protobuf", "native": "needs macOS 15 or later"}
            rows = [(name, "ok" if name in found.runtimes else f"none: {need}") for name, need in needs.items()]
            out.table([*rows, ("compiler", found.compiler or "none: `vpack compile` needs a Mac with Xcode")])
            out.line("Plugins", bold=True)
            print_plugins(out, found.plugins)
            out.line("A tiny model", bold=True)
            out.table((trial.name, "passed" if trial.passed else "FAILED", trial.detail) for trial in found.trials)
        raise typer.Exit(0 if found.passed else 1)
