"""What all commands share: options, and the right exit status despite signals, closed streams and memory limits."""

import errno
import io
import logging
import mmap
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from vpack.cli.output import Output, error_json, print_error
from vpack.errors import VpackError, explained

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output, if vpack wrote it.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show the converter's log, and tracebacks.")]
ReleaseFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A release that `vpack build` wrote.")]
Graph = Annotated[str | None, typer.Option(metavar="NAME", help="The graph to run. Default: the cheapest there is.")]
Runtime = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="portable, or native (the default on a Mac). A Core AI release has only coreai."),
]

STOPPING_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated", signal.SIGHUP: "hung up"}

_log = logging.getLogger("vpack")
# The pipe's reader has exited, the stream is closed, or the terminal is gone.
_NO_READER = (errno.EPIPE, errno.EBADF, errno.EIO, errno.ECONNRESET)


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


def report_error(output: Output, error: BaseException) -> int:
    if _log.isEnabledFor(logging.DEBUG):
        traceback.print_exception(error)
    print_error(failure := explained(error))
    if output.as_json:
        with suppress(OSError):
            output.json(error_json(failure), indent=None)
    return failure.exit_status


@contextmanager
def command(as_json: bool = False) -> Iterator[Output]:
    """Wrap a command: turn errors and signals into an exit status, and send stray prints to standard error."""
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
    """Raise SIGTERM and SIGHUP as Ctrl-C, so that the staging folder is removed. Yield the signals received."""
    received: list[signal.Signals] = []

    def stop(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        if not _is_unwinding():  # a shell repeats SIGHUP, which must not interrupt the cleanup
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


class _Stream(io.FileIO):
    """Discards all output after a failed write. That is an error only on standard output that still has a reader."""

    _has_failed = False

    def write(self, data: Any) -> int:
        if not self._has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self._has_failed = True
                if self.fileno() != 2 and error.errno not in _NO_READER:
                    raise OSError(error.errno, error.strerror, "standard output") from None
        return len(data)


def protect_streams() -> None:
    # Reopen closed standard streams, or the next file opened would get their descriptor and a library's log.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    # Only results go to standard output. What native code or a plugin's subprocess writes there goes to standard error.
    results = os.dup(1)
    os.dup2(2, 1)
    for descriptor, name in ((results, "stdout"), (2, "stderr")):
        encoding = getattr(getattr(sys, name), "encoding", "utf-8")
        buffer = io.BufferedWriter(_Stream(descriptor, "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))


def supervised(run: Callable[[], None], limit: str) -> None:
    """Run the command in a child process, so that running out of memory gives the right exit status.

    A native library that cannot allocate exits by itself. OpenBLAS uses status 1, which would read as a failed check.
    """
    from vpack.processes import ending, fork  # multiprocessing would slow every command's start

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it raises SIGINT when it cannot start a thread
    outcome = mmap.mmap(-1, 2)  # shared with the child: whether the command finished, and its status

    def run_and_tell() -> None:
        try:
            run()
        except SystemExit as end:
            outcome[:] = bytes([True, int(end.code or 0)])

    child = fork(run_and_tell, "vpack command")
    received = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(cast(int, child.pid), number)

    for number in STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)
    child.join()
    if outcome[0] or received:
        sys.exit(outcome[1] if outcome[0] else 128 + received[0])
    error = VpackError(
        f"a library ended vpack with {ending(child.exitcode or 0)}, most likely out of memory; raise {limit}"
    )
    sys.exit(report_error(Output(sys.stdout, "--json" in sys.argv), error))
