"""A language's keyboard and spelling, turned into the mistakes that `Typos` tries."""

from collections import defaultdict
from itertools import permutations

from vpack.lexicon.trie import UNIT
from vpack.lexicon.typos import Slips
from vpack.lexicon.words import Words
from vpack.types import Lexicon

QWERTY = "qwertyuiop asdfghjkl zxcvbnm"
_LAYOUTS = {
    "fr": "azertyuiop qsdfghjklm wxcvbn",
    "de cs sk hu hr sl": "qwertzuiop asdfghjkl yxcvbnm",
    "ru": "йцукенгшщзх фывапролджэ ячсмитьбю",
    "uk": "йцукенгшщзх фівапролджє ячсмитьбю",
    "el": "ερτυθιοπ ασδφγηξκλ ζχψωβνμ",
    "he": "קראטוןםפ שדגכעיחלךף זסבהנמצתץ",
    "ko": "ㅂㅈㄷㄱㅅㅛㅕㅑㅐㅔ ㅁㄴㅇㄹㅎㅗㅓㅏㅣ ㅋㅌㅊㅍㅠㅜㅡ",
}


def slips_of(lexicon: Lexicon, words: Words) -> Slips:
    code = words.casing.code
    rows = lexicon.layout or next((rows for codes, rows in _LAYOUTS.items() if code in codes.split()), QWERTY).split()
    # A phone centres each row.
    places = [
        (words.bare(key)[:1], row, at - len(keys) / 2) for row, keys in enumerate(rows) for at, key in enumerate(keys)
    ]
    neighbours = defaultdict[str, set[str]](set)
    for (key, row, across), (other, other_row, other_across) in permutations(places, 2):
        if key and other not in ("", key) and abs(row - other_row) <= 1 and abs(across - other_across) <= 1:
            neighbours[key].add(other)

    confusions = defaultdict[str, list[tuple[str, str, int]]](list)
    for group, cost in lexicon.confusions.items():
        for typed, meant in permutations(dict.fromkeys(words.bare(each.strip("-")) for each in group.split()), 2):
            confusions[typed[:1]].append((typed, meant, round(cost * UNIT)))
    return Slips({key: "".join(sorted(others)) for key, others in sorted(neighbours.items())}, dict(confusions))
