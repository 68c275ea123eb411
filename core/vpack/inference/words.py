"""What a word is, and whether one agrees with what was typed, by a language's `WordRules`."""

import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum, auto
from functools import cache
from itertools import chain

from vpack.types import WordRules

# A Hangul syllable is matched by its keys: a final consonant may yet become the next syllable's first, and
# a compound letter takes two. Every letter is mapped to initial consonants and plain vowels.
_FINALS = "ㄱ ㄲ ㄱㅅ ㄴ ㄴㅈ ㄴㅎ ㄷ ㄹ ㄹㄱ ㄹㅁ ㄹㅂ ㄹㅅ ㄹㅌ ㄹㅍ ㄹㅎ ㅁ ㅂ ㅂㅅ ㅅ ㅆ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ"
_COMPOUNDS = "ㅗㅏ ㅗㅐ ㅗㅣ ㅜㅓ ㅜㅔ ㅜㅣ ㅡㅣ ㄹㅎ ㅂㅅ"
_HANGUL_KEYS = {
    **dict(zip(map(chr, range(0x11A8, 0x11C3)), _FINALS.split(), strict=True)),
    **dict(zip("ㅘㅙㅚㅝㅞㅟㅢㅀㅄ", _COMPOUNDS.split(), strict=True)),
}
_LONE_HANGUL = range(0x3131, 0x318F)
_TO_KEYS = {
    ord(unicodedata.normalize("NFKD", letter)): unicodedata.normalize("NFKD", keys)
    for letter, keys in _HANGUL_KEYS.items()
}


class Kind(IntEnum):
    LETTER = auto()
    INNER = auto()
    MARK = auto()
    UNSPACED = auto()
    OTHER = auto()


_CONTINUES = {Kind.LETTER: (Kind.LETTER, Kind.INNER, Kind.MARK), Kind.UNSPACED: (Kind.UNSPACED, Kind.MARK)}


class Words:
    """A word is a letter, then letters, inner characters and marks. A phrase is a run of an unspaced script."""

    def __init__(self, rules: WordRules) -> None:
        self.rules = rules
        self.kind, self._keys_of = cache(self._kind), cache(self._decomposed)

    def is_phrase(self, word: str) -> bool:
        return bool(word) and self.kind(word[0]) is Kind.UNSPACED

    def continues(self, word: str, character: str) -> bool:
        """Say whether the character may be the word's next. An empty word may become a word or a phrase."""
        return self.kind(character) in (_CONTINUES[self.kind(word[0])] if word else _CONTINUES)

    def next_characters(self, word: str, code_points: range) -> Iterator[str]:
        """List those of the characters that may be the word's next."""
        named = (each for each in self.rules.characters + self.rules.inner if ord(each) in code_points)
        assigned = filter(str.isprintable, map(chr, code_points))  # most of Unicode is not, and this skips it quickly
        return (each for each in chain(named, assigned) if self.continues(word, each))

    def leading(self, text: str) -> str:
        """Return the word or the phrase that the text starts with."""
        return text[: next((at for at, each in enumerate(text) if not self.continues(text[: bool(at)], each)), None)]

    def trailing(self, text: str) -> str:
        """Return the word that the text ends in. A phrase has no known start, so it is never returned."""
        start = len(text)
        for at in reversed(range(len(text))):
            if (kind := self.kind(text[at])) not in _CONTINUES[Kind.LETTER]:
                break
            if kind is Kind.LETTER:
                start = at
        return text[start:]

    def spans(self, text: str) -> Iterator[range]:
        """Find each word, and each whole run of an unspaced script."""
        at = 0
        while at < len(text):
            if length := len(self.leading(text[at:])):
                yield range(at, at + length)
            at += length or 1

    def joined(self, text: str) -> str:
        """Remove the spaces that WordPiece adds: around inner characters, and within a phrase."""

        def space(match: re.Match[str]) -> str:
            kinds = [self.kind(text[at]) for at in (match.start() - 1, match.end()) if 0 <= at < len(text)]
            return "" if Kind.INNER in kinds or kinds == [Kind.UNSPACED] * 2 else " "

        return re.sub(" ", space, text)

    def keys(self, text: str) -> str:
        """Give the text as it is typed, key by key."""
        return "".join(map(self._keys_of, text))

    def folded(self, text: str) -> str:
        """Give the form in which two spellings of one word are equal."""
        # Letter by letter, as `str.lower` picks a sigma by its neighbours.
        return "".join(map(str.lower, self.keys(text))) if self.rules.ignore_case else self.keys(text)

    def agrees(self, word: str, typed: str) -> bool:
        """Say whether the two agree as far as both go. A capital that was typed is meant, so it matches only itself."""
        return all(
            key == own or (self.rules.ignore_case and key == own.lower())
            for key, own in zip(self.keys(typed), self.keys(word), strict=False)
        )

    def _kind(self, character: str) -> Kind:
        if character in self.rules.inner:
            return Kind.INNER
        category = unicodedata.category(character)[0]
        if category not in "LMN" and character not in self.rules.characters:
            return Kind.OTHER
        if any(first <= ord(character) <= last for first, last in self.rules.unspaced):
            return Kind.UNSPACED
        return Kind.MARK if category == "M" else Kind.LETTER

    def _decomposed(self, character: str) -> str:
        if character == "’":  # what iOS types for an apostrophe
            return "'"
        if not self.rules.decompose:
            return character
        # A lone Hangul letter is a compatibility character. Others, such as a bold mathematical x, are not an x.
        return unicodedata.normalize("NFKD" if ord(character) in _LONE_HANGUL else "NFD", character).translate(_TO_KEYS)
