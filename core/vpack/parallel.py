"""Work on several cores that gives the same bits as on one.

BLAS rounds differently for each thread count. So it is held to one thread, and whole tasks run side by side.
"""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from multiprocessing.connection import Connection
from typing import TypeVar

from threadpoolctl import threadpool_limits

from vpack.errors import VpackError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each task holds its own activations, so more workers cost memory; the work is bound by bandwidth anyway.
MAX_WORKERS = 4
_PR_SET_PDEATHSIG = 1
_WORKER = "vpack worker"


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold NumPy's BLAS to one thread, and torch too if it is imported by now."""
    import numpy  # noqa: F401  (a library must be loaded before it can be limited)

    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The results in order. Call it inside `single_threaded`, for tasks that spend their time in BLAS."""

    def prepare() -> None:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP keeps this setting for each thread

    with ThreadPoolExecutor(worker_count(), initializer=prepare) as pool:
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def in_background(task: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start pure-Python work in a forked process, and yield a function that waits for its result.

    The child's memory is returned when it ends. Where forking is unsafe (macOS), the task runs here when
    its result is first asked for.
    """
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield cache(task)
        return
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, name=_WORKER, args=(task, sender))

    @cache
    def wait() -> Result:
        try:
            result, error = receiver.recv()
        except EOFError:
            child.join()
            raise VpackError(
                f"a worker process died with status {child.exitcode}; if memory ran out, free some and run again"
            ) from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    with receiver, ExitStack() as stack:
        with sender, _signals_deferred():
            child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        yield wait


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Python drops what is raised in the hooks round a fork, so a Ctrl-C at that moment would be lost."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as pending, ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            if is_main and callable(usual := signal.getsignal(number)):
                handlers.callback(signal.signal, number, usual)
                signal.signal(number, lambda caught, _: pending.callback(signal.raise_signal, caught))
        yield


def is_worker() -> bool:
    """Whether this process is one that `in_background` started."""
    return multiprocessing.current_process().name == _WORKER


def _serve(task: Callable[[], Result], sender: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # do not outlive a killed parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    gc.freeze()  # a collection would write to every page that is shared with the parent, and so copy it
    try:
        sender.send((task(), None))
    except (VpackError, OSError) as error:
        sender.send((None, error))
