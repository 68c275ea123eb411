"""The word that is being typed, and how a suggestion for it is written."""

import re
from dataclasses import dataclass
from itertools import pairwise, takewhile

from vpack.inference.keys import APOSTROPHES
from vpack.inference.vocabulary import Vocabulary
from vpack.inference.words import Words

RECASED = 7.0
"""In nats: the cost of a word that the model spells with a small letter where a capital was typed."""
SURE, INVENTED = 6.0, 18.0
"""In nats: a word that costs less than the first keeps any capitals, and one under the second its first capital."""
SHOUT = 8
"""So many capitals in a row, before the cursor, mean that the caps lock is on."""


@dataclass(frozen=True)
class Typed:
    vocabulary: Vocabulary
    text: str
    stem: str
    """The start of a long word, which is read as context and not spelled again."""
    wanted: str
    """The rest, as the tokenizer normalizes it."""
    is_shouted: bool

    def suggestion(self, spelled: str, cost: float) -> str:
        """Write what the model spelled after the stem as a keyboard would, in the user's own letters and case."""
        words = self.vocabulary.words
        # An apostrophe at the end is most often a closing quote, unless it was typed. Malayalam ends words in U+200D.
        bare = spelled.rstrip(words.rules.inner.replace("\u200d", ""))
        if words.still_owed(words.folded(self.wanted), words.offered(bare)) == "":
            spelled = bare
        spelled, wanted = words.written(self.stem + spelled), words.written(self.stem + self.wanted)
        word = self.text + spelled[len(wanted) :] if spelled.startswith(wanted) else spelled
        if apostrophe := re.search(f"[{APOSTROPHES}]", self.text):
            word = re.sub(f"[{APOSTROPHES}]", apostrophe[0], word)
        if words.rules.ignore_case:
            word = _with_sigmas(self._cased(word, spelled, cost), words)
        return words.written(word)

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
        return cased

    def _tokens(self, word: str) -> int:
        """A tokenizer learns the spellings that are common, so they take fewer tokens."""
        return len(self.vocabulary.tokenizer.encode(f" {word}"))


def is_shouted(text: str, typed: str, words: Words) -> bool:
    """Say whether the text ends in capitals: two or more of them in its last word, or many before that."""
    casing = words.casing
    if not words.rules.ignore_case or any(map(casing.is_small, typed)):
        return False
    run = takewhile(lambda each: not casing.is_small(each), reversed(text[-2 * SHOUT :]))
    return sum(map(casing.is_capital, typed)) > 1 or sum(map(casing.is_capital, run)) >= SHOUT


def _with_sigmas(word: str, words: Words) -> str:
    """Greek writes ς at the end of a word, and σ before a letter."""
    inside = "".join("σ" if one == "ς" and words.casing.is_small(then) else one for one, then in pairwise(word))
    return inside + ("ς" if inside and word[-1] == "σ" else word[-1])
