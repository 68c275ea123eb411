"""One keystroke's answer: what the model spells and what the lexicon proposes, merged, and what a space commits."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vpack.inference.cursor import LOOK_BACK, Cursor
from vpack.inference.search import Proposal, Scored, search
from vpack.inference.speller import HOPELESS, Speller
from vpack.inference.token_tree import TokenTree
from vpack.inference.typed import SENTENCE_ENDS
from vpack.lexicon.known import KnownWords
from vpack.lexicon.typos import Match, Typos

# In nats. Keystroke.swift has the same.
TYPO = 1.0
"""What a word loses for having other keys than were typed, as the user may well be on the way to another."""
MARGIN, UNLISTED = 0.5, 4.0
"""A correction must lead the typed word by the first, less the second if that is in no list."""
NO_SENTENCE = 2.3
"""What priors gain where a small letter belies the start of a sentence, which the model takes for granted."""
CAPITAL, ONE_MISTAKE = 7.0, 8.0
"""To change the keys of a word with a capital, it must lead by the first too; and by half of a cost over the second."""
FEW = 6
"""With no more listed completions than this, the model spells none."""
PER_CHARACTER = 4.0
"""What each typed character adds to the prior of a user's word, in a script without spaces."""
OPENERS = "\"'“‘„«‹([{¿¡*"


@dataclass(frozen=True)
class Completion:
    text: str
    """The whole word, with no space before it."""
    log_probability: float
    """The score that decided the order. With no lexicon, it is the model's for the word's tokens and its end."""
    needs_space: bool
    """Whether it comes after a space that is not typed yet, as after a comma."""


