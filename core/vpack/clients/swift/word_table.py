"""What completion needs of a vocabulary and a language's word rules, as the table that Vocabulary.swift reads."""

import unicodedata
from collections import defaultdict
from functools import cache

import numpy as np

from vpack.clients.swift.characters import all_characters, changes, normal_form, scalar_map, scalar_set, white_space
from vpack.inference import typed
from vpack.inference.cursor import UNFINISHED
from vpack.inference.vocabulary import Vocabulary
from vpack.io.table import Content, int32s, strings, table_bytes
from vpack.lexicon.casing import Casing
from vpack.lexicon.keys import APOSTROPHES
from vpack.lexicon.words import AS_TYPED, HALVES, JOINERS, Kind, Words
from vpack.types import WordRules

_KINDS = {"letters": Kind.LETTER, "inner": Kind.INNER, "marks": Kind.MARK, "unspaced": Kind.UNSPACED}


def word_table(vocabulary: Vocabulary) -> bytes:
    openings, opening_of = vocabulary.openings
    opening_of = opening_of.astype(np.int32)
    opening_of[vocabulary.controls] = -1
    return table_bytes(
        {
            "words": _words(vocabulary.words.rules, vocabulary.words.casing.language),
            "spellings": strings(vocabulary.spellings),
            "splits_words": vocabulary.splits_words,
            "sorted": int32s(vocabulary.index[1]),
            "marked": int32s(vocabulary.marked[1]),
            "continuing": int32s(vocabulary.continuing),
            "openings": strings(openings),
            "opening_of": opening_of,
        }
    )


@cache
def _words(rules: WordRules, language: str) -> Content:
    words, folding_to = Words(rules, language), defaultdict[str, str](str)
    # Any other character is unassigned or a control: no part of a word, and its own key.
    characters = sorted({*filter(str.isprintable, all_characters()), *white_space(), *rules.characters, *rules.inner})
    for character in characters:
        if (first := words.folded(character)[0]) != character:
            folding_to[first] += character
    keys = {each: found for each in characters if (found := words.keys(each)) != each}
    return {
        **{name: scalar_set(each for each in characters if words.kind(each) is kind) for name, kind in _KINDS.items()},
        "spaces": scalar_set(white_space()),
        "keys": scalar_map(keys),
        "lower_case": scalar_map(changes(str.lower) if rules.ignore_case else {}),
        "folding_to": scalar_map(folding_to),
        "composed": normal_form("NFC", unicodedata.normalize, HALVES),  # type: ignore[arg-type]
        "phrase_length": rules.phrase_length,
        "optional": scalar_set(filter(words.is_optional, characters)),
        "implied": scalar_map({chr(old): new for old, new in words.implied.items()}),
        "as_typed": scalar_map({chr(old): new for old, new in AS_TYPED.items() if chr(old) != new}),
        "not_symbols": scalar_set(each for each in characters if not words.is_symbol(each)),
        "apostrophes": scalar_set(APOSTROPHES),
        "quote_length": typed.QUOTE_LENGTH,
        "joiners": scalar_set(JOINERS),
        "joining": scalar_set(filter(words.takes_joiners, characters)),
        "unfinished": scalar_set(UNFINISHED),
        "digits": scalar_set(filter(str.isdecimal, characters)),
        "casing": _casing(words.casing) if rules.ignore_case else None,
    }


def _casing(casing: Casing) -> Content:
    maps = {"lower": changes(casing.lower), "title": changes(casing.title), "upper": changes(casing.upper)}
    costs = {"recased": typed.RECASED, "sure": typed.SURE, "invented": typed.INVENTED, "shout": typed.SHOUT}
    return {
        **{name: scalar_map(each) for name, each in maps.items()},
        **costs,
        "small": scalar_set(filter(casing.is_small, all_characters())),
        "sentence_ends": scalar_set(typed.SENTENCE_ENDS),
        "digraph": casing.digraph,
    }
