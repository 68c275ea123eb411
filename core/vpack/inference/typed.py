"""The word that is being typed, and how a suggestion for it is written."""

import re
from dataclasses import dataclass
from itertools import pairwise

from vpack.inference.vocabulary import Vocabulary
from vpack.lexicon.casing import Casing
from vpack.lexicon.keys import APOSTROPHES
from vpack.lexicon.words import Kind, Words

RECASED = 7.0
"""In nats: the cost of a word that the model spells with a small letter where a capital was typed."""
SURE, INVENTED = 6.0, 18.0
"""In nats: a word that costs less than the first keeps any capitals, and one under the second its first capital."""
SHOUT = 8
"""So many capitals, in sentences that have no small letter, mean that the caps lock is on."""
SENTENCE_ENDS = ".!?\n"
QUOTE_LENGTH = 256
"""So many characters back, an opening quote may still be closed."""


@dataclass(frozen=True)
class Typed:
    vocabulary: Vocabulary
    text: str
    stem: str
    """The start of a long word, which is read as context and not spelled again."""
    wanted: str
    """The rest, as the tokenizer normalizes it."""
    is_shouted: bool
    is_quoted: bool

    def suggestion(self, spelled: str, cost: float) -> str:
        """Write what the model spelled after the stem as a keyboard would, in the user's own letters and case."""
        words = self.vocabulary.words
        # Malayalam ends words in U+200D, and Italian in an apostrophe. Within a quote, that is more likely its end.
        last = "\u200d" + APOSTROPHES * (not self.is_quoted)
        bare = spelled.rstrip("".join(each for each in words.rules.inner if each not in last))
        if words.still_owed(words.folded(self.wanted), words.offered(bare)) == "":
            spelled = bare
        spelled, wanted = words.written(self.stem + spelled), words.written(self.stem + self.wanted)
        word = self.text + spelled[len(wanted) :] if spelled.startswith(wanted) else spelled
        if apostrophe := re.search(f"[{APOSTROPHES}]", self.text):
            word = re.sub(f"[{APOSTROPHES}]", apostrophe[0], word)
        if words.rules.ignore_case:
            word = _with_sigmas(self._cased(word, spelled, cost), words)
        return words.written(word)

    def identity(self, suggestion: str) -> str:
        """Give the form in which suggestions of the same word are equal."""
        words = self.vocabulary.words
        return words.folded(words.casing.lower(suggestion) if words.rules.ignore_case else suggestion).removesuffix("'")

    def _cased(self, word: str, spelled: str, cost: float) -> str:
        words, casing = self.vocabulary.words, self.vocabulary.words.casing
        is_doubted = (cost > INVENTED and casing.is_capital(spelled[0])) or any(
            casing.is_capital(letter) and (casing.is_capital(before) or casing.is_small(before))
            for before, letter in pairwise(spelled)
        )
        may_stay = is_doubted and (not self.is_shouted or spelled.startswith(self.text))
        if may_stay and (cost < SURE or self._tokens(spelled) < self._tokens(casing.lower(spelled))):
            return word  # it is so spelled, as NASA and iPhone are
        if self.is_shouted:
            return casing.upper(word)
        capitals, cased = words.capitals(self.text or word[0]), ""
        for letter in word:
            if capitals[:1] == [True]:
                cased += casing.title(letter)
            else:
                cased += casing.lower(letter) if is_doubted else letter
            del capitals[: len(words.capitals(letter))]
        return casing.digraph + cased[2:] if cased[:2] == casing.digraph.title() else cased

    def _tokens(self, word: str) -> int:
        """A tokenizer learns the spellings that are common, so they take fewer tokens."""
        return len(self.vocabulary.tokenizer.encode(f" {word}"))


def unshouted(text: str, typed: str, words: Words) -> tuple[str, bool]:
    """Write the sentences in capitals at the text's end as a model knows them. Say too if its last word is shouted."""
    casing, start = words.casing, len(text)
    if not words.rules.ignore_case:
        return text, False
    for at in reversed(range(-1, len(text))):
        if at < 0 or text[at] in SENTENCE_ENDS:
            start = at + 1
        elif casing.is_small(text[at]):
            break
    capitals, own = (sum(map(casing.is_capital, each)) for each in (text[start:], typed))
    is_shouted = own > 1 and typed != casing.digraph and not any(map(casing.is_small, typed))
    if capitals >= SHOUT or (is_shouted and capitals > own + 1):
        return text[:start] + _in_sentence_case(text[start:], casing), True
    return text, is_shouted


def _in_sentence_case(text: str, casing: Casing) -> str:
    cased, is_first = "", True
    for each in text:
        cased += each if is_first else casing.lower(each)
        is_first = each in SENTENCE_ENDS or (is_first and not casing.is_capital(each))
    return cased


def is_quoted(text: str, words: Words) -> bool:
    """Say whether an apostrophe that follows no word, and so opens a quote, is near the text's end."""
    pairs = pairwise((" " + text[-QUOTE_LENGTH:])[-QUOTE_LENGTH:])
    return any(each in APOSTROPHES and words.kind(before) is Kind.OTHER for before, each in pairs)


def _with_sigmas(word: str, words: Words) -> str:
    """Greek writes ς at the end of a word, and σ before a letter."""
    inside = "".join("σ" if one == "ς" and words.casing.is_small(then) else one for one, then in pairwise(word))
    return inside + ("ς" if inside and word[-1] == "σ" else word[-1])
