"""How long work tells its caller where it is. The library itself never prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Step:
    """The stage at hand, and how much of it is done where that can be counted."""

    stage: str
    done: int = 0
    total: int | None = None


Progress: TypeAlias = Callable[[Step], None]


def silent(step: Step) -> None:
    """The progress callback of a caller that wants none."""
