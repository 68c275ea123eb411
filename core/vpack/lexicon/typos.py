"""The words that some keys could be meant for, by an A* search of a trie. docs/reference/lexicon.md lists the costs."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from operator import ne
from typing import NamedTuple

from vpack.lexicon.trie import NO_WORD, UNIT, WordTrie
from vpack.lexicon.words import Words

# In eighths of a nat. Typos.swift has the same.
NEIGHBOUR, OTHER_KEY, SWAP = 44, 64, 36
MISSING, MISSING_DOUBLE, MISSING_SPACE = 38, 24, 44
EXTRA, EXTRA_DOUBLE, EXTRA_NEIGHBOUR = 58, 32, 48
FIRST_KEY = 12
"""Added to a mistake in the first key, which people rarely get wrong."""
MISSING_MARK, EXTRA_MARK = 4, 48
UNFINISHED = 16
"""Added to a mistake in the start of a word, so that a word which needs no more keys comes first."""
LONE = 40
"""Most typos are one letter, and any letter will do. So what a lone mistake costs over this counts only a third."""
BEAM = 10 * UNIT
"""How far a word may be behind the best one, by its mistakes and its rarity together."""
MAX_FORMS = 4
WIDTH = 50
"""The most states that are extended for each number of typed keys, so that the work grows no faster than the word."""


@dataclass(frozen=True)
class Slips:
    """A language's own mistakes, by the key that was typed."""

    neighbours: Mapping[str, str]
    confusions: Mapping[str, Sequence[tuple[str, str, int]]]
    """What was typed from that key on, what was meant, and the cost. Under "" are those where nothing was typed."""


class Match(NamedTuple):
    text: str
    mistakes: float
    """Their cost, in nats."""


class _State(NamedTuple):
    estimate: int
    """The mistakes so far, plus the rarity of the commonest word that can still be reached."""
    order: int
    """Falls with each state, so that ties are searched depth first."""
    mistakes: int
    used: int
    """How many typed keys it explains. One more than all of them means that its word is finished."""
    node: int
    keys: str
    first: int
    """Where the first of two words ended, or 0."""


