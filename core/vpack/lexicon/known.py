"""The words known to a completer or a converter: the release's, the user's and the context's, less the blocked."""

import math
from collections.abc import Iterator

from vpack.lexicon.blocking import BLOCKS, contains_blocked, patterns
from vpack.lexicon.table import LexiconTable, has_stem
from vpack.lexicon.trie import UNIT, Form, GrowingTrie
from vpack.lexicon.typos import Match, Typos
from vpack.lexicon.user_words import UserWords
from vpack.lexicon.words import Words

# KnownWords.swift has the same.
CONTEXT_CHARACTERS = 400
LISTED_SHARE, CONTEXT_SHARE, USER_SHARE = 0.1, 0.05, 0.1
"""How much of a word's frequency in each is added to the model's probability."""
CONTEXT_DAMPING, USER_DAMPING = 50, 300
"""So many other words count as seen, or the first few would seem certain."""
MAX_BOOST = 3.0
LISTED_WORDS, OWN_WORDS, COMPLETIONS = 24, 4, 4
"""The most matches from one search."""
_ADDED_START = 8
"""So much of a word that was added may be typed before the phrase that finishes it."""


class _Counted:
    """Words with how often each was seen."""

    def __init__(self, words: Words, share: float, damping: int) -> None:
        self._words, self._share, self._damping = words, share, damping
        self.trie, self.total = GrowingTrie(), 0
        self._counts: dict[str, tuple[str, int]] = {}

    def set(self, text: str, count: int) -> None:
        self.total += count - self.count(text)
        self._counts[self._words.folded(text)] = (text, count)
        self.trie.add(self._words.bare(text), text, max(0, int(UNIT * (10 - math.log(count)))))

    def count(self, text: str) -> int:
        return self._counts.get(self._words.folded(text), ("", 0))[1]

    def probability(self, text: str) -> float:
        """Only the word's own spelling counts, so that MacKenzie wins over the model's Mackenzie."""
        own, count = self._counts.get(self._words.folded(text), ("", 0))
        return (text in (own, self._words.capitalized(own))) * self._share * count / (self.total + self._damping)


class KnownWords:
    def __init__(self, words: Words, table: LexiconTable, user_words: UserWords, allow_offensive: bool) -> None:
        self._words, self.table, self._user_words, self._allow_offensive = words, table, user_words, allow_offensive
        self._head, self._context = "", _Counted(words, CONTEXT_SHARE, CONTEXT_DAMPING)
        self._typed = ""
        self._revision: int | None = None
        self._follow_user()

    def move_to(self, head: str, typed: str) -> None:
        """Take up the word that is being typed, the text before it, and any changes to the user's words."""
        self._follow_user()
        self._typed = self._words.folded(typed)
        if (head := head[-CONTEXT_CHARACTERS:]) == self._head:
            return
        self._head, self._context = head, _Counted(self._words, CONTEXT_SHARE, CONTEXT_DAMPING)
        if self.table.has_words:
            spans = (span for span in self._words.spans(head) if span.start or len(head) < CONTEXT_CHARACTERS)
            seen = (head[span.start : span.stop].rstrip(self._words.rules.inner) for span in spans)
            for text in filter(self._words.trailing, seen):
                self._context.set(self._as_listed(text), self._context.count(text) + 1)

    def words(self, typos: Typos, ceiling: float) -> Iterator[Match]:
        yield from typos.words(self.table.words, LISTED_WORDS, ceiling)
        for own in (self._user, self._context):
            yield from typos.words(own.trie, OWN_WORDS, ceiling + MAX_BOOST)

    def completions(self, typos: Typos) -> Iterator[Match]:
        for trie in (self.table.words, self._user.trie, self._context.trie):
            yield from typos.completions(trie, COMPLETIONS)

    def users_starting(self, start: str) -> list[str]:
        if not self._user.total:
            return []
        found = Typos(start, self._words, self.table.slips).completions(self._user.trie, COMPLETIONS)
        return [match.text for match in found if match.text.startswith(start)]

    def is_known(self, word: str) -> bool:
        return bool(self._user.count(word) or self._context.count(word) or self._listed(word))

    def is_users(self, word: str) -> bool:
        return bool(self._user.count(word))

    def is_offensive(self, word: str) -> bool:
        """Say whether the release or the user blocks a word, even if the app allows it."""
        return any(contains_blocked(trie, "", word, self._words) for trie in (self.table.blocked, self._user_blocked))

    def is_blocked(self, text: str) -> bool:
        """Say whether a suggestion would finish something blocked. One that was typed in full is not refused."""
        if (folded := self._words.folded(text)) == self._typed:
            return False
        starts = range(min(len(self._head), _ADDED_START) + 1 if self._added and self._words.is_phrase(text) else 1)
        wholes = (self._words.folded(self._head[len(self._head) - length :]) + folded for length in starts)
        is_lifted = self._allow_offensive or not self._added.isdisjoint(wholes)
        tries = (self._user_blocked,) if is_lifted else (self._user_blocked, self.table.blocked)
        return any(contains_blocked(trie, self._head, text, self._words) for trie in tries)

    def unlisted_cost(self, word: str, is_whole: bool) -> float:
        """Give the cost of a word that the model spelled, or of the start of one. It is infinite for a non-word."""
        if not self.table.has_words or self._words.is_phrase(word):
            return 0
        keys = self._words.bare(word)
        if not is_whole and self.table.words.walk(keys) is not None:
            return 0
        if is_whole and (self._listed(word) or self._listed(word.rstrip(self._words.rules.inner))):
            return 0
        cost = self.table.unlisted_cost
        return cost if cost is not None and has_stem(self.table.words, keys) else math.inf

    def prior(self, text: str) -> float:
        """Give the logarithm of the probability that the lists add to the model's."""
        listed = self._frequency(text) or math.prod(map(self._frequency, text.split(" ")))
        total = LISTED_SHARE * listed + self._user.probability(text) + self._context.probability(text)
        return math.log(total) if total else -math.inf

    def boost(self, text: str) -> float:
        """In nats: how much more often the user picks the word than its frequency would have it."""
        if not (count := self._user.count(text)):
            return 0
        return min(max(0, math.log((count + 1) / (self._user.total * self._frequency(text) + 1))), MAX_BOOST)

    def _listed(self, word: str) -> list[Form]:
        folded = self._words.folded(word)
        forms = self.table.words.lookup(self._words.required(folded))
        return [form for form in forms if self._words.folded(form.text) == folded]

    def _frequency(self, word: str) -> float:
        return sum(math.exp(-form.cost / UNIT) for form in self._listed(word))

    def _as_listed(self, word: str) -> str:
        """Take the capitals off a word that may owe them to its place, or to the caps lock."""
        return min(self._listed(word), key=lambda form: (form.text != word, form.cost), default=Form(word, 0)).text

    def _follow_user(self) -> None:
        self._revision, gained, _, blocked = self._user_words.changes(self._revision)
        if blocked is not None:
            self._user, self._added = _Counted(self._words, USER_SHARE, USER_DAMPING), set[str]()
            self._user_blocked = GrowingTrie()
            for pattern in (pattern for word in blocked for pattern in patterns(word, self._words)):
                self._user_blocked.add(pattern, "", BLOCKS)
        for word in gained:
            self._user.set(word.text if word.added else self._as_listed(word.text), max(1, word.picks + word.added))
            if word.added:
                self._added.add(self._words.folded(word.text))
