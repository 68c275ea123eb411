"""One source of words, as every format's reader gives it."""

import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from vpack.errors import InputError
from vpack.io.table import Array
from vpack.io.text import read_chunks
from vpack.messages import shortened

MAX_ENTRIES, MAX_CHARACTERS = 10_000_000, 200
_START = 64
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass
class Dictionary:
    name: str
    licence: str = ""
    texts: list[str] = field(default_factory=list)
    readings: list[str] = field(default_factory=list)
    weights: "array[float]" = field(default_factory=lambda: array("d"))
    """How common each is, on any scale. 0 is as rare as the rarest."""
    blocked: list[str] = field(default_factory=list)
    classes: "array[int]" = field(default_factory=lambda: array("H"))
    """With `connections`: each entry's left id and right id, in turn. The weights are then probabilities."""
    connections: Array | None = None
    """[right id of a word, left id of the next], in nats."""
    notes: list[str] = field(default_factory=list)

    def add(self, text: str, reading: str, weight: float) -> None:
        """Raise ValueError for a bad entry. `bad_line` then names its place."""
        if not text:
            raise ValueError("has no word")
        if max(len(text), len(reading)) > MAX_CHARACTERS:
            raise ValueError(f"has over {MAX_CHARACTERS} characters in a word or a reading")
        if not (text + reading).isprintable() and _CONTROL.search(text + reading):
            raise ValueError("has a control character, such as a tab, in a word")
        if not 0 <= weight < math.inf:
            raise ValueError(f"has the count {weight}, which is not 0 or more")
        self.texts.append(text)
        self.readings.append(reading)
        self.weights.append(weight)


def number(text: str, what: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"has {shortened(text)!r} where {what} belongs") from None


def bad_line(path: Path, line: int, error: ValueError, shape: str) -> InputError:
    return InputError(f"{path}, line {line}: {error}; write each entry as {shape}")


def require_few_enough(paths: Iterable[Path], entry: str = r"[^\s#]") -> None:
    """Count the lines that start as entries do, as that is far quicker than reading them."""
    total, start = 0, re.compile(f"^{entry}", re.MULTILINE)
    for path in paths:
        rest = ""
        for chunk in read_chunks(path):
            whole, _, rest = (rest[:_START] + chunk).rpartition("\n")
            if (total := total + len(start.findall(whole))) > MAX_ENTRIES:
                raise too_many(path)


def too_many(origin: Path | str) -> InputError:
    return InputError(f"{origin}: over the limit of {MAX_ENTRIES:,} entries; keep the commonest words")
