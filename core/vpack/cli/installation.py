"""`vpack plugins`, `cache` and `doctor`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import vpack
from vpack.cli.command import Json, command
from vpack.cli.output import Output, print_error, shell_path, showing_progress
from vpack.extras import install_command
from vpack.io.text import to_plain
from vpack.messages import size_text

Code = Annotated[str, typer.Argument(metavar="CODE", help="A language code, such as ko.")]

plugins_app = typer.Typer(help="List the installed languages, start a new one, or check one.", no_args_is_help=True)
cache_app = typer.Typer(help="Show or clear the cache of converted graphs.", no_args_is_help=True)


@plugins_app.command("list")
def show(as_json: Json = False) -> None:
    """Show each installed plugin, and what is wrong with a broken one."""
    with command(as_json) as out:
        plugins = vpack.list_plugins()
        if as_json:
            out.json({"plugins": plugins})
        else:
            print_plugins(out, plugins, indent="")


@plugins_app.command()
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
        out.line(f"  pip install --no-deps --editable {shell_path(folder.absolute())}")
        out.line(f"  vpack plugins check {code.strip().lower()}")


@plugins_app.command()
def check(
    code: Code,
    source: Annotated[
        str | None, typer.Option(metavar="PATH|hf:ORG/NAME", help="Default: the starter, or a generated model.")
    ] = None,
    cases: Annotated[Path | None, typer.Option(metavar="PATH", help="A benchmark for `load_cases` to read.")] = None,
    texts: Annotated[Path | None, typer.Option(metavar="FILE", help="Text for the gates, as in a build.")] = None,
    as_json: Json = False,
) -> None:
    """Check each hook's answer, then build and verify a release."""
    with command(as_json) as out:
        with showing_progress() as progress:
            result = vpack.testing.check_plugin(code, source=source, cases=cases, texts=texts, progress=progress)
        if not result.passed:
            print_error(result.checks[-1].detail)
        if as_json:
            out.json({"passed": result.passed, "code": result.code, "checks": result.checks, "not_run": result.not_run})
        else:
            rows = [(step.name, "passed" if step.passed else "FAILED", step.detail) for step in result.checks]
            out.table(rows + [(name, "not run", reason) for name, reason in result.not_run.items()], indent="")
        raise typer.Exit(0 if result.passed else 1)


def print_plugins(out: Output, plugins: Sequence[vpack.PluginInfo], indent: str = "  ") -> None:
    rows = [
        (one.code, f"{one.distribution} {one.version}", "broken" if one.broken else "ok", one.error or one.module)
        for one in plugins
    ]
    out.table(rows or [("no plugin is installed; start one with `vpack plugins new`",)], indent=indent)


@cache_app.command()
def info(as_json: Json = False) -> None:
    """Show where the cache is, and what it holds."""
    with command(as_json) as out:
        cache = vpack.cache_info()
        if as_json:
            out.json(cache)
        else:
            size = f"{size_text(cache.bytes)} of {size_text(cache.limit)}"
            out.table([("folder", cache.folder), *cache.entries.items(), ("size", size)], indent="")


@cache_app.command()
def clear(as_json: Json = False) -> None:
    """Remove every entry."""
    with command(as_json) as out:
        cache = vpack.clear_cache()
        if as_json:
            out.json(cache)
        else:
            out.line(f"Removed {sum(cache.entries.values())} entries ({size_text(cache.bytes)}) from {cache.folder}")


def doctor(as_json: Json = False) -> None:
    """Show versions, runtimes and plugins, and try a tiny model."""
    with command(as_json) as out:
        with showing_progress() as progress:
            found = vpack.doctor(progress=progress)
        if as_json:
            out.json({"passed": found.passed, **to_plain(found)})
        else:
            out.line(found.host, bold=True)
            out.table((name, version or "not installed") for name, version in found.versions.items())
            out.line("Runtimes", bold=True)
            needs = {
                "portable": "needs NumPy and protobuf",
                "native": "needs macOS 15 or later",
                "coreai": f"run {install_command('coreai')}",
            }
            rows = [(name, "ok" if name in found.runtimes else f"none: {need}") for name, need in needs.items()]
            out.table([*rows, ("compiler", found.compiler or "none: `vpack compile` needs a Mac with Xcode")])
            out.line("Plugins", bold=True)
            print_plugins(out, found.plugins)
            out.line("A tiny model", bold=True)
            out.table((check.name, "passed" if check.passed else "FAILED", check.detail) for check in found.checks)
        raise typer.Exit(0 if found.passed else 1)
