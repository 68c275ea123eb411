"""`vpack plugins`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import vpack
from vpack.cli.frame import Json, Output, command, print_error, showing_progress

if TYPE_CHECKING:
    from vpack.plugins.listing import PluginInfo

app = typer.Typer(help="List the installed languages, start a new one, or check one.", no_args_is_help=True)

Code = Annotated[str, typer.Argument(metavar="CODE", help="A language code, such as ko.")]


@app.command("list")
def show(as_json: Json = False) -> None:
    """Show each installed plugin, and what is wrong with a broken one."""
    with command(as_json) as out:
        plugins = vpack.list_plugins()
        if as_json:
            out.json({"plugins": plugins})
        else:
            print_plugins(out, plugins, indent="")


@app.command()
def new(
    code: Code,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a small installable plugin, with a test."""
    with command(as_json) as out:
        written = vpack.new_plugin(code, folder)
        if as_json:
            out.json({"output": folder, "files": written})
            return
        out.line(f"Wrote {folder}", bold=True)
        out.table((path.relative_to(folder),) for path in written)
        out.line("Next", bold=True)
        out.line(f"  pip install --no-deps --editable {shlex.quote(str(folder.absolute()))}")
        out.line(f"  vpack plugins check {code.strip().lower()}")


@app.command()
def check(
    code: Code,
    source: Annotated[
        str | None, typer.Option(metavar="PATH|hf:ORG/NAME", help="Default: the starter, or a generated model.")
    ] = None,
    cases: Annotated[Path | None, typer.Option(metavar="PATH", help="A benchmark for `load_cases` to read.")] = None,
    as_json: Json = False,
) -> None:
    """Check each hook's answer, then build and verify a release."""
    with command(as_json) as out:
        with showing_progress() as progress:
            result = vpack.testing.check_plugin(code, source=source, cases=cases, progress=progress)
        if not result.passed:
            print_error(result.checks[-1].detail)
        if as_json:
            out.json({"passed": result.passed, "code": result.code, "checks": result.checks, "not_run": result.not_run})
        else:
            rows = [(step.name, "passed" if step.passed else "FAILED", step.detail) for step in result.checks]
            out.table(rows + [(name, "not run", reason) for name, reason in result.not_run.items()], indent="")
        raise typer.Exit(0 if result.passed else 1)


def print_plugins(out: Output, plugins: Sequence[PluginInfo], indent: str = "  ") -> None:
    rows = [
        (one.code, f"{one.distribution} {one.version}", "broken" if one.broken else "ok", one.error or one.module)
        for one in plugins
    ]
    out.table(rows or [("no plugin is installed; start one with `vpack plugins new`",)], indent=indent)