class Typos:
    """The mistakes that could have given one typed word."""

    def __init__(self, typed: str, words: Words, slips: Slips) -> None:
        self._typed, self._words, self.keys = typed, words, words.bare(typed)
        self._slips = slips
        self._moves = [list(self._moves_at(at)) for at in range(len(self.keys) + 1)]

    def words(self, trie: WordTrie, most: int, ceiling: float = math.inf) -> list[Match]:
        """Find the likeliest whole words, and pairs of words that lack their space. `ceiling` is in nats."""
        ceiling = max(ceiling * UNIT, OTHER_KEY + FIRST_KEY if ceiling * UNIT > LONE else 0)
        limit = min(44 + 20 * len(self.keys), 176, ceiling)  # two mistakes in three keys, four in seven
        return self._search(trie, most, int(limit), is_whole=True)

    def completions(self, trie: WordTrie, most: int, *, is_exact: bool = False) -> list[Match]:
        """Find the likeliest words that start with the keys. Three keys or more may hold one mistake."""
        return self._search(trie, most, 0 if is_exact or len(self.keys) < 3 else EXTRA, is_whole=False)

    def _moves_at(self, at: int) -> Iterator[tuple[int, str, int]]:
        """List how many typed keys a mistake here explains, the keys that were meant, and its cost."""
        keys, key, near = self.keys, self.keys[at : at + 1], self._slips.neighbours
        for typed, meant, cost in (*self._slips.confusions.get("", ()), *self._slips.confusions.get(key or "\0", ())):
            if keys.startswith(typed, at):
                yield len(typed), meant, cost
        if not key:
            return
        yield from ((1, other, NEIGHBOUR) for other in near.get(key, ""))
        before, after = keys[at - 1 : at], keys[at + 1 : at + 2]
        is_beside = any(other in near.get(key, "") for other in before + after)
        yield 1, "", EXTRA_DOUBLE if key == before else EXTRA_NEIGHBOUR if is_beside else EXTRA
        if after and after != key:
            yield 2, after + key, SWAP

    def _search(self, trie: WordTrie, most: int, limit: int, is_whole: bool) -> list[Match]:
        keys, end, order = self.keys, len(self.keys), count(0, -1)
        heap, seen, found = [_State(0, 0, 0, 0, 0, "", 0)], set[tuple[int, int, int]](), list[Match]()
        bound, room = 2 * NO_WORD + limit, [WIDTH] * (end + 2)

        def push(mistakes: int, used: int, node: int | None, meant: str, first: int) -> None:
            if node is not None and mistakes <= limit and room[used]:
                rarity = (trie.costs if used > end else trie.least)[node] + (first and trie.costs[first])
                if mistakes + rarity <= bound:
                    heapq.heappush(heap, _State(mistakes + rarity, next(order), mistakes, used, node, meant, first))

        while heap and len(found) < most:
            estimate, _, mistakes, used, node, meant, first = heapq.heappop(heap)
            if estimate > bound:
                break
            if not room[used] or (used, node, first) in seen:
                continue
            room[used] -= is_whole or used < end  # past the keys, each state leads straight to a word
            seen.add((used, node, first))
            if used > end:
                found += self._matches(trie, meant, mistakes, is_whole)
                bound = min(bound, estimate + BEAM)
                continue
            is_word, slip = trie.costs[node] != NO_WORD, mistakes + FIRST_KEY * (used == node == 0)
            if used == end and not is_whole:
                for key, child in trie.children(node):
                    push(mistakes, used, child, meant + key, first)
            else:
                for length, other, cost in self._moves[used]:
                    if slip + cost <= limit:
                        push(slip + cost, used + length, trie.walk(other, node), meant + other, first)
                for key, child in trie.children(node) if slip + MISSING_DOUBLE <= limit else ():
                    push(slip + (MISSING_DOUBLE if meant.endswith(key) else MISSING), used, child, meant + key, first)
                    if used < end:
                        push(slip + OTHER_KEY, used + 1, child, meant + key, first)
            if used < end:
                push(mistakes, used + 1, trie.child(node, keys[used]), meant + keys[used], first)
                if is_word and is_whole and not first:
                    push(mistakes + MISSING_SPACE, used, 0, meant + "\0", node)
            elif is_word:
                push(mistakes, end + 1, node, meant, first)
        return found

    def _matches(self, trie: WordTrie, meant: str, mistakes: int, is_whole: bool) -> Iterator[Match]:
        """Spell out the words with these keys. Marks and apostrophes are no keys, so they are compared here."""
        folded, typed = self._words.folded, self._marks(self._typed)
        if is_whole and "\0" not in meant and _is_one_letter_apart(self.keys, meant):
            mistakes -= 2 * max(0, mistakes - LONE) // 3
        for forms in islice(product(*map(trie.lookup, meant.split("\0"))), MAX_FORMS):
            own = self._marks(text := " ".join(form.text for form in forms))
            lacks_one = bool(own - typed) or (not mistakes and folded(text) != folded(self._typed))
            cost = mistakes + EXTRA_MARK * (typed - own).total()
            cost += MISSING_MARK * lacks_one if is_whole else UNFINISHED * bool(cost)
            yield Match(text, cost / UNIT)

    def _marks(self, text: str) -> Counter[str]:
        return Counter(filter(self._words.is_optional, self._words.folded(text)))


def _is_one_letter_apart(one: str, other: str) -> bool:
    same = next((at for at, pair in enumerate(zip(one, other, strict=False)) if ne(*pair)), min(len(one), len(other)))
    return one[same + (len(one) >= len(other)) :] == other[same + (len(other) >= len(one)) :]
