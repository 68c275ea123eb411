"""How Japanese is typed: in hiragana, katakana or romaji. And how its numbers are read."""

import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from string import digits

import vpack
from vpack_ja_v2.kana_index import HIRAGANA, KATAKANA

# What each consonant makes with a, i, u, e and o.
_ROWS = {
    "": "あ い う え お",
    "k": "か き く け こ",
    "c": "か し く せ こ",
    "s": "さ し す せ そ",
    "t": "た ち つ て と",
    "n": "な に ぬ ね の",
    "h": "は ひ ふ へ ほ",
    "m": "ま み む め も",
    "y": "や い ゆ いぇ よ",
    "r": "ら り る れ ろ",
    "w": "わ うぃ う うぇ を",
    "g": "が ぎ ぐ げ ご",
    "z": "ざ じ ず ぜ ぞ",
    "d": "だ ぢ づ で ど",
    "b": "ば び ぶ べ ぼ",
    "p": "ぱ ぴ ぷ ぺ ぽ",
    "x l": "ぁ ぃ ぅ ぇ ぉ",
    "xy ly": "ゃ ぃ ゅ ぇ ょ",
    "sh": "しゃ し しゅ しぇ しょ",
    "ch": "ちゃ ち ちゅ ちぇ ちょ",
    "j": "じゃ じ じゅ じぇ じょ",
    "f": "ふぁ ふぃ ふ ふぇ ふぉ",
    "v": "ゔぁ ゔぃ ゔ ゔぇ ゔぉ",
    "q": "くぁ くぃ く くぇ くぉ",
    "ts": "つぁ つぃ つ つぇ つぉ",
    "wh": "うぁ うぃ う うぇ うぉ",
}
_WITH_Y = "kyき syし tyち cyち nyに hyひ myみ ryり gyぎ zyじ jyじ dyぢ byび pyぴ fyふ vyゔ thて dhで"
_WITH_W = "kwく gwぐ swす twと dwど"
_OTHERS = "xtuっ ltuっ xtsuっ ltsuっ xwaゎ lwaゎ xkaゕ lkaゕ xkeゖ lkeゖ xnん wyiゐ wyeゑ"
_FULL_WIDTH, _KANJI = "０１２３４５６７８９", "〇一二三四五六七八九"


def _romaji() -> Iterator[tuple[str, str]]:
    rows = {consonant: row.split() for group, row in _ROWS.items() for consonant in group.split(" ")}
    for pairs, smalls in ((_WITH_Y, "ゃぃゅぇょ"), (_WITH_W, "ぁぃぅぇぉ")):
        rows |= {pair[:-1]: [pair[-1] + small for small in smalls] for pair in pairs.split()}
    for consonant, row in rows.items():
        yield from ((consonant + vowel, kana) for vowel, kana in zip("aiueo", row, strict=True))
    yield from ((pair[:-1], pair[-1]) for pair in _OTHERS.split())


def _syllables() -> Iterator[vpack.Syllable]:
    yield from (vpack.Syllable(keys, " ".join(kana)) for keys, kana in _romaji())
    yield from (vpack.Syllable(key, "っ", before=key + "c" * (key == "t")) for key in "bcdfghjklmpqrstvwxyz")
    # One n is enough where no vowel follows, so konnichiha and konnnichiha both work.
    yield vpack.Syllable("n", "ん", 0.3, not_before="aiueoy'")
    yield vpack.Syllable("n", "ん", 2, before="y")
    yield from (
        vpack.Syllable("nn", "ん", 0.5),
        vpack.Syllable("n'", "ん"),
        vpack.Syllable("m", "ん", 0.3, before="bmp"),
    )
    for key, mark in zip("-,.", "ー、。", strict=True):  # but not in 3.5
        yield from (vpack.Syllable(key, mark, not_before=digits), vpack.Syllable(key, key, 0.25))
    for kana in HIRAGANA + "ー":
        yield vpack.Syllable(kana, kana)
        if (apart := unicodedata.normalize("NFD", kana)) != kana:
            yield vpack.Syllable(apart, kana, 2)  # so much that か is not taken for an unfinished が


def _same() -> dict[str, str]:
    """Katakana are read as hiragana. Half-width ones have their marks apart."""
    folded = dict(zip(KATAKANA, HIRAGANA, strict=True))
    wide = {chr(code): unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF66, 0xFFA0)}
    return folded | {half: folded.get(full, full) for half, full in wide.items()}


_ONES = ("", "いち", "に", "さん", "よん", "ご", "ろく", "なな", "はち", "きゅう")
_PLACES: tuple[tuple[str, dict[int, str]], ...] = (
    ("せん", {3: "さんぜん", 8: "はっせん"}),
    ("ひゃく", {3: "さんびゃく", 6: "ろっぴゃく", 8: "はっぴゃく"}),
    ("じゅう", {}),
)
_BEFORE_COUNTERS = {"いち": "いっ", "よん": "よ し", "ろく": "ろっ", "なな": "しち", "はち": "はっ", "きゅう": "く"}
_BEFORE_COUNTERS |= {"じゅう": "じゅっ じっ", "ゃく": "ゃっ"}
_COUNTED = """ついたち1日 ふつか2日 みっか3日 よっか4日 いつか5日 むいか6日 なのか7日 ようか8日 ここのか9日
    とおか10日 じゅうよっか14日 はつか20日 にじゅうよっか24日 ひとり1人 ふたり2人 はたち20歳 ひとつ1つ ふたつ2つ
    みっつ3つ よっつ4つ いつつ5つ むっつ6つ ななつ7つ やっつ8つ ここのつ9つ ついたち一日 はつか二十日"""


def numbers() -> Iterator[vpack.Entry]:
    """Give the numbers under 10,000 in digits. A dictionary spells them in kanji, a place at a time."""
    yield from (vpack.Entry("0", reading, 6) for reading in ("ぜろ", "れい"))
    yield from (vpack.Entry(text, reading, 7) for reading, text in re.findall(r"([ぁ-ん]+)(\S+)", _COUNTED))
    for *higher, last in product(range(10), repeat=4):
        places = zip(higher, _PLACES, strict=True)
        reading = "".join(odd.get(n, _ONES[n * (n > 1)] + word) for n, (word, odd) in places if n) + _ONES[last]
        if reading:
            text = "".join(map(str, (*higher, last))).lstrip("0")
            yield vpack.Entry(text, reading, cost := 4 + 1.5 * math.log(int(text)))
            for end, others in _BEFORE_COUNTERS.items():
                if reading.endswith(end):
                    yield from (
                        vpack.Entry(text, reading.removesuffix(end) + other, cost + 2) for other in others.split()
                    )


_MARKS = {mark: mark for mark in "、。"}
RULES = vpack.ReadingRules(
    syllables=tuple(_syllables()),
    same=_same(),
    scripts=(
        vpack.Script({kana: kana for kana in HIRAGANA + "ー"} | _MARKS, 12, 6),
        vpack.Script(dict(zip(HIRAGANA, KATAKANA, strict=True)) | {"ー": "ー"}, 14, 4),
        vpack.Script(_MARKS, 1, 1),
        vpack.Script(dict(zip(digits, digits, strict=True)), 3, 1),
        vpack.Script(dict(zip(digits, _FULL_WIDTH, strict=True)), 10, 2),
        vpack.Script(dict(zip(digits, _KANJI, strict=True)), 10, 3),
    ),
    numbers=numbers,
)
