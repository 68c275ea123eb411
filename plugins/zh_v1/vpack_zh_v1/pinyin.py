"""How pinyin is typed, and the default words: wordfreq's counts, with pypinyin's readings."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import product

import vpack

# The finals that each initial takes.
_FINALS = {
    "": "a ai an ang ao e ei en eng er o ou",
    "b": "a ai an ang ao ei en eng i ian iang iao ie in ing o u",
    "p": "a ai an ang ao ei en eng i ian iao ie in ing o ou u",
    "m": "a ai an ang ao e ei en eng i ian iao ie in ing iu o ou u",
    "f": "a an ang ei en eng iao o ou u",
    "d": "a ai an ang ao e ei en eng i ia ian iao ie ing iu ong ou u uan ui un uo",
    "t": "a ai an ang ao e ei eng i ian iao ie ing ong ou u uan ui un uo",
    "n": "a ai an ang ao e ei en eng i ian iang iao ie in ing iu ong ou u uan un uo v ve",
    "l": "a ai an ang ao e ei eng i ia ian iang iao ie in ing iu o ong ou u uan un uo v ve",
    "g k h": "a ai an ang ao e ei en eng ong ou u ua uai uan uang ui un uo",
    "j q x": "i ia ian iang iao ie in ing iong iu u uan ue un",
    "zh": "a ai an ang ao e ei en eng i ong ou u ua uai uan uang ui un uo",
    "ch": "a ai an ang ao e en eng i ong ou u ua uai uan uang ui un uo",
    "sh": "a ai an ang ao e ei en eng i ou u ua uai uan uang ui un uo",
    "r": "an ang ao e en eng i ong ou u ua uan ui un uo",
    "z": "a ai an ang ao e ei en eng i ong ou u uan ui un uo",
    "c s": "a ai an ang ao e en eng i ong ou u uan ui un uo",
    "y": "a an ang ao e i in ing o ong ou u uan ue un",
    "w": "a ai an ang ei en eng o u",
}
SYLLABLES = [
    initial + final for group, finals in _FINALS.items() for initial in group.split(" ") for final in finals.split()
]
_PLAIN = {
    unicodedata.normalize("NFC", vowel + tone): vowel.replace("ü", "v")
    for vowel, tone in product("aeiouü", ("\u0304", "\u0301", "\u030c", "\u0300"))
} | {"ü": "v"}
_HAN = re.compile("[〇\u4e00-\u9fff]+")
_WORDS, _RAREST = 150_000, 1e-9
"""wordfreq's words past so many are mostly noise. Each character is listed, so that any name can be typed."""
_USUAL, _SELDOM = 0.1, 1e-9
"""A character's reading makes words if it has the first share. The second is that of one which no phrase has."""
_WORDFREQ = (
    "The counts are from wordfreq, by Robyn Speer, under CC BY-SA 4.0, creativecommons.org/licenses/by-sa/4.0. "
    "Its sources include Wikipedia, OpenSubtitles, Google Books Ngrams, and the freely available SUBTLEX-CH,"
    " by Qing Cai and Marc Brysbaert."
)
_SAID = {"嗯": "en"}
"""As keyboards have it. Its own readings, n and ng, have no vowel."""


def _syllables() -> Iterator[vpack.Syllable]:
    yield vpack.Syllable("r", "er", 4)  # as in yihuir
    for each in SYLLABLES:
        yield vpack.Syllable(each, each)
        if "v" in each:  # as CC-CEDICT writes it, at such a cost that lu is not taken for an unfinished lu:
            yield vpack.Syllable(each.replace("v", "u:"), each, 2)
        # Where only ü can stand, people type u and v alike.
        if each.endswith("ve"):
            yield vpack.Syllable(each.replace("v", "u"), each, 0.25)
        elif re.match("[jqxy]u", each):
            yield vpack.Syllable(each.replace("u", "v"), each, 0.25)


RULES = vpack.ReadingRules(
    syllables=tuple(_syllables()),
    initials=(*" ".join(_FINALS).split(), "a", "e", "o"),
    separators="' ",
    tones="012345",
    same=_PLAIN | {"’": "'"},
)


def entries() -> Iterator[vpack.Entry]:
    from pypinyin.phrases_dict import phrases_dict
    from pypinyin.pinyin_dict import pinyin_dict
    from wordfreq import get_frequency_dict

    plain, known = cache(lambda syllable: syllable.translate(str.maketrans(_PLAIN))), frozenset(SYLLABLES)
    counts = {word: share for word, share in get_frequency_dict("zh", "large").items() if _HAN.fullmatch(word)}
    phrases = {word: [plain(each[0]) for each in own] for word, own in phrases_dict.items() if len(own) == len(word)}
    uses = defaultdict[str, Counter[str]](Counter)
    for word, syllables in phrases.items():
        for character, syllable in zip(word, syllables, strict=True):
            uses[character][syllable] += 1
    shares: dict[str, dict[str, float]] = {}
    for code, listed in pinyin_dict.items():
        own = [each for each in dict.fromkeys(map(plain, _SAID.get(chr(code), listed).split(","))) if each in known]
        if own and _HAN.fullmatch(character := chr(code)):
            # Its first reading is the usual one when it stands alone, which the phrases do not show.
            total = uses[character].total() or 1
            shares[character] = {
                each: (uses[character][each] / total + (each == own[0])) / 2 or _SELDOM for each in own
            }
    words = dict.fromkeys([*shares, *list(counts)[:_WORDS], *phrases])
    for word in words:
        for parts in product(*_readings(word, phrases, shares)):
            share = counts.get(word, _RAREST) * math.prod(share for _, share in parts)
            yield vpack.Entry(word, " ".join(reading for reading, _ in parts), -math.log(share))


def _readings(
    word: str, phrases: Mapping[str, Sequence[str]], shares: Mapping[str, Mapping[str, float]]
) -> Iterator[list[tuple[str, float]]]:
    """Give each part's readings with their shares. A part is the longest phrase that pypinyin has, or a character."""
    at = 0
    while at < len(word):
        part = next((word[at:end] for end in range(len(word), at + 1, -1) if word[at:end] in phrases), word[at])
        own = {" ".join(phrases[part]): 1.0} if part[1:] else shares.get(part, {})
        least = 0 if part == word else _USUAL if len(word) < 5 else max(own.values(), default=0)
        yield [each for each in own.items() if each[1] >= least]
        at += len(part)


def words() -> vpack.ReadingList:
    terms = f"From pypinyin.\n\n{distribution('pypinyin').read_text('licenses/LICENSE.txt') or 'MIT'}"
    return vpack.ReadingList(name="Chinese words", licence=f"{_WORDFREQ}\n\n{terms.strip()}", entries=entries)
