"""The errors that vpack raises. Each message gives the cause and the remedy, and is complete as it stands."""

import re
import resource
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from vpack.messages import shortened, size_text

# No message comes near these lengths, unless it quotes an absurd value.
_LONGEST_MESSAGE, _LONGEST_CLAUSE = 1500, 400
# Native libraries report a failed allocation or thread in words, under any class of exception.
_SHORTAGE = re.compile(
    r"can(no|')t allocate memory|out of memory|bad_alloc|failed to map segment|cannot map zero-fill"
    r"|can't start new thread|ThreadPoolBuildError",
    re.IGNORECASE,
)


class VpackError(Exception):
    """The base of every error that vpack raises on purpose. A huge value in its message loses its middle."""

    exit_status = 2

    def __str__(self) -> str:
        return _brief(super().__str__())


class InputError(VpackError):
    """A file, setting or text that vpack cannot use."""


class NoStarterError(InputError):
    """A language was asked for its starter model, and has none."""


class PackageError(InputError):
    """A Core ML package that is malformed, or that the runtime cannot run."""


class RunError(InputError):
    """A call that a package's signature or the definition of one of its operations does not allow."""


class UnscorableError(InputError):
    """A context and pool that have no scores. `reason` is a stable word for programs to match."""

    def __init__(self, message: str, reason: str = "unscorable") -> None:
        super().__init__(message)
        self.reason = reason


class PluginError(VpackError):
    """A plugin that cannot be loaded, or whose answer breaks a hook's contract."""


class CheckError(VpackError):
    """A gate or check that ran and failed. `report` is where its report was kept, if it has one.

    `cause` is what failed, without what the message goes on to say of the output and the report.
    """

    exit_status = 1

    def __init__(self, message: str, report: Path | None = None, cause: str | None = None) -> None:
        super().__init__(message)
        self.report, self.cause = report, _brief(cause or message)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The remedy for a word that is not among `choices`: the nearest one, or else all of them."""
    known = list(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known)}" if known else "there is none to choose from"


def _brief(message: str) -> str:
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
