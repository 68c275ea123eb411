"""Work in several threads that gives the same bits as on one.

BLAS rounds differently for each thread count. So it is held to one thread, and whole tasks run side by side.
That limit belongs to the whole process, like the warnings filters and the collector, so calls take turns.
"""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from typing import TypeVar

from threadpoolctl import OpenBLASController, threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each task holds its own activations, so more workers cost memory; the work is bound by bandwidth anyway.
MAX_WORKERS = 4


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
def single_threaded(load_torch: bool = False) -> Iterator[None]:
    """Hold NumPy's BLAS to one thread, and torch too if it is imported by now or `load_torch` asks for it."""
    import_module("numpy")  # a library must be loaded before it can be limited
    if load_torch:
        import_module("torch")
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
