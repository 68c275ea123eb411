"""Keep the arrays that Core ML was given alive until it has let go of them.

Core ML holds a call's inputs for about a second after it, and then releases them on a thread of its own, without
the GIL. If that frees an array, Python's heap is corrupted (coremltools pull requests 2827 and 2829).
"""

import ctypes
import sys
import threading
from collections.abc import Iterable

_kept: list[object] = []
_lock = threading.Lock()
# A reference that is never dropped, since Core ML may still hold the last inputs while the interpreter shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))


def keep(arrays: Iterable[object]) -> None:
    """Take a reference to these, and free the earlier ones that nobody else refers to."""
    with _lock:
        _kept.append(object())  # its count is that of an object which only this list has
        counts = [sys.getrefcount(item) for item in _kept]
        _kept[:] = [*(item for item, count in zip(_kept, counts, strict=True) if count > counts[-1]), *arrays]
