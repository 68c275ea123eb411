"""What a language knows of its words: which there are, which offend, and how they are typed and mistyped."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vpack.types.tensors import Array


@dataclass(frozen=True, kw_only=True)
class WordList:
    """Words that come from code, such as another package's, and not from a file."""

    name: str
    licence: str
    """The text that an app must ship with them."""
    counts: Callable[[], Mapping[str, float]]
    """Gives how often each word occurs. It is called only if a build uses the list."""


class Entry(NamedTuple):
    """A word with its reading."""

    text: str
    reading: str
    cost: float
    """In nats: minus the logarithm of its probability."""
    left: int = 0
    right: int = 0
    """Its classes towards the word before it and the word after it, if its list has connection costs."""


@dataclass(frozen=True, kw_only=True)
class ReadingList:
    """Like a `WordList`, for words that are converted from their readings."""

    name: str
    licence: str
    entries: Callable[[], Iterable[Entry]]
    connections: Callable[[], Array] | None = None
    """Gives the costs in nats, by a word's right class and the next word's left class. Class 0 is the text's edge."""


class Syllable(NamedTuple):
    """One way to type a piece of a reading."""

    keys: str
    units: str
    """What the keys stand for, as the dictionary writes it. Spaces separate several units, as in "き ゃ"."""
    cost: float = 0
    before: str = ""
    """If given, the next key must be one of these."""
    not_before: str = ""


@dataclass(frozen=True)
class Script:
    """A way to write units that no word has, such as katakana."""

    letters: Mapping[str, str]
    """For each unit, its text."""
    cost: float
    cost_per_unit: float
    """In nats, for a run of them."""


@dataclass(frozen=True, kw_only=True)
class ReadingRules:
    """How readings are typed. With no rules, each key is a unit, and must be typed as the dictionary has it."""

    syllables: tuple[Syllable, ...] = ()
    initials: tuple[str, ...] = ()
    """Keys that may stand for any syllable that starts with them."""
    separators: str = ""
    """Keys that only end a syllable."""
    tones: str = ""
    """Characters that a dictionary may have after a syllable, and that are not typed."""
    same: Mapping[str, str] = field(default_factory=dict)
    """Characters that are read as another one, in typing and in dictionaries."""
    scripts: tuple[Script, ...] = ()
    """The first is how a reading looks before it is converted."""
    numbers: Callable[[], Iterable[Entry]] | None = None
    """Gives entries that are added to any dictionary. They connect to other words as its "1" does."""


@dataclass(frozen=True, kw_only=True)
class Lexicon:
    """The answer of the hook `lexicon`. `--lexicon` replaces `lists` alone."""

    lists: tuple[Path | WordList | ReadingList, ...] = ()
    """A path may be of anything that `--lexicon` reads."""
    blocked: tuple[str | Path, ...] = ()
    """Words that are never suggested, or files of them. A `*` at either end of one stands for any letters."""
    inflect: Callable[[str], Iterable[str]] | None = None
    """Gives the other forms of a blocked word, also for those of `--block`."""
    allows_unlisted: bool = True
    """Whether the model may inflect a listed stem, where the build's text shows that the lists lack such forms."""
    layout: tuple[str, ...] = ()
    """The keyboard's rows of letters, from the top. The default follows the language's code."""
    confusions: Mapping[str, float] = field(default_factory=dict)
    """Spellings that people write for one another, such as "f ph gh", with the cost of that mistake in nats.

    A `-` stands for nothing, so "e -" is an e too many or too few.
    """
    readings: ReadingRules = field(default_factory=ReadingRules)
