"""What all commands share: common options, output, progress, and errors as one message with an exit status."""

from __future__ import annotations

import logging
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from vpack.contracts.crashes import explained
from vpack.errors import CheckError, printable

if TYPE_CHECKING:
    from vpack.contracts.progress import Progress, Step

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output, if vpack wrote it.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show coremltools' log, and tracebacks.")]
ReleaseFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A release that `vpack build` wrote.")]
Graph = Annotated[str | None, typer.Option(metavar="NAME", help="The graph to run. Default: the cheapest there is.")]
Runtime = Annotated[str | None, typer.Option(metavar="NAME", help="portable, or native (the default on a Mac).")]

STOPPING_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}

_log = logging.getLogger("vpack")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"vpack {version('vpack-coreml')}")
        raise typer.Exit


def global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    verbose: Verbose = False,
) -> None:
    if verbose:
        be_verbose()


def be_verbose() -> None:
    logging.basicConfig()
    _log.setLevel(logging.DEBUG)


class Output:
    """A command's standard output. Text is never read as markup, and cannot steer the terminal."""

    def __init__(self, stream: TextIO, as_json: bool) -> None:
        self._stream, self.as_json = stream, as_json

    def json(self, value: Any, indent: int | None = 2) -> None:
        from vpack.files.text import json_text

        typer.echo(json_text(value, indent).encode(errors="backslashreplace"), self._stream)

    def line(self, text: str = "", **style: Any) -> None:
        typer.secho(printable(text), self._stream, **style)

    def table(self, rows: Iterable[Sequence[object]], right: Sequence[int] = (), indent: str = "  ") -> None:
        """Aligned columns; those in `right` hold numbers."""
        from rich.cells import cell_len

        cells = [[printable(str(cell)) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = []
            for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
                space = " " * (width - cell_len(cell))
                styled = typer.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell
                padded.append(space + styled if index in right else styled + space)
            typer.echo((indent + "  ".join(padded)).rstrip(), self._stream)


_COLOURS = {"passed": "green", "ok": "green", "FAILED": "red", "broken": "red", "not run": "yellow"}


def print_error(error: object) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + printable(" ".join(str(error).split("\n"))), err=True)


def error_json(error: object) -> dict[str, Any]:
    return {"passed": False, "error": str(error), "report": error.report if isinstance(error, CheckError) else None}


def report_error(output: Output, error: BaseException) -> int:
    """Print any exception as one message, and give the exit status."""
    if _log.isEnabledFor(logging.DEBUG):
        traceback.print_exception(error)
    print_error(failure := explained(error))
    if output.as_json:
        with suppress(OSError):
            output.json(error_json(failure), indent=None)
    return failure.exit_status


@contextmanager
def command(as_json: bool = False) -> Iterator[Output]:
    """The frame of every command. Whatever a plugin or a library prints goes to standard error."""
    output = Output(sys.stdout, as_json)
    with _signals_as_interrupts() as received:
        try:
            with redirect_stdout(sys.stderr):
                yield output
        except typer.Exit:
            raise
        except BaseException as error:
            # A native library may turn an interrupt into an error of its own.
            if received or isinstance(error, KeyboardInterrupt):
                number = received[0] if received else signal.SIGINT
                print_error(STOPPING_SIGNALS[number])
                raise typer.Exit(128 + number) from None
            raise typer.Exit(report_error(output, error)) from None


@contextmanager
def _signals_as_interrupts() -> Iterator[list[signal.Signals]]:
    """Make SIGTERM and SIGHUP unwind as Ctrl-C does, which removes the stage. Yield the signals that came."""
    received: list[signal.Signals] = []

    def stop(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        if not _is_unwinding():  # a shell repeats SIGHUP, which must not cut the tidying short
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in STOPPING_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield received


def _is_unwinding() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """On standard error: a live line on a terminal, and in a log a line for each stage and every ten seconds."""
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
    )
    console = Console(file=sys.stderr)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as live:

        def show(step: Step) -> None:
            if not live.tasks or live.tasks[-1].description != step.stage:
                if live.tasks:
                    live.update(live.task_ids[-1], total=1, completed=1)
                live.add_task(step.stage, total=step.total)
            live.update(live.task_ids[-1], total=step.total, completed=step.done)

        yield show


def _logged_progress() -> Progress:
    stage, shown = "", 0.0

    def show(step: Step) -> None:
        nonlocal stage, shown
        if step.stage != stage or time.monotonic() > shown + 10:
            count = f" {step.done:,}" + (f"/{step.total:,}" if step.total else "") if step.done else ""
            typer.echo(f"{step.stage}...{count}", err=True)
            stage, shown = step.stage, time.monotonic()

    return show
