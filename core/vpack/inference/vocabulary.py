"""A model's tokens as parts of words: which of them could come next, and which end a word."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from vpack.inference.partial_characters import decoded, partial_characters
from vpack.lexicon.words import Kind, Words
from vpack.tokenizer.spelling import Spelling
from vpack.types import Array, TextRules, Tokenizer

# A token's opening, which alone decides if it ends a word: the rest of a character, or any space and one character.
_OPENING = re.compile(rb"[\x80-\xbf]+| ?.?[\x80-\xbf]*", re.DOTALL)
_LAST = chr(0x10FFFF)


class Vocabulary:
    """Each table is made when it is first needed."""

    def __init__(self, tokenizer: Tokenizer, rules: TextRules, words: Words) -> None:
        self.tokenizer, self.words = tokenizer, words
        spelling, special = Spelling(tokenizer), tokenizer.special
        ends, barred = {special.eos, *rules.stop_ids}, {special.unk, *rules.forbidden_ids}
        tokens = range(tokenizer.vocab_size)
        self.spellings = [b"" if token in ends or token in barred else spelling.of(token) for token in tokens]
        """Empty for a token that is never part of a word."""
        apart = tokenizer.encode(f"a{rules.words.inner[:1]}a")
        self.splits_words = b" " in b"".join(self.spellings[token] for token in apart).strip()
        """Whether a space may stand for none, as in WordPiece: `didn ' t`. Each character of a phrase then has one."""
        if self.splits_words:
            self.spellings = [
                b" " * self.words.is_phrase(each.decode(errors="replace")) + each for each in self.spellings
            ]
        self.controls = [
            token
            for token in tokens
            if token in ends or not (self.spellings[token] or token in barred or not tokenizer.piece(token))
        ]
        """The tokens that spell nothing, and so end any word."""
        self.partial = partial_characters(words)
        self._ends = lru_cache(256)(self._find_ends)

    def text_of(self, ids: Iterable[int]) -> str:
        """Spell tokens as the model reads them, with U+FFFD for what is not text."""
        return self.joined(b"".join(self.spellings[token] or b"\xff" for token in ids).decode(errors="replace"))

    def last_word(self, ids: Iterable[int]) -> str:
        """Give the word that some tokens end in. It is empty after anything else, such as a phrase."""
        return self.words.trailing(self.text_of(ids))

    def joined(self, text: str) -> str:
        """Undo the spaces that this tokenizer puts inside a word, if it does."""
        return self.words.joined(text) if self.splits_words else text

    def starting(self, owed: str) -> Array:
        """List the tokens that may start these folded keys, or start with them. Some will not fit."""
        found = np.zeros(len(self.spellings), bool)
        for text in (owed, f" {owed}") if self.splits_words else (owed,):
            for (keys, tokens), key in ((self.index, text), (self.marked, text[:1] + self.words.required(text[1:]))):
                spans = [(key[:end], key[:end] + "\0") for end in range(len(key))] + [(key, key + _LAST)]
                for low, high in spans:
                    found[tokens[bisect_left(keys, low) : bisect_left(keys, high)]] = True
        return np.flatnonzero(found)

    def has_longer(self, spelled: bytes) -> bool:
        """Say whether a token starts with these bytes, which end a character, and goes on into a word."""
        found = decoded(spelled)
        for token in self.starting(self.words.folded(found.text)) if found else self.continuing:
            longer = self.spellings[token]
            if longer.startswith(spelled) and (rest := decoded(longer[len(spelled) :])):
                is_within = not rest.text and bool(rest.partial) and self.partial.may_continue("", rest.partial)
                if is_within or self.words.leading(rest.text):
                    return True
        return False

    @cached_property
    def continuing(self) -> Array:
        """List the tokens that start within a character."""
        return np.flatnonzero([b"\x80" <= spelled[:1] <= b"\xbf" for spelled in self.spellings])

    def ends(self, word: str, partial: bytes = b"") -> Array:
        """Mark the tokens after which the word is surely over, and no longer than it is."""
        return self._ends(self._stub(word), partial)

    def end_log_probability(self, values: Array, word: str, partial: bytes = b"") -> float:
        """Add up the probabilities of `ends`, given the log-probabilities of all tokens. With no word, it is 0."""
        if not word:
            return 0
        ending = values[: len(self.spellings)][self.ends(word, partial)]
        if not len(ending):
            return -np.inf
        return float((peak := ending.max()) + np.log(np.exp(ending - peak).sum(dtype=np.float64)))

    def _stub(self, word: str) -> str:
        """Give a short word after which the same characters may come, so that a few tables serve all words."""
        is_split = self.splits_words and bool(word) and self.words.kind(word[-1]) is Kind.INNER
        return self.partial.stand_in(word) + word[-1:] * is_split

    def _find_ends(self, word: str, partial: bytes) -> Array:
        def is_end(opening: bytes) -> bool:
            if not opening or (found := decoded(partial + opening)) is None:
                return False
            if not found.text or (found.text == " " and found.partial and self.splits_words):
                return not self.partial.may_continue(word, found.partial)
            return self.words.leading(self.joined(word + found.text)) == word

        openings, opening_of = self.openings
        mask: Array = np.array([is_end(opening) for opening in openings])[opening_of]
        mask[self.controls] = not partial
        return mask

    @cached_property
    def openings(self) -> tuple[list[bytes], Array]:
        """List the distinct openings of the tokens, and give each token's place in that list."""
        numbers: dict[bytes, int] = {}
        found = (_OPENING.findall(spelled)[0] for spelled in self.spellings)
        opening_of = np.array([numbers.setdefault(opening, len(numbers)) for opening in found])
        return list(numbers), opening_of

    @cached_property
    def index(self) -> tuple[list[str], Array]:
        """Sort the tokens by their whole characters, folded."""
        return _sorted((self.words.folded(text), token) for text, token in self._texts())

    @cached_property
    def marked(self) -> tuple[list[str], Array]:
        """Sort the tokens that have a key to leave out by their other keys. One that starts with it fits anywhere."""
        offered = ((self.words.offered(text), token) for text, token in self._texts())
        return _sorted(
            ("" if self.words.is_optional(keys[0]) else required, token)
            for keys, token in offered
            if (required := self.words.required(keys)) != keys
        )

    def _texts(self) -> Iterator[tuple[str, int]]:
        whole = ((decoded(spelled), token) for token, spelled in enumerate(self.spellings) if spelled)
        return ((found.text, token) for found, token in whole if found)


def _sorted(keyed: Iterable[tuple[str, int]]) -> tuple[list[str], Array]:
    pairs = sorted(keyed)
    return [key for key, _ in pairs], np.array([token for _, token in pairs], np.intp)
