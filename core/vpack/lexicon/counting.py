"""A trained model's own word list, counted from its text."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from vpack.lexicon.dictionary import MAX_CHARACTERS
from vpack.lexicon.words import Kind, Words

SAMPLED_BYTES = 30_000_000
MIN_COUNT = 2
"""A word from a single passage may be a slip of the finger, or a secret. A passage's repeats count half."""
_CAPITALS_PER_SMALL = 20
"""A word is listed with its capitals only if it has them this many times as often as not."""


def count_words(passages: Sequence[str], words: Words, earlier: Mapping[str, int]) -> dict[str, int]:
    """Count the passages that hold each word, commonest first. A script without spaces has no words."""
    characters = Counter("".join(passages[:: len(passages) // 1000 + 1]))
    if 2 * sum(count for each, count in characters.items() if words.is_phrase(each)) > characters.total():
        return dict(earlier)
    kinds = {character: words.kind(character) for character in set().union(*passages)}
    letters, inner, marks = (
        re.escape("".join(each for each, own in kinds.items() if own is kind))
        for kind in (Kind.LETTER, Kind.INNER, Kind.MARK)
    )
    pattern = re.compile(f"[a{letters}](?:[a{letters}{inner}{marks}]*[a{letters}{marks}])?")
    halves = Counter[str]()
    for text, times in Counter(passages).items():
        halves.update(dict.fromkeys(pattern.findall(text), times + 1))
    spellings = defaultdict[str, Counter[str]](Counter)
    for word, count in halves.items():
        if len(word) <= MAX_CHARACTERS and not any(map(str.isdecimal, word)):
            spellings[words.casing.lower(word) if words.rules.ignore_case else word][word] = count
    counts = dict(earlier)
    for small, found in spellings.items():
        if (count := found.total() // 2) >= MIN_COUNT:
            is_small = found[small] * _CAPITALS_PER_SMALL >= found.total()
            word = small if is_small else max(sorted(found), key=found.__getitem__)
            counts[word] = counts.get(word, 0) + count
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
