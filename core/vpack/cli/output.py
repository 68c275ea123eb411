"""What the commands print: text, tables, JSON, errors, gates and progress."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import typer

from vpack.errors import CheckError
from vpack.io.text import json_text
from vpack.messages import RUNTIMES, Progress, Step, printable, table_lines

if TYPE_CHECKING:
    from vpack.release.report import Gate

RUNTIMES_HERE = RUNTIMES | {"native": "Core ML on this Mac"}
_COLOURS = {"passed": "green", "ok": "green", "FAILED": "red", "broken": "red", "not run": "yellow"}


class Output:
    """A command's standard output. Text is never read as markup, and control characters are escaped."""

    def __init__(self, stream: TextIO, as_json: bool) -> None:
        self._stream, self.as_json = stream, as_json

    def json(self, value: Any, indent: int | None = 2) -> None:
        typer.echo(json_text(value, indent).encode(errors="backslashreplace"), self._stream)

    def line(self, text: str = "", **style: Any) -> None:
        typer.secho(printable(text), self._stream, **style)

    def table(self, rows: Iterable[Sequence[object]], right: Sequence[int] = (), indent: str = "  ") -> None:
        for line in table_lines(rows, right, _COLOURS):
            typer.echo(indent + line, self._stream)


def shell_path(path: Path) -> str:
    """Write a path for a suggested command, so that neither the shell nor vpack takes it for anything else."""
    text = str(path.absolute() if str(path).lower().startswith(("-", "~", " ", "hf:")) else path)
    if printable(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def print_error(error: object) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + printable(" ".join(str(error).split("\n"))), err=True)


def print_notes(out: Output, notes: Iterable[str]) -> None:
    for note in notes:
        out.line(note if note.startswith("Warning:") else f"Note: {note}", fg="yellow")


def error_json(error: object) -> dict[str, Any]:
    return {"passed": False, "error": str(error), "report": error.report if isinstance(error, CheckError) else None}


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress on standard error: live on a terminal, else a line for each stage and every ten seconds."""
    if not sys.stderr.isatty():
        yield _logged_progress()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(finished_text="✓"),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
    )
    console = Console(file=sys.stderr)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as live:

        def show(step: Step) -> None:
            if not live.tasks or live.tasks[-1].description != step.stage:
                if live.tasks:
                    live.update(live.task_ids[-1], total=1, completed=1)
                live.add_task(step.stage, total=step.total, detail="")
            live.update(live.task_ids[-1], total=step.total, completed=step.done, detail=step.detail)

        yield show


def _logged_progress() -> Progress:
    last, shown = Step(""), 0.0

    def show(step: Step) -> None:
        nonlocal last, shown
        if step.stage != last.stage or (step.detail and step.done == step.total) or time.monotonic() > shown + 10:
            count = f" {step.done:,}" + (f"/{step.total:,}" if step.total else "") if step.done else ""
            typer.echo(f"{step.stage}...{count}  {step.detail}".rstrip(), err=True)
            last, shown = step, time.monotonic()

    return show


def print_gates(out: Output, gates: Sequence[Gate], not_run: Mapping[str, str], runtime: str) -> None:
    """Print the gates, and which ran on which runtime. `runtime` is the command's."""
    from vpack.release.manifest import COMPILED_CHECK

    names = {each: ran for each in RUNTIMES if (ran := [gate.name for gate in gates if gate.runtime == each])}
    in_heading = runtime != "native" and names.keys() <= {runtime}  # Core ML never runs them all
    out.line(f"Checks ({RUNTIMES_HERE[runtime]})" if in_heading else "Checks", bold=True)
    rows = [(gate.name, "passed" if gate.passed else "FAILED", gate.summary) for gate in gates]
    out.table(rows + [(name, "not run", reason) for name, reason in not_run.items()])
    for each, ran in () if in_heading else names.items():
        out.line(f"Run on {RUNTIMES_HERE[each]}: {', '.join(ran)}")
    if COMPILED_CHECK in not_run:
        out.line(
            "Warning: Core ML did not load the compiled models that the app ships, so only their packages were run. "
            "Test them on iOS; --require-compiled makes this a failure of `build` and `compile`.",
            fg="yellow",
        )
