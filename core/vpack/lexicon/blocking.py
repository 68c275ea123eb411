"""Blocked words, as pieces of text to look for. A space in one stands for the edge of a word."""

from collections.abc import Iterator

from vpack.lexicon.trie import NO_WORD, WordTrie
from vpack.lexicon.words import Words

LOOK_BACK = 24
"""The characters before a suggestion that may hold the start of a blocked phrase."""
BLOCKS, SPARES = 0, 1
"""A pattern's cost in its trie says which it does."""


def spaced(text: str, words: Words) -> str:
    """Fold a text's words, and put one space round each."""
    found = (words.folded(text[span.start : span.stop]).removesuffix("'") for span in words.spans(text))
    return " ".join(("", *found, ""))


def patterns(blocked: str, words: Words) -> Iterator[str]:
    """A `*` opens an edge, and a script without spaces has none."""
    if not (inside := spaced(blocked, words).strip()):
        return
    end = " " * (not blocked.endswith("*") and not words.is_phrase(inside.rpartition(" ")[2]))
    starts = ("",) if blocked.startswith("*") or words.is_phrase(inside) else (" ", "'")  # as in l'homme
    yield from (start + inside + end for start in starts)


def contains_blocked(trie: WordTrie, before: str, text: str, words: Words) -> bool:
    """Say whether a pattern ends within the text. What was typed before it is the user's own affair."""
    if trie.least[0] == NO_WORD:
        return False
    before = before[-LOOK_BACK:]
    whole, own = spaced(before + text, words), len(spaced(before, words)) - 1
    start = 0
    while start < len(whole):
        # The longest pattern decides. One that spares a word also hides those that start within it.
        node, end, kind = 0, start, NO_WORD
        for at in range(start, len(whole)):
            if (child := trie.child(node, whole[at])) is None:
                break
            if trie.costs[node := child] != NO_WORD:
                end, kind = at - (whole[at] == " "), trie.costs[node]
        if kind == BLOCKS and end >= own:
            return True
        start = 1 + (end if kind == SPARES else start)
    return False
