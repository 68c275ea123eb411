"""What a rule reports."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """An error is a fault wherever the package runs; a warning may be one, or wastes bytes; a note informs.

    `function` is None for what concerns the whole package.
    """

    rule: str
    severity: Severity
    message: str
    function: str | None = None
