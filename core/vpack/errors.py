"""The errors that vpack raises. Each message gives the cause and the remedy, and is complete as it stands."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

# No message comes near these lengths, unless it quotes an absurd value.
_LONGEST_MESSAGE, _LONGEST_CLAUSE = 1500, 400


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


def counted(count: int, noun: str) -> str:
    """Such as "1 case" or "5,009 cases"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size_text(size: float) -> str:
    return f"{size / 1e6:,.2f} MB" if size >= 100_000 else f"{size / 1e3:,.1f} kB"


def printable(text: str) -> str:
    """Control characters, which a model or a file may hold, as escapes."""
    return "".join(
        character if character.isprintable() or character in "\u3000\u200d\xa0" else ascii(character)[1:-1]
        for character in text
    )


def shortened(text: str, length: int = 60) -> str:
    """The text, or its two ends if it is longer than `length`."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def _brief(message: str) -> str:
    """Cut clause by clause, so that the place, the cause and the remedy all stay."""
    if len(message) <= _LONGEST_MESSAGE:
        return message
    clauses = re.split("(?<=[:;] )", message)
    message = "".join(shortened(clause, 160) if len(clause) > _LONGEST_CLAUSE else clause for clause in clauses)
    return message if len(message) <= _LONGEST_MESSAGE else shortened(message, 2 * _LONGEST_CLAUSE)
