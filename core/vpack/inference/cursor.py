"""The text before the cursor, backed up to the start of its last word, and what tokens spell from there on."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vpack.inference.encoder import TextEncoder
from vpack.inference.vocabulary import Vocabulary, decoded
from vpack.model.tokens import Ids
from vpack.types import Array

MAX_TYPED = 64
"""The most characters of a word that is completed."""
LOOK_BACK = 8
"""Tokens or characters that are enough to see how a text ends."""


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


@dataclass(frozen=True)
class Cursor:
    vocabulary: Vocabulary
    ids: Ids
    """The tokens that stay as they are."""
    lead: str
    """What must come between those and the word: a space, or the text of the tokens that were taken back."""
    may_space: bool
    """Whether a space may come after `lead`, though none was typed."""
    typed: str
    wanted: str
    """`typed` as the tokenizer normalizes it."""

    @property
    def start(self) -> Draft:
        return Draft(b"", "", owed=self.vocabulary.words.folded(self.lead + self.wanted))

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
            return Draft(spelled, "", found.partial, words.folded(self.lead[len(found.text) :] + self.wanted))
        rest = found.text[len(self.lead) :]
        is_spaced = self.may_space and rest.startswith(" ")
        word = words.leading(rest := vocabulary.joined(rest[is_spaced:]))
        if not words.agrees(word, self.wanted):
            return None
        owed = words.folded(self.wanted)[len(words.folded(word)) :]
        is_over = (
            word != rest
            or (words.is_phrase(word) and len(word) >= words.rules.phrase_length)
            or bool(found.partial and not vocabulary.may_continue(word, found.partial, owed))
        )
        if is_over and (owed or not word):
            return None
        return Draft(spelled, word, found.partial, owed, is_over, is_spaced)

    def is_after_space(self, draft: Draft) -> bool:
        """Say whether a draft's tokens put a space before a word of which nothing was typed."""
        if self.typed or (self.vocabulary.splits_words and self.vocabulary.words.is_phrase(draft.word)):
            return False
        return draft.is_spaced or self.lead == " "

    def suggestion(self, word: str) -> str:
        """Write a word as a keyboard would: composed, and with the user's own letters and apostrophes."""
        words = self.vocabulary.words
        # An apostrophe at the end is most often a closing quote, unless it was typed.
        if len(words.keys(bare := word.rstrip(words.rules.inner))) >= len(words.keys(self.wanted)):
            word = bare
        if self.wanted != self.typed and word.startswith(self.wanted):
            word = self.typed + word[len(self.wanted) :]
        if apostrophe := re.search("['’]", self.typed):
            word = re.sub("['’]", apostrophe[0], word)
        return unicodedata.normalize("NFC", word)


def back_up(text: str, encoder: TextEncoder, room: int) -> Cursor | None:
    """Place the cursor before the text's last word, with `room` positions left. None if that word is too long."""
    vocabulary, words = encoder.vocabulary, encoder.vocabulary.words
    typed = words.trailing(text[-MAX_TYPED - 2 :])
    if len(typed) > MAX_TYPED:
        return None
    # A space belongs to the word after it. Alone at the end, it would be a token that models have rarely seen.
    head = encoder.last_characters(text[: len(text) - len(typed)])
    ids = encoder.encode(head.removesuffix(" "), "the text")
    before = vocabulary.text_of(ids[-LOOK_BACK:])

    # Only the tokenizer knows whether it reads a space before the word, and how it normalizes the word.
    probe = typed or (last if words.is_phrase(last := head.rstrip()[-1:]) else "a")
    read = vocabulary.text_of(encoder.encode(head[-LOOK_BACK:] + probe, "the text")).removesuffix(" ")
    read_word = words.trailing(read) or read[-1:] * words.is_phrase(read[-1:])
    has_space = read.removesuffix(read_word).endswith(" ") if read_word else head.endswith(" ")
    has_space &= head.removesuffix(" ").endswith(" ") or not before.endswith(" ")  # the tokenizer may have added it

    lead = " " * has_space
    if not has_space:
        ids, lead = _healed(ids, vocabulary)
    start = encoder.start or encoder.opening
    ids = start + ids[encoder.dropped(len(start) + len(ids) + room - encoder.context_length) :]
    return Cursor(vocabulary, ids, lead, not (typed or has_space), typed, typed and (read_word or typed))


def _healed(ids: Ids, vocabulary: Vocabulary) -> tuple[Ids, str]:
    """Token healing: take back the last tokens if one longer token extends them, as ありがとう does ありがと."""
    spelled, words, healed = b"", vocabulary.words, (ids, "")
    for kept in reversed(range(len(ids))[-4 * LOOK_BACK :]):  # a character is at most four tokens
        if not vocabulary.spellings[ids[kept]]:
            break
        spelled = vocabulary.spellings[ids[kept]] + spelled
        if not (found := decoded(spelled)) or not found.text:  # a character that spans tokens is taken back whole
            continue
        if len(found.text) > LOOK_BACK:
            break
        for token in vocabulary.starting(words.folded(found.text)):
            longer = vocabulary.spellings[token]
            if longer.startswith(spelled) and (rest := decoded(longer[len(spelled) :])) and words.leading(rest.text):
                healed = ids[:kept], found.text
                break
    return healed
