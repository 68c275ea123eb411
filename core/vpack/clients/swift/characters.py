"""Tables of characters, filled by trying a function on all of Unicode.

Python, the `tokenizers` library and each iOS have Unicode data of a different version. Asking the very function that
Python runs makes the Swift library agree with it on every character.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import chain, pairwise

import numpy as np

from vpack.io.table import Content, int32s, starts_of
from vpack.types import Array

Rewrite = Callable[[str], str]
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
_BLOCK = 256
_LOWEST_MARK, _HIGHEST_MARK = "\u0334", "\u0345"  # of the combining classes 1 and 240


@cache
def all_characters() -> str:
    return "".join(map(chr, chain(range(0xD800), range(0xE000, 0x110000))))


@cache
def white_space() -> str:
    """List what Python's `str.strip` removes."""
    return "".join(filter(str.isspace, all_characters()))


def _scalars(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<i4")


def scalar_set(characters: Iterable[str], *, is_inverted: bool = False) -> Array:
    """Give the start and the end of each range of the characters, or of all others."""
    is_member = np.full(0x110000, is_inverted)
    is_member[_scalars("".join(characters))] = not is_inverted
    return int32s(np.flatnonzero(np.diff(is_member, prepend=False, append=False)))


def scalar_map(replacements: Mapping[str, str]) -> Content:
    """Store single characters' replacements. Hangul syllables are left out if replacing their letters is the same."""
    kept = {old: new for old, new in replacements.items() if ord(old) not in HANGUL_SYLLABLES}
    by_letter = str.maketrans(kept)
    splits = all(replacements.get(chr(code)) == _hangul_letters(code).translate(by_letter) for code in HANGUL_SYLLABLES)
    keys = sorted(kept if splits else replacements)
    values = [replacements[key] for key in keys]
    return {
        "keys": _scalars("".join(keys)),
        "starts": starts_of(values),
        "values": _scalars("".join(values)),
        "splits_hangul": splits,
    }


def members(has_one: Callable[[str], bool]) -> str:
    """Find the characters of some kind, given a test for whether a text has any. Most blocks of Unicode have none."""
    blocks = (all_characters()[at : at + _BLOCK] for at in range(0, len(all_characters()), _BLOCK))
    return "".join(each for block in blocks if has_one(block) for each in block if has_one(each))


def changes(rewrite: Rewrite) -> dict[str, str]:
    """Find the characters that a function changes, each by itself. It must change any text that has one."""
    return {old: rewrite(old) for old in members(lambda text: rewrite(text) != text)}


def normal_form(name: str, normalize: Callable[[str, str], str], more: Mapping[str, str] | None = None) -> Content:
    """Describe NFC, NFD, NFKC or NFKD, given a function like `unicodedata.normalize`. `more` pairs compose too."""
    decomposed = changes(lambda text: normalize("NFD", text))
    pairs = [
        (normalize("NFC", parts[:-1]), parts[-1], whole)
        for whole, parts in decomposed.items()
        if name.endswith("C") and ord(whole) not in HANGUL_SYLLABLES and normalize("NFC", parts) == whole
    ]
    pairs = sorted(pairs + [(halves[0], halves[1], whole) for halves, whole in (more or {}).items()])
    ranks = _mark_ranks(lambda text: normalize("NFD", text), decomposed)
    return {
        "decompositions": scalar_map(changes(lambda text: normalize("NFKD", text)) if "K" in name else decomposed),
        "marks": _scalars("".join(sorted(ranks))),
        "classes": int32s(ranks[mark] for mark in sorted(ranks)),
        **{key: int32s(ord(pair[at]) for pair in pairs) for at, key in enumerate(("firsts", "seconds", "composites"))},
    }


def _mark_ranks(decompose: Rewrite, decomposed: Mapping[str, str]) -> dict[str, int]:
    """Rank the combining marks by their classes, which show in how decomposing orders them."""
    whole = dict.fromkeys(map(ord, decomposed))

    def has_mark(text: str) -> bool:
        # Decomposing sorts a run of marks, so the two probe marks swap only if a mark is between them.
        kept = text.translate(whole)
        probe = _HIGHEST_MARK + f"{_LOWEST_MARK}{_HIGHEST_MARK}".join(kept) + _LOWEST_MARK
        return bool(kept) and decompose(probe) != probe

    in_order = decompose(members(has_mark))
    ranks = {in_order[0]: 1}
    for lower, mark in pairwise(in_order):
        ranks[mark] = ranks[lower] + (decompose(mark + lower) != mark + lower)
    return ranks


def _hangul_letters(syllable: int) -> str:
    rest, final = divmod(syllable - HANGUL_SYLLABLES.start, 28)
    return chr(0x1100 + rest // 21) + chr(0x1161 + rest % 21) + chr(0x11A7 + final) * bool(final)
