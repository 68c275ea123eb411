"""What a language knows of its words: which there are, which offend, and how they are mistyped."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class WordList:
    """Words that come from code, such as another package's, and not from a file."""

    name: str
    licence: str
    """The text that an app must ship with them."""
    counts: Callable[[], Mapping[str, float]]
    """Gives how often each word occurs. It is called only if a build uses the list."""


@dataclass(frozen=True, kw_only=True)
class Lexicon:
    """The answer of the hook `lexicon`. `--lexicon` replaces `lists` alone."""

    lists: tuple[Path | WordList, ...] = ()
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
