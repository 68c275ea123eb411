"""What a word is, and whether one agrees with what was typed, by a language's `WordRules`."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cache
from itertools import chain, takewhile

import regex

from vpack.lexicon.casing import Casing
from vpack.lexicon.keys import APOSTROPHES, LONE_HANGUL, PRESENTATION_FORMS, STROKE, is_optional_mark, keys_of
from vpack.types import WordRules

JOINERS = "\u200c\u200d"
HALVES = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3", "i\u0307": "İ"}
"""What a tokenizer's NFKC makes of the Thai and the Lao vowel AM, and its lower-casing of İ. NFC does not undo it."""
AS_TYPED = {
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in PRESENTATION_FORMS},
    **{ord(unicodedata.normalize("NFKC", chr(code))): chr(code) for code in LONE_HANGUL},
}

# What cannot be seen, and what makes an emoji of a digit. Only Mongolian spells with invisible marks.
_NO_LETTER = regex.compile(r"(?!\p{Mongolian})[\p{Default_Ignorable_Code_Point}\p{Me}\p{Extended_Pictographic}]")
# The letters of the scripts whose shapes a joiner changes: those like Arabic, and those of India.
_JOINING = regex.compile(r"[\p{jt=D}\p{jt=R}\p{jt=L}\p{InSC=Consonant}\p{InSC=Vowel_Independent}]")


class Kind(IntEnum):
    LETTER = auto()
    INNER = auto()
    MARK = auto()
    UNSPACED = auto()
    OTHER = auto()


_CONTINUES = {Kind.LETTER: (Kind.LETTER, Kind.INNER, Kind.MARK), Kind.UNSPACED: (Kind.UNSPACED, Kind.MARK)}


class _Translation(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, translate: Callable[[str], str]) -> None:
        self._translate = translate

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._translate(chr(code)))


class Words:
    """A word is a letter, then letters, inner characters and marks. A phrase is a run of an unspaced script."""

    def __init__(self, rules: WordRules, language: str = "") -> None:
        self.rules, self.casing = rules, Casing(language)
        self.kind, self._keys_of, self.is_optional = cache(self._kind), cache(self._keys), cache(self._is_optional)
        # I is also the capital of ı, and in Turkish i is the small letter of İ. So in a word they have those marks.
        implied = {ord("I"): f"I{STROKE}"} | ({ord("i"): "i\u0307"} if self.casing.is_turkic else {})
        self.implied = implied if rules.ignore_case and rules.decompose else {}
        self._bare = _Translation(lambda character: self.required(self.folded(character)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Words) and (self.rules, self.casing.code) == (other.rules, other.casing.code)

    def __hash__(self) -> int:
        return hash(self.casing.code)

    def is_phrase(self, word: str) -> bool:
        return bool(word) and self.kind(word[0]) is Kind.UNSPACED

    def is_symbol(self, character: str) -> bool:
        return self.kind(character) is Kind.OTHER and unicodedata.category(character)[0] != "P"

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
        """Give the keys in one case."""
        # Letter by letter, as `str.lower` picks a sigma by its neighbours.
        return "".join(map(str.lower, self.keys(text))) if self.rules.ignore_case else self.keys(text)

    def offered(self, word: str) -> str:
        """Give the folded keys that may be typed for a word."""
        return self.folded(word.translate(self.implied))

    def required(self, keys: str) -> str:
        """Drop the keys that may be left out."""
        return "".join(key for key in keys if not self.is_optional(key))

    def bare(self, text: str) -> str:
        """Give the folded keys that must be typed. A lexicon is ordered by them."""
        return text.translate(self._bare)

    def still_owed(self, owed: str, offered: str) -> str | None:
        """Take a word's keys off the start of the typed ones. None if they disagree.

        A mark need not be typed, but one that was must be on the same letter. Their order is free.
        """
        for key in offered:
            if not owed:
                break
            if self.is_optional(key):
                marks = "".join(takewhile(self.is_optional, owed))
                owed = marks.replace(key, "", 1) + owed[len(marks) :]
            elif key == owed[0]:
                owed = owed[1:]
            else:
                return None
        return owed

    def capitals(self, text: str) -> list[bool]:
        """Say of each key that must be typed whether it is a capital."""
        return [key != key.lower() for key in self.required(self.keys(text))]

    def is_capital(self, character: str) -> bool:
        """Nothing is, where letter case tells words apart."""
        return self.rules.ignore_case and self.casing.is_capital(character)

    def capitalized(self, word: str) -> str:
        return self.casing.title(word[:1]) + word[1:] if self.rules.ignore_case else word

    def takes_joiners(self, letter: str) -> bool:
        return bool(_JOINING.match(letter))

    def written(self, word: str) -> str:
        """Give a word in the characters that a keyboard types, whatever the tokenizer made of them."""
        word = unicodedata.normalize("NFC", word)
        for halves, whole in HALVES.items():
            word = word.replace(halves, whole)
        return word.translate(AS_TYPED)

    def _kind(self, character: str) -> Kind:
        if character in self.rules.inner:
            return Kind.INNER
        category = unicodedata.category(character)[0]
        if (category not in "LMN" or _NO_LETTER.match(character)) and character not in self.rules.characters:
            return Kind.OTHER
        if any(first <= ord(character) <= last for first, last in self.rules.unspaced):
            return Kind.UNSPACED
        return Kind.MARK if category == "M" else Kind.LETTER

    def _keys(self, character: str) -> str:
        if character in APOSTROPHES:
            return "'"
        return keys_of(character) if self.rules.decompose else character

    def _is_optional(self, key: str) -> bool:
        return key in APOSTROPHES or key in self.rules.inner or (self.rules.decompose and is_optional_mark(key))
