"""A typist who takes each right suggestion as soon as it shows, and the taps that this saves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from vpack.lexicon.words import Words

SUGGESTIONS = 3
Suggest: TypeAlias = Callable[[str], Sequence[str]]
"""From the text typed so far to whole words, best first."""


@dataclass
class Typist:
    """A character costs one tap. So does a suggestion, which also types the space after it."""

    words: Words
    suggest: Suggest
    characters: int = 0
    taps: int = 0
    asked: int = 0
    """How often the suggestions were looked at, which is before each tap within a word."""
    next_words: int = 0
    first_right: int = 0
    any_right: int = 0

    def type(self, text: str) -> None:
        at = 0
        for span in self.words.spans(text):
            self.taps += span.start - at
            at = span.start
            while at < span.stop:
                at = self._tap(text, span, at)
        self.taps += len(text) - at
        self.characters += len(text)

    def _tap(self, text: str, span: range, at: int) -> int:
        """Take the right suggestion or type a character, and return where the cursor is then."""
        shown = [_plain(word) for word in self.suggest(text[:at])[:SUGGESTIONS]]
        whole = _plain(text[span.start : span.stop])
        if is_phrase := self.words.is_phrase(whole):
            ends = [at + len(word) if whole.startswith(word, at - span.start) else 0 for word in shown]
        else:
            ends = [span.stop if word == whole else 0 for word in shown]
        self.asked, self.taps = self.asked + 1, self.taps + 1
        if is_phrase or at == span.start:
            self.next_words += 1
            self.first_right += any(ends[:1])
            self.any_right += any(ends)
        end = max(ends, default=0)
        return end + text.startswith(" ", end) if end else at + 1


def _plain(word: str) -> str:
    return word.replace("’", "'")  # the keyboard styles an apostrophe, not the model
