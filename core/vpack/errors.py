"""The errors that vpack raises. Each message gives the cause and the remedy, and is complete as it stands."""

import re
import resource
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from vpack.messages import shortened, size_text

# Only a message that quotes a huge value reaches these lengths.
_LONGEST_MESSAGE, _LONGEST_CLAUSE = 1500, 400
# Native libraries report a failed allocation or thread start only in the message, under any exception class.
_NO_MEMORY = re.compile(
    r"can(no|')t allocate memory|out of memory|bad_alloc|failed to map segment|cannot map zero-fill"
    r"|can't start new thread|ThreadPoolBuildError",
    re.IGNORECASE,
)


class VpackError(Exception):
    """The base of every error that vpack raises on purpose. A huge value in its message is shortened."""

    exit_status = 2

    def __str__(self) -> str:
        return _truncated(super().__str__())


class InputError(VpackError):
    """A file, setting or text that vpack cannot use."""


class NoStarterError(InputError):
    """A language was asked for its starter model, and has none."""


class PackageError(InputError):
    """A package that is malformed, or that the runtime cannot run."""


class RunError(InputError):
    """A call that violates a package's signature, or the definition of one of its operations."""


class UnscorableError(InputError):
    """A context and pool that cannot be scored. `reason` is a stable code for programs to match."""

    def __init__(self, message: str, reason: str = "unscorable") -> None:
        super().__init__(message)
        self.reason = reason


class PluginError(VpackError):
    """A plugin that cannot be loaded, or whose answer breaks a hook's contract."""


class CheckError(VpackError):
    """A gate or check that ran and failed. `report` is the path of its report, if it has one.

    `cause` is the message without its remarks on the output and the report.
    """

    exit_status = 1

    def __init__(self, message: str, report: Path | None = None, cause: str | None = None) -> None:
        super().__init__(message)
        self.report, self.cause = report, _truncated(cause or message)


def suggest(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known)}" if known else "there is none to choose from"


def _truncated(message: str) -> str:
    """Cut clause by clause, so that the place, the cause and the remedy all stay."""
    if len(message) <= _LONGEST_MESSAGE:
        return message
    clauses = re.split("(?<=[:;] )", message)
    message = "".join(shortened(clause, 160) if len(clause) > _LONGEST_CLAUSE else clause for clause in clauses)
    return message if len(message) <= _LONGEST_MESSAGE else shortened(message, 2 * _LONGEST_CLAUSE)


def memory_limit() -> str | None:
    """Describe the limit that `ulimit` has put on this process's memory, if there is one."""
    for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            return f"the limit of {size_text(limit)} that `ulimit {flag}` sets"
    return None


def first_line(error: BaseException) -> str:
    """Shorten a library's message, which may go on with a whole program or traceback."""
    return str(error).strip().partition("\n")[0]


def shortage(error: BaseException | None) -> VpackError | None:
    """Return an out-of-memory error if this exception, or any in its chain, comes from a lack of memory or threads."""
    while error is not None:
        if isinstance(error, MemoryError) or (not isinstance(error, VpackError) and _NO_MEMORY.search(_summary(error))):
            remedy = f"raise {limit}" if (limit := memory_limit()) else "free some, or use a larger machine"
            return VpackError(f"out of memory or threads ({_summary(error)}); {remedy}")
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
    # Under a memory limit, native code also fails with errors that do not mention memory.
    hint = f", or raise {limit}" if (limit := memory_limit()) else ""
    if isinstance(error, ImportError):
        return VpackError(f"a library failed to load ({_summary(error)}); reinstall vpack's dependencies{hint}")
    return VpackError(f"unexpected {_summary(error)}; run `vpack --verbose COMMAND` to see where{hint}")


def _summary(error: BaseException) -> str:
    last_line = str(error).strip().rpartition("\n")[2] if isinstance(error, ImportError) else str(error)
    return f"{type(error).__name__}: {last_line}".removesuffix(": ")
