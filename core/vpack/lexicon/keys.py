"""The keys that type a character, from Unicode's data: its plain letters, and then the marks that may be left out."""

import unicodedata

import regex
from anyascii import anyascii

APOSTROPHES = "'’‘ʼʻ׳"
"""One key types them all. iOS puts in the curly ones, and the rest are letters of Ukrainian, Uzbek and Hebrew."""
STROKE = "\u0338"
"""The mark of a letter that Unicode does not decompose: ø is o with it, and ß is ss with it."""
PRESENTATION_FORMS = (*range(0xFB00, 0xFDF0), *range(0xFE80, 0xFEFD))
"""Ligatures such as ﬁ, and Arabic's shapes. They come from typesetting, and no key types them."""
LONE_HANGUL = range(0x3131, 0x318F)
_SHAPES = {*PRESENTATION_FORMS, *LONE_HANGUL}

# Collation counts the vowel signs and the joined consonants of Indic scripts as letters, and so do their keyboards.
_OPTIONAL_MARK = regex.compile(
    r"(?![\p{InSC=Vowel_Dependent}\p{InSC=Consonant_Subjoined}\p{InSC=Consonant_Medial}\p{InSC=Consonant_Final}])\p{M}"
)
_LATIN_LETTER = regex.compile(r"(?=\p{Latin})[\p{Ll}\p{Lu}]")
_SHAPE = regex.compile(" WITH .*|(?<=LETTER) FINAL")

# A Hangul syllable is matched by its keys: a final consonant may yet become the next syllable's first, and
# a compound letter takes two. Every letter is mapped to initial consonants and plain vowels.
_FINALS = "ㄱ ㄲ ㄱㅅ ㄴ ㄴㅈ ㄴㅎ ㄷ ㄹ ㄹㄱ ㄹㅁ ㄹㅂ ㄹㅅ ㄹㅌ ㄹㅍ ㄹㅎ ㅁ ㅂ ㅂㅅ ㅅ ㅆ ㅇ ㅈ ㅊ ㅋ ㅌ ㅍ ㅎ"
_COMPOUNDS = "ㅗㅏ ㅗㅐ ㅗㅣ ㅜㅓ ㅜㅔ ㅜㅣ ㅡㅣ ㄹㅎ ㅂㅅ"
_HANGUL_KEYS = {
    unicodedata.normalize("NFKD", letter): unicodedata.normalize("NFKD", keys)
    for letter, keys in (
        *zip(map(chr, range(0x11A8, 0x11C3)), _FINALS.split(), strict=True),
        *zip("ㅘㅙㅚㅝㅞㅟㅢㅀㅄ", _COMPOUNDS.split(), strict=True),
    )
}
# People type these for one another, though Unicode's data does not relate them.
_VARIANT_KEYS = {
    "\N{COMBINING COMMA BELOW}": "\N{COMBINING CEDILLA}",
    "\N{DEVANAGARI SIGN CANDRABINDU}": "\N{DEVANAGARI SIGN ANUSVARA}",
    "\N{ARABIC LETTER KEHEH}": "\N{ARABIC LETTER KAF}",
    "\N{ARABIC LETTER FARSI YEH}": "\N{ARABIC LETTER YEH}",
    "\N{ARABIC LETTER ALEF MAKSURA}": "\N{ARABIC LETTER YEH}" + STROKE,
    "\N{ARABIC LETTER TEH MARBUTA}": "\N{ARABIC LETTER HEH}" + STROKE,
    "և": "եւ",
}


def keys_of(character: str) -> str:
    # Other compatibility characters stay apart: a bold mathematical x is not an x.
    return "".join(map(_plain, unicodedata.normalize("NFKD" if ord(character) in _SHAPES else "NFD", character)))


def is_optional_mark(key: str) -> bool:
    return unicodedata.category(key)[0] == "M" and bool(_OPTIONAL_MARK.match(key))


def _plain(letter: str) -> str:
    if keys := _HANGUL_KEYS.get(letter) or _VARIANT_KEYS.get(letter):
        return keys
    if letter.isascii() or not letter.isalpha() or not unicodedata.is_normalized("NFKC", letter):
        return letter
    if _LATIN_LETTER.match(letter) and (plain := anyascii(letter)).isalpha():
        return (plain.upper() if letter.isupper() else plain.lower()) + STROKE
    # In other scripts the name tells: ґ is GHE WITH UPTURN, and ς, which shares its key with σ, is FINAL SIGMA.
    if (base := _SHAPE.sub("", name := unicodedata.name(letter, ""))) == name:
        return letter
    try:
        return unicodedata.lookup(base) + STROKE * (" WITH " in name)
    except KeyError:
        return letter