class Keystroke:
    def __init__(self, text: str, cursor: Cursor, tree: TokenTree, known: KnownWords, count: int) -> None:
        self._cursor, self._tree, self._known, self._count = cursor, tree, known, count
        self._typed, self._words = cursor.typed, cursor.vocabulary.words
        self._head = text[: len(text) - len(cursor.typed.text)]
        before = self._head[-LOOK_BACK:].rstrip(OPENERS)
        self._is_apart = not before[-1:].strip()  # unlike a part of an address, a tag or a file's name
        before = before.rstrip(" ")
        title = self._words.trailing(before[:-1]) if before.endswith(".") else ""  # as in Dr. Ong
        self._starts_sentence = before[-1:] in SENTENCE_ENDS and not (
            len(title) < 5 and self._words.is_capital(title[:1])
        )
        word = cursor.typed.wanted
        is_name = not cursor.typed.is_shouted and any(map(self._words.is_capital, word[1:]))
        self._may_be_typo = bool(word) and not is_name and not any(map(str.isdecimal, word))
        known.move_to(self._head, cursor.typed.text)

    def answer(self) -> tuple[list[Completion], str | None]:
        """Give the suggestions, and the correction."""
        word, margin = self._typed.wanted, self._margin()
        if self._typed.stem:
            return self._best(self._spelled(math.inf)), None
        typos = Typos(word, self._words, self._known.table.slips)
        listed = typos.completions(self._known.table.words, max(self._count, FEW) + 1, is_exact=True) if word else []
        found = self._best(self._spelled(self._ceiling(listed)))
        floor = self._floor(found)
        as_typed = self._proposals(Match(word, 0), floor)
        own = [each.log_probability for each in found if self._typed.identity(each.text) == self._typed.identity(word)]
        # A fix is scored only if it could be shown, or could be the correction.
        needed = floor if margin is None else min(floor, max(*own, self._known.prior(word), -math.inf) + margin)
        mistaken = self._known.words(typos, -needed) if self._may_be_typo else ()
        fixes = [each for match in mistaken if match.mistakes for each in self._proposals(match, needed)]
        is_word = self._known.is_known(word)
        others = [*self._completions(typos, listed, found, floor), *(as_typed if is_word and not own else ())]
        scored = search(self._tree, self._cursor, [*fixes, *others], as_typed)

        shown = (each for each in scored if is_word or each.proposal not in as_typed)
        allowed = (each for each in shown if not self._known.is_blocked(each.proposal.text))
        found = self._best([*found, *map(self._completion, allowed)])
        typed_score = max((each.score for each in scored if each.proposal in as_typed), default=-math.inf)
        if not (found and self._known.table.has_words):
            return found, None
        least = max(found[0].log_probability, typed_score - UNLISTED) - HOPELESS
        found = [each for each in found if each.log_probability >= least]
        fix = max((each for each in scored if each.proposal in fixes), key=lambda each: each.score, default=None)
        if margin is None or fix is None or typed_score == -math.inf:
            return found, None
        margin += CAPITAL * (self._words.is_capital(word[0]) and fix.proposal.cost > TYPO)
        if fix.score <= max(typed_score + margin + max(0, fix.proposal.cost - ONE_MISTAKE) / 2, least):
            return found, None
        # The second best is no guess at someone who meant a blocked word.
        return found, None if self._known.is_blocked(fix.proposal.text) else self._completion(fix).text

    def _margin(self) -> float | None:
        """Give the lead that a correction needs over the typed word. None if that is to be left alone in any case."""
        known, word, is_capital = self._known, self._typed.wanted, self._words.is_capital
        if not (known.table.has_words and self._is_apart and self._may_be_typo) or len(word) < 2:
            return None
        is_name = any(map(is_capital, word[self._starts_sentence :]))
        if is_name or word[-1] in self._words.rules.inner or known.is_users(word) or known.is_offensive(word):
            return None
        return MARGIN - (0 if known.is_known(word) else min(known.unlisted_cost(word, True), UNLISTED))

    def _ceiling(self, listed: list[Match]) -> float:
        """Give the cost past which the model need not spell, as the lexicon's completions would do as well."""
        table = self._known.table
        if not (table.has_words and self._typed.wanted):
            return math.inf
        if len(listed) <= FEW and table.unlisted_cost is None:
            return -math.inf  # they are all scored in one call
        priors = sorted((self._known.prior(match.text) for match in listed), reverse=True)
        return -priors[self._count - 1] if len(priors) >= self._count else -max(priors, default=-math.inf) + HOPELESS

    def _spelled(self, ceiling: float) -> Iterator[Completion]:
        is_joined = bool(self._head) and not self._head[-1].isspace()
        for path in Speller(self._tree, self._cursor, self._known, self._count, ceiling).run():
            text = path.suggestion(self._cursor)
            score = Scored(Proposal(text, -self._known.boost(text), self._known.prior(text)), -path.cost).score
            yield Completion(text, score, is_joined and self._cursor.is_after_space(path.draft))

    def _completions(
        self, typos: Typos, listed: list[Match], found: list[Completion], floor: float
    ) -> Iterator[Proposal]:
        """Propose what the model would not have spelled: a word after a mistake, or one that the lists favour."""
        known, head = self._known, self._head
        if not typos.keys and head[-1:].strip():
            yield from self._phrases(floor) if self._words.is_phrase(head[-1:]) else ()
            return
        spelled = {self._typed.identity(each.text) for each in found}
        for match in dict.fromkeys([*listed, *known.completions(typos)]):
            if match.mistakes and not self._may_be_typo:
                continue
            is_new = self._typed.identity(match.text) not in spelled
            if known.is_users(match.text) or (is_new and (match.mistakes or known.prior(match.text) > floor - 1)):
                yield from self._proposals(match, floor)

    def _phrases(self, floor: float) -> Iterator[Proposal]:
        """Propose the rest of each word of the user's that the text's last characters start."""
        known = self._known
        for length in range(1, min(LOOK_BACK, len(self._head)) + 1):
            start = self._head[-length:]
            for text in known.users_starting(start):
                if self._words.is_phrase(rest := text[length:]):
                    prior = min(known.prior(text) + PER_CHARACTER * length, -1)
                    yield Proposal(rest, 0, prior, floor - known.boost(rest))

    def _proposals(self, match: Match, floor: float) -> list[Proposal]:
        """A list in small letters does not say which words are names, so the model is asked."""
        text, words = match.text, self._words
        spellings = [text] * bool(text)
        if not any(map(words.is_capital, text)) and (capital := words.capitalized(text)) != text:
            spellings = [capital] if words.is_capital(self._typed.wanted[:1]) else [text, capital]
        cost, floor = match.mistakes + TYPO * (match.mistakes > TYPO), floor - self._known.boost(text)
        gain = NO_SENTENCE * (
            self._starts_sentence and self._typed.wanted[:1] != words.capitalized(self._typed.wanted[:1])
        )
        return [
            Proposal(each, cost, self._known.prior(each) + gain, floor, text * (each != text)) for each in spellings
        ]

    def _completion(self, scored: Scored) -> Completion:
        text, listed = scored.proposal.text, scored.proposal.listed
        # A capital that no list has may be chance, or be for a sentence's start. It stays if one token has the word so.
        if listed and not len(self._cursor.tokens(text)) == 1 < len(self._cursor.tokens(listed)):
            text = listed
        return Completion(self._typed.suggestion(text, 0), scored.score + self._known.boost(text), False)

    def _best(self, found: Iterable[Completion]) -> list[Completion]:
        distinct: dict[str, Completion] = {}
        for each in sorted(found, key=lambda each: -each.log_probability):
            distinct.setdefault(self._typed.identity(each.text), each)
        return list(distinct.values())[: self._count]

    def _floor(self, found: list[Completion]) -> float:
        """Give the score that another word needs to be shown."""
        last = found[-1].log_probability if len(found) == self._count else -math.inf
        return max(last, found[0].log_probability - HOPELESS) if found and self._known.table.has_words else last
