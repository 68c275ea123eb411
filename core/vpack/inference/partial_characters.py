"""What a character could become, when a token has spelled only its first bytes."""

import codecs
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from vpack.lexicon.words import Kind, Words


class Decoded(NamedTuple):
    text: str
    partial: bytes
    """The first bytes of one more character."""


def decoded(spelled: bytes) -> Decoded | None:
    """Decode bytes that may stop within a character. None if no further bytes could make them UTF-8."""
    try:
        text, used = codecs.utf_8_decode(spelled, "strict", False)
    except UnicodeDecodeError:
        return None
    return Decoded(text, spelled[used:])


def _code_points(partial: bytes) -> range:
    """List the characters whose bytes start so."""
    length = 2 + (partial[0] >= 0xE0) + (partial[0] >= 0xF0)
    value = partial[0] & 0x7F >> length
    for byte in partial[1:]:
        value = value << 6 | byte & 0x3F
    open_bits = 6 * (length - len(partial))
    least = (0x80, 0x800, 0x10000)[length - 2]
    return range(max(value << open_bits, least), min(value + 1 << open_bits, 0x110000))


class PartialCharacters:
    """One answer can take a scan of 4,096 characters, so answers are kept."""

    def __init__(self, words: Words) -> None:
        self._words = words
        self._fits, self._completed = lru_cache(8192)(self._find_fit), lru_cache(1024)(self._find_completed)
        self.may_be_optional = lru_cache(1024)(self._find_optional)
        """Whether a character that starts with some bytes could be one that may be left out."""
        self._firsts: dict[Kind, str] = {}

    def may_continue(self, word: str, partial: bytes, owed: str = "") -> bool:
        """Say whether a character that starts with these bytes could be the word's next, and agree with `owed`."""
        if len(partial) == 1 and partial[0] >= 0xF0:  # a quarter of a million characters, of every kind
            return not owed or ord(owed[0]) > 0xFFFF
        return self._fits(self.stand_in(word), partial, owed)

    def stand_in(self, word: str) -> str:
        """Give one letter for all the words that the same characters may continue."""
        return word and self._firsts.setdefault(self._words.kind(word[0]), word[0])

    def _find_fit(self, word: str, partial: bytes, owed: str) -> bool:
        if not owed:
            return any(self._words.next_characters(word, _code_points(partial)))
        fitting = self._completed(word, partial).get(owed[0], ())
        return any(self._words.still_owed(owed, keys) is not None for keys in fitting)

    def _find_completed(self, word: str, partial: bytes) -> dict[str, set[str]]:
        """Give the keys of the word's next characters that start with these bytes, by their first key."""
        found = defaultdict[str, set[str]](set)
        for keys in map(self._words.offered, self._words.next_characters(word, _code_points(partial))):
            found[keys[0]].add(keys)
        return found

    def _find_optional(self, partial: bytes) -> bool:
        return any(map(self._words.is_optional, map(chr, _code_points(partial))))


@lru_cache(4)
def partial_characters(words: Words) -> PartialCharacters:
    """Share the answers among all models with these rules, as no tokenizer changes them."""
    return PartialCharacters(words)
