"""What a tokenizer loses of a text. Its own normalization, such as NFKC or lower-casing, is no loss."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from vpack.messages import listed
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import Tokenizer

SPACE_MARK = "\u2581"
"""SentencePiece writes a space as this character, so one in a text decodes as a space."""


def lost_characters(tokenizer: Tokenizer, text: str, ids: Sequence[int] | None = None) -> str:
    """Give the characters of the text that its ids do not hold, in order. `ids` saves encoding it again."""
    if (decoded := tokenizer.decode(tokenizer.encode(text) if ids is None else ids)) == text:
        return ""
    if isinstance(tokenizer, SentencePiece | TokenizerJson):
        return tokenizer.unknown(text) or SPACE_MARK * (text.count(SPACE_MARK) > decoded.count(SPACE_MARK))
    # A plugin's own tokenizer does not say how it normalizes.
    return next(given or "" for given, found in zip_longest(text, decoded) if given != found)


def named(characters: Iterable[str], most: int = 8) -> str:
    """List distinct characters, with their code points, since many cannot be seen."""
    return listed([_named(character) for character in dict.fromkeys(characters)], most)


def _named(character: str) -> str:
    is_visible = character.isprintable() and unicodedata.category(character)[0] not in "MZ"
    shown = character if is_visible else unicodedata.name(character, "").lower() or repr(character)
    return f"{shown} (U+{ord(character):04X})"
