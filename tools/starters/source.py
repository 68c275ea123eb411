"""A public text, as a language's module lists it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    role: Literal["chat", "prose", "test"]
    """A test text is for measuring alone. No line of it is trained on."""
    repository: str
    """On GitHub, as owner/name."""
    commit: str
    files: list[str]
    """Patterns for paths in the repository."""
    licence: str
    credit: str
    read: Callable[[bytes], Iterable[str]]
    """From one file's bytes to its messages or paragraphs."""
    weight: int = 1
    """How many times it is named in the command."""

    @property
    def path(self) -> str:
        """Where its prepared text lies, in the language's folder."""
        return f"{self.role}/{re.sub(r'[^a-z0-9]+', '-', self.name.lower())}.txt"
