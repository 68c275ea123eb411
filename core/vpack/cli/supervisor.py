"""Run a command in a child process, for when memory is limited.

A native library that cannot allocate ends the process itself, and OpenBLAS does so with status 1, which would
read as a failed check. Only a parent can put that right.
"""

import mmap
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from vpack.cli.frame import STOPPING_SIGNALS, Output, report_error
from vpack.errors import VpackError
from vpack.parallel import die_with_parent, ending


def supervised(run: Callable[[], None], limit: str) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it raises SIGINT when it cannot start a thread
    outcome = mmap.mmap(-1, 2)  # shared: whether the command came to its end, and its status
    if (child := os.fork()) == 0:
        die_with_parent()
        try:
            return run()
        except SystemExit as end:
            outcome[:] = bytes([True, int(end.code or 0)])
            raise
    received = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in STOPPING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if outcome[0] or received:
        sys.exit(outcome[1] if outcome[0] else 128 + received[0])
    error = VpackError(f"a library ended vpack with {ending(status)}, most likely out of memory; raise {limit}")
    sys.exit(report_error(Output(sys.stdout, "--json" in sys.argv), error))
