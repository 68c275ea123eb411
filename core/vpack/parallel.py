"""Work on several cores that gives the same bits as on one.

BLAS rounds differently for each thread count. So it is held to one thread, and whole tasks run side by side.
That limit belongs to the whole process, like the warnings filters and the collector, so calls take turns.
"""

import ctypes
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from multiprocessing.connection import Connection
from typing import TypeVar

from threadpoolctl import OpenBLASController, threadpool_limits

from vpack.contracts.crashes import memory_limit, shortage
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


class _Turn(threading.local):
    """A thread waits on the process's lock. A pool's threads act for its owner, and wait only for each other."""

    lock = threading.RLock()
    is_limited = False


_turn, _someone_limits = _Turn(), threading.Event()
# A child has none of its parent's other threads, so their lock would never be released.
os.register_at_fork(after_in_child=lambda: setattr(_Turn, "lock", threading.RLock()))


@contextmanager
def exclusive() -> Iterator[None]:
    """Wait until no other thread's call may change process-wide settings. It nests, and works as a decorator."""
    with _turn.lock:
        yield


def shared(make: Callable[[], AbstractContextManager[object]]) -> Callable[[], AbstractContextManager[None]]:
    """Make overlapping uses of a context manager one use: the first enters it, and the last leaves it."""
    lock, stack, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(make())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return use


@contextmanager
def single_threaded() -> Iterator[None]:
    """Hold NumPy's BLAS to one thread, and torch too if it is imported by now."""
    import numpy  # noqa: F401  (a library must be loaded before it can be limited)

    with exclusive(), ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        # While another thread holds a limit of its own, threadpoolctl 3.8 would silently ignore this one.
        if hasattr(OpenBLASController, "clear_controlling_thread"):
            OpenBLASController.clear_controlling_thread(force=True)
        stack.enter_context(threadpool_limits(1))
        stack.callback(setattr, _turn, "is_limited", _turn.is_limited)
        _turn.is_limited = True
        if not _someone_limits.is_set():
            stack.callback(_someone_limits.clear)
            _someone_limits.set()
        yield


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Give the results in order. It is for tasks that spend their time in BLAS."""
    pool_lock = threading.RLock()

    def prepare() -> None:
        _turn.lock, _turn.is_limited = pool_lock, True
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP keeps this setting for each thread

    with ExitStack() as stack:
        # A hook may call this from a thread of its own. That must not wait for the build, which waits for the hook.
        if _turn.is_limited or not _someone_limits.is_set():
            stack.enter_context(exclusive() if _turn.is_limited else single_threaded())  # limiting takes milliseconds
            stack.enter_context(warnings.catch_warnings())  # tasks that filter warnings may end in any order
        pool = ThreadPoolExecutor(worker_count(), initializer=prepare)
        stack.callback(pool.shutdown, cancel_futures=True)
        return list(pool.map(function, items))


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
            child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        yield wait


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Python drops what is raised in the hooks round a fork, so a Ctrl-C at that moment would be lost."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as pending, ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if is_main and callable(usual := signal.getsignal(number)):
                handlers.callback(signal.signal, number, usual)
                signal.signal(number, lambda caught, _: pending.callback(signal.raise_signal, caught))
        yield


def is_worker() -> bool:
    """Whether this process is one that `in_background` started."""
    return multiprocessing.current_process().name == _WORKER


def ending(status: int) -> str:
    """Name the status of a process that has ended, or the signal where it is negative."""
    return next((number.name for number in signal.Signals if number == -status), f"status {status}")


def die_with_parent() -> None:
    """Do not outlive a killed parent. It needs Linux."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _serve(task: Callable[[], Result], sender: Connection) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    for number in (signal.SIGTERM, signal.SIGHUP):
        if callable(signal.getsignal(number)):  # the parent's handler; a worker has nothing to tidy
            signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # a collection would write to every page that is shared with the parent, and so copy it
    try:
        sender.send((task(), None))
    except BaseException as error:
        sender.send((None, _sendable(error)))


def _sendable(error: BaseException) -> BaseException:
    """Pickling drops an exception's traceback and cause, and fails for some classes."""
    try:
        copy: BaseException = pickle.loads(pickle.dumps(shortage(error) or error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("In a worker process:\n" + "".join(traceback.format_exception(error)))
    return copy
