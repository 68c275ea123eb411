"""Words for the exceptions that vpack did not raise on purpose."""

import re
import resource

from vpack.errors import InputError, VpackError, size_text

# Native libraries report a failed allocation or thread in words, under any class of exception.
_SHORTAGE = re.compile(
    r"can(no|')t allocate memory|out of memory|bad_alloc|failed to map segment|cannot map zero-fill"
    r"|can't start new thread|ThreadPoolBuildError",
    re.IGNORECASE,
)


def memory_limit() -> str | None:
    """Describe the limit that `ulimit` has put on this process's memory, if there is one."""
    for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            return f"the limit of {size_text(limit)} that `ulimit {flag}` sets"
    return None


def shortage(error: BaseException | None) -> VpackError | None:
    """Give the error to report if this one comes from a lack of memory, whatever a handler has made of it since."""
    while error is not None:
        if isinstance(error, MemoryError) or (not isinstance(error, VpackError) and _SHORTAGE.search(_words(error))):
            remedy = f"raise {limit}" if (limit := memory_limit()) else "free some, or use a larger machine"
            return VpackError(f"out of memory or threads ({_words(error)}); {remedy}")
        error = error.__cause__ or error.__context__
    return None


def explained(error: BaseException) -> VpackError:
    """Turn any exception into one message with a cause and a remedy. Only a failed check keeps status 1."""
    if lack := shortage(error):
        return lack
    if isinstance(error, VpackError):
        return error
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return InputError(f"{place}{error.strerror or error}; check the path, permissions and free space")
    # Under a limit, native code also fails in ways that name no memory.
    hint = f", or raise {limit}" if (limit := memory_limit()) else ""
    if isinstance(error, ImportError):
        return VpackError(f"a library failed to load ({_words(error)}); reinstall vpack's dependencies{hint}")
    return VpackError(f"unexpected {_words(error)}; run `vpack --verbose COMMAND` to see where{hint}")


def _words(error: BaseException) -> str:
    last_line = str(error).strip().rpartition("\n")[2] if isinstance(error, ImportError) else str(error)
    return f"{type(error).__name__}: {last_line}".removesuffix(": ")
