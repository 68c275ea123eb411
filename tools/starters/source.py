"""A public text, as a language's module lists it, and what the languages share."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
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


common_voice = partial(
    Source,
    repository="mozilla/common-voice",
    commit="168898f413d7deb17d0ed665e8159abe877c7f19",
    licence="CC0 1.0",
    credit="Mozilla Common Voice contributors",
)


def squad_paragraphs(data: bytes) -> Iterator[str]:
    return (paragraph["context"] for article in json.loads(data)["data"] for paragraph in article["paragraphs"])
