"""The text before the cursor, backed up to the start of its last word, and what tokens spell from there on."""

from dataclasses import dataclass
from functools import cached_property
from operator import gt, ne
from typing import NamedTuple

import numpy as np

from vpack.inference.encoder import TextEncoder
from vpack.inference.partial_characters import decoded
from vpack.inference.typed import Typed, is_quoted, unshouted
from vpack.inference.vocabulary import Vocabulary
from vpack.lexicon.words import HALVES, JOINERS
from vpack.model.tokens import Ids, common_length
from vpack.tokenizer.loss import lost_characters
from vpack.types import Array

MAX_TYPED, MAX_DIGITS = 64, 4
"""The most characters and digits of a word that is completed. A model can only invent the rest of a long number."""
MAX_TOKENS = 32
"""The most tokens in one suggestion."""
MAX_SEARCHED = 24
"""The most characters of a word that are spelled again, and the most that are added. Each token can cost a call."""
LOOK_BACK = 8
"""Tokens or characters that are enough to see how a text ends."""
UNFINISHED = "".join(halves[0] for halves in HALVES if not halves[0].isascii())
"""A phrase does not stop at these, as they are half of a letter."""


class Draft(NamedTuple):
    """What some tokens spell after the cursor's `ids`."""

    spelled: bytes
    word: str
    partial: bytes = b""
    """The first bytes of one more character."""
    owed: str = ""
    """What was typed and is not spelled yet, folded."""
    is_over: bool = False
    """Whether the tokens go past the word's end."""
    is_spaced: bool = False
    """Whether the tokens put a space that was not typed before the word."""
    lacks_capital: bool = False
    """Whether the word has a small letter where a capital was typed."""
    is_loose: bool = False
    """Whether it differs from what was typed in that way, or by a mark."""


@dataclass(frozen=True)
class Cursor:
    vocabulary: Vocabulary
    ids: Ids
    """The tokens that stay as they are."""
    lead: str
    """What must come between those and the word: a space, or the text of the tokens that were taken back."""
    may_space: bool
    """Whether a space may come after `lead`, though none was typed."""
    typed: Typed
    room: int
    """The most tokens that may follow `ids`."""
    recent: str
    """The last characters before the word."""
    taken_back: Ids
    """The tokens that token healing took off their end."""

    def tokens(self, word: str) -> Ids:
        """Give the tokenizer's own tokens for a word here. There are none if it would lose or change anything."""
        tokenizer, before = self.vocabulary.tokenizer, self._recent_ids
        ids = tokenizer.encode(self.recent + word)
        kept = len(self.taken_back) - (len(before) - (shared := common_length(before, ids)))
        tail = (*self.taken_back[:kept], *ids[shared:])
        is_lost = kept < 0 or lost_characters(tokenizer, self.recent + word, ids)
        return () if is_lost or len(tail) > self.room else tail

    @cached_property
    def _recent_ids(self) -> list[int]:
        return self.vocabulary.tokenizer.encode(self.recent.removesuffix(" "))

    @property
    def start(self) -> Draft:
        return Draft(b"", "", owed=self.vocabulary.words.folded(self.lead) + self._keys)

    @cached_property
    def _keys(self) -> str:
        return self.vocabulary.words.folded(self.typed.wanted)

    @cached_property
    def _capitals(self) -> list[bool]:
        return self.vocabulary.words.capitals(self.typed.wanted)

    def next_tokens(self, draft: Draft) -> Array:
        """List the tokens that are worth trying after a draft, in order of id."""
        if draft.partial:
            tokens = self.vocabulary.continuing
        elif draft.owed:
            return self.vocabulary.starting(draft.owed)
        else:
            tokens = np.arange(len(self.vocabulary.spellings))
        return tokens[~self.vocabulary.ends(draft.word, draft.partial)[tokens]] if draft.word else tokens

    def extended(self, draft: Draft, token: int) -> Draft | None:
        """Add a token to a draft. None if they cannot become a word that agrees with what was typed."""
        vocabulary, words, lead = self.vocabulary, self.vocabulary.words, self.lead.encode()
        spelled = draft.spelled + vocabulary.spellings[token]
        if spelled == draft.spelled or spelled[: len(lead)] != lead[: len(spelled)] or not (found := decoded(spelled)):
            return None
        if len(spelled) < len(lead):
            return Draft(spelled, "", found.partial, words.folded(self.lead[len(found.text) :]) + self._keys)
        rest = found.text[len(self.lead) :]
        is_spaced = self.may_space and rest.startswith(" ")
        word = words.leading(rest := vocabulary.joined(rest[is_spaced:]))
        if (owed := words.still_owed(self._keys, words.offered(word))) is None:
            return None
        if len(word) > len(self.typed.wanted) + MAX_SEARCHED:
            return None
        if any(each in word and each not in self._keys and not words.takes_joiners(word[0]) for each in JOINERS):
            return None
        if "''" in (keys := words.folded(word)):
            return None
        fits = not found.partial or vocabulary.partial.may_continue(word, found.partial, owed)
        is_mark = not fits and bool(word and owed) and vocabulary.partial.may_be_optional(found.partial)
        is_whole = words.is_phrase(word) and len(word) >= words.rules.phrase_length and word[-1] not in UNFINISHED
        is_over = word != rest or is_whole or not (fits or is_mark)
        if is_over and (owed or not word):
            return None
        lacks_capital = any(self._capitals) and any(map(gt, self._capitals, words.capitals(word)))
        is_loose = lacks_capital or is_mark or any(map(ne, self._keys, keys))
        return Draft(spelled, word, found.partial, owed, is_over, is_spaced, lacks_capital, is_loose)

    def is_after_space(self, draft: Draft) -> bool:
        """Say whether a draft's tokens put a space before a word of which nothing was typed."""
        if self.typed.text or (self.vocabulary.splits_words and self.vocabulary.words.is_phrase(draft.word)):
            return False
        return draft.is_spaced or self.lead == " "


