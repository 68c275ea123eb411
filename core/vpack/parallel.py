"""Thread parallelism whose results are bit-identical to a single thread's.

BLAS rounds differently for each thread count, so it is limited to one thread, and whole tasks run in parallel.
That limit is process-wide, like the warnings filters and the garbage collector, so API calls are serialized.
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

# Each task has its own activations, so more workers cost memory; memory bandwidth is the bottleneck anyway.
MAX_WORKERS = 4


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_WORKERS)


class _ThreadState(threading.local):
    """Threads share one process-wide lock. Pool threads get their own, as the pool's owner already has that one."""

    lock = threading.RLock()
    is_limited = False


_state, _limit_active = _ThreadState(), threading.Event()
# A forked child has none of its parent's other threads, so a lock taken by one would never be released.
os.register_at_fork(after_in_child=lambda: setattr(_ThreadState, "lock", threading.RLock()))


@contextmanager
def exclusive() -> Iterator[None]:
    """Take the lock on process-wide settings. It is reentrant, and works as a decorator."""
    with _state.lock:
        yield


def shared(make: Callable[[], AbstractContextManager[object]]) -> Callable[[], AbstractContextManager[None]]:
    """Reference-count a context manager: of overlapping uses, the first enters it and the last exits it."""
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
    """Limit NumPy's BLAS to one thread, and torch too if it is already imported or `load_torch` is set."""
    import_module("numpy")  # a library must be loaded before it can be limited
    if load_torch:
        import_module("torch")
    with exclusive(), ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        # While another thread has a limit of its own, threadpoolctl 3.8 would silently ignore this one.
        if hasattr(OpenBLASController, "clear_controlling_thread"):
            OpenBLASController.clear_controlling_thread(force=True)
        stack.enter_context(threadpool_limits(1))
        stack.callback(setattr, _state, "is_limited", _state.is_limited)
        _state.is_limited = True
        if not _limit_active.is_set():
            stack.callback(_limit_active.clear)
            _limit_active.set()
        yield


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map in a thread pool, keeping the order. Use it for tasks that spend their time in BLAS."""
    pool_lock = threading.RLock()

    def prepare() -> None:
        _state.lock, _state.is_limited = pool_lock, True
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP keeps this setting for each thread

    with ExitStack() as stack:
        # A hook may call this from a thread of its own. That must not wait for the build, which waits for the hook.
        if _state.is_limited or not _limit_active.is_set():
            stack.enter_context(exclusive() if _state.is_limited else single_threaded())  # limiting takes milliseconds
            stack.enter_context(warnings.catch_warnings())  # tasks that filter warnings may end in any order
        pool = ThreadPoolExecutor(worker_count(), initializer=prepare)
        stack.callback(pool.shutdown, cancel_futures=True)
        return list(pool.map(function, items))
