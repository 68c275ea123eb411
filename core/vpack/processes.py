"""Every process that vpack starts: a fork for its own code, and `run_program` for any other program."""

import ctypes
import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar

from vpack.errors import VpackError, memory_limit, shortage

_PR_SET_PDEATHSIG = 1
_WORKER = "vpack worker"
Result = TypeVar("Result")


def run_program(arguments: Sequence[str], seconds: float) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, and capture its output. It is killed, and `TimeoutError` raised, after `seconds`."""
    try:
        return subprocess.run(
            arguments, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"{arguments[0]} took over {seconds:g} s") from None


def fork(task: Callable[[], object], name: str) -> BaseProcess:
    """Start a task in a forked process, which is killed when its parent dies. Only Linux forks safely."""

    def main() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        task()

    child = multiprocessing.get_context("fork").Process(target=main, name=name)
    child.start()
    return child


@contextmanager
def in_background(task: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start pure-Python work in a forked process, and yield a function that waits for its result.

    The child's memory is returned when it ends. Where forking is unsafe (macOS), the task runs here when
    its result is first asked for.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield cache(task)
        return
    receiver, sender = multiprocessing.Pipe(duplex=False)

    @cache
    def wait() -> Result:
        try:
            result, error = receiver.recv()
        except EOFError:
            child.join()
            remedy = "run again, with --verbose to see its log"
            if limit := memory_limit():
                remedy = f"it may be out of memory, so raise {limit}"
            elif child.exitcode == -signal.SIGKILL:
                remedy = "the system does that when memory runs out, so free some and run again"
            raise VpackError(f"a worker process ended with {ending(child.exitcode or 0)}; {remedy}") from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    with receiver, ExitStack() as stack:
        with sender, _signals_deferred():
            child = fork(partial(_run_worker, task, sender), _WORKER)
            stack.callback(child.join)
            stack.callback(child.kill)
        yield wait


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Defer signals: Python ignores exceptions in its at-fork hooks, so a Ctrl-C at that moment would be lost."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as pending, ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if is_main and callable(usual := signal.getsignal(number)):
                handlers.callback(signal.signal, number, usual)
                signal.signal(number, lambda caught, _: pending.callback(signal.raise_signal, caught))
        yield


def is_worker() -> bool:
    """Say whether this process is one that `in_background` started."""
    return multiprocessing.current_process().name == _WORKER


def ending(status: int) -> str:
    """Describe an exit status, or name the signal if it is negative."""
    return next((number.name for number in signal.Signals if number == -status), f"status {status}")


def _run_worker(task: Callable[[], Result], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):  # inherited from the parent; a worker has nothing to clean up
            signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # a collection would write to every page that is shared with the parent, and so copy it
    try:
        sender.send((task(), None))
    except BaseException as error:
        sender.send((None, _picklable(error)))


def _picklable(error: BaseException) -> BaseException:
    """Pickling drops an exception's traceback and cause, and fails for some classes."""
    try:
        copy: BaseException = pickle.loads(pickle.dumps(shortage(error) or error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("In a worker process:\n" + "".join(traceback.format_exception(error)))
    return copy