def back_up(text: str, encoder: TextEncoder) -> Cursor | None:
    """Place the cursor before the text's last word, with room for its tokens. None if it is not to be completed."""
    vocabulary, words = encoder.vocabulary, encoder.vocabulary.words
    whole = words.trailing(text[-MAX_TYPED - 2 :])
    if len(whole) > MAX_TYPED or sum(map(str.isdecimal, whole)) > MAX_DIGITS:
        return None
    end, is_shouted = unshouted(text[-2 * encoder.character_step :], whole, words)
    text = text[: len(text) - len(end)] + end
    typed = plain = text[len(text) - len(whole) :]
    if lost_characters(encoder.tokenizer, plain):
        return None
    if len(plain) > MAX_SEARCHED:  # only its last letter is spelled again
        typed = next(last for start in reversed(range(len(plain))) if (last := words.trailing(plain[start:])))
    stem, head = plain.removesuffix(typed), text[: len(text) - len(typed)]
    # A space belongs to the word after it. Alone at the end, it would be a token that models have rarely seen.
    settled = encoder.readable_end(head.removesuffix(" "))
    ids = encoder.encode(settled, "the text")
    if not (encoder.knows_line_breaks or head.endswith(" ")) and _ends_in_bytes(settled, ids, vocabulary):
        settled, ids = "", ()  # as strange to the model as a line break, so what it expects next is part of a word
    head = settled + " " * head.endswith(" ")
    before = vocabulary.text_of(ids[-LOOK_BACK:])

    # Only the tokenizer knows whether it reads a space before the word, and how it normalizes the word.
    probe = typed or (last if words.is_phrase(last := head.rstrip()[-1:]) else "a")
    read = vocabulary.text_of(encoder.encode(probe if stem else head[-LOOK_BACK:] + probe, "the text"))
    read = read.removesuffix(" ")
    read_word = words.trailing(read) or read[-1:] * words.is_phrase(read[-1:])
    has_space = read.removesuffix(read_word).endswith(" ") if read_word else head.endswith(" ")
    has_space &= not stem and (settled.endswith(" ") or not before.endswith(" "))  # the tokenizer may have added it

    lead, read_ids = " " * has_space, ids
    if not has_space:
        ids, lead = _healed(ids, vocabulary)
    start, taken_back = encoder.opening, read_ids[len(ids) :]
    room = min(MAX_TOKENS, encoder.cut_step)
    ids = start + ids[encoder.dropped(len(start) + len(ids) + room - encoder.context_length) :]
    word = Typed(vocabulary, whole, stem, typed and (read_word or typed), is_shouted, is_quoted(text, words))
    room = min(MAX_TOKENS, encoder.context_length - len(ids))
    return Cursor(vocabulary, ids, lead, not (typed or has_space), word, room, head[-LOOK_BACK:], taken_back)


def _ends_in_bytes(text: str, ids: Ids, vocabulary: Vocabulary) -> bool:
    """Say whether the text ends in a symbol that the tokenizer has no token for, such as a rare emoji."""
    return bool(text and ids) and vocabulary.words.is_symbol(text[-1]) and ids[-1] in vocabulary.continuing


def _healed(ids: Ids, vocabulary: Vocabulary) -> tuple[Ids, str]:
    """Token healing: take back the last tokens if a longer one starts within them, as ありがとう does in ありがと."""
    spelled, healed, is_open = b"", (ids, ""), False
    for kept in reversed(range(len(ids))[-4 * LOOK_BACK :]):  # a character is at most four tokens
        if not (own := vocabulary.spellings[ids[kept]]):
            break
        spelled = own + spelled
        found = decoded(spelled)
        if found and len(found.text) > LOOK_BACK:
            break
        is_open = is_open or any(vocabulary.has_longer(spelled[at:]) for at in range(len(own)))
        if is_open and found:  # a character that spans tokens is taken back whole
            healed, is_open = (ids[:kept], found.text), False
    return healed
