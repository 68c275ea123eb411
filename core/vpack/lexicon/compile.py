"""Merge dictionaries into one table. docs/formats.md describes it."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from operator import itemgetter

import numpy as np

from vpack.errors import InputError
from vpack.io.table import Array, Content, starts_of, strings, table_bytes
from vpack.lexicon.blocking import BLOCKS, SPARES, patterns
from vpack.lexicon.dictionary import MAX_ENTRIES, Dictionary, too_many
from vpack.lexicon.table import FORMAT, VERSION, has_stem
from vpack.lexicon.trie import NO_WORD, UNIT, Form, MappedTrie, WordTrie, trie_content
from vpack.lexicon.typos import Slips
from vpack.lexicon.words import Words

RICH, POOR = 0.2, 0.02
"""Shares of a text's words that are unlisted forms of listed stems. They cost nothing at the first, and are not
suggested under the second."""


@dataclass(frozen=True)
class LexiconRecord:
    """What a release's manifest says of its lexicon."""

    sources: tuple[str, ...]
    words: int
    readings: int
    """Entries for a script without spaces, and others that have a reading."""
    blocked: int
    unlisted_cost: float | None
    searched_bytes: int
    """The size of the parts that completing reads."""


@dataclass(frozen=True)
class CompiledLexicon:
    table: bytes
    licence: str
    record: LexiconRecord


def compile_lexicon(
    sources: Sequence[Dictionary], blocked: Iterable[str], slips: Slips, words: Words, passages: Sequence[str]
) -> CompiledLexicon:
    """`passages` show how often the language has a form that the sources lack. With none, no such form is suggested."""
    if sum(len(source.texts) for source in sources) > MAX_ENTRIES:
        raise too_many("the lexicons together")
    largest = max((len(source.texts) for source in sources), default=1)
    costs = [_costs(source, largest) for source in sources]
    spaced = [_is_spaced(source, words) for source in sources]
    count, word_trie = _word_trie(compress(zip(sources, costs, strict=True), spaced), words)
    blocked = {*blocked, *(word for source in sources for word in source.blocked)}
    kinds = {pattern: SPARES for word in blocked if word.startswith("-") for pattern in patterns(word[1:], words)}
    blocked = {word for word in blocked if not word.startswith("-")}
    kinds |= {pattern: BLOCKS for word in blocked for pattern in patterns(word, words)}
    searched = {
        "words": word_trie,
        "blocked": trie_content(kinds, {}),
    }
    unlisted = _unlisted_cost(MappedTrie(word_trie, lambda array, _: memoryview(array)), words, passages)
    readings = _readings(sources, costs, spaced)
    licence = "\n\n\n".join(f"{each.name}\n\n{each.licence or 'It states no licence.'}" for each in sources)
    header = {"format": FORMAT, "format_version": VERSION, "licence": licence, "unlisted_cost": unlisted}
    names = tuple(source.name for source in sources)
    record = LexiconRecord(names, count, len(readings["costs"]), len(blocked), unlisted, _size(searched))
    return CompiledLexicon(table_bytes(header | vars(slips) | searched | {"readings": readings}), licence, record)


def _size(content: Content) -> int:
    return sum(_size(part) if isinstance(part, dict) else part.nbytes for part in content.values())


def _costs(source: Dictionary, largest: int) -> Array:
    """Give each entry's share of its source, in nats. A short list counts for less, or ten names would outweigh all."""
    weights = np.array(source.weights)
    if source.connections is None:
        weights = np.maximum(weights / (weights.max() or 1), 0)
        weights[weights == 0] = weights[weights > 0].min(initial=1)
        weights *= len(weights) / largest / weights.sum()
    return _in_units(-np.log(weights))


def _in_units(nats: Array) -> Array:
    units: Array = np.clip(np.rint(nats * UNIT), 0, NO_WORD - 1).astype(np.uint8)
    return units


def _is_spaced(source: Dictionary, words: Words) -> bool:
    """The few Latin words of a Chinese dictionary must not become the only ones that are suggested."""
    entries = zip(source.texts, source.readings, strict=True)
    return 2 * sum(words.is_phrase(text) or words.is_phrase(reading) for text, reading in entries) < len(source.texts)


def _word_trie(sources: Iterable[tuple[Dictionary, Array]], words: Words) -> tuple[int, Content]:
    cheapest: dict[str, int] = {}
    for source, costs in sources:
        for text, cost in zip(source.texts, costs.tolist(), strict=True):
            text = unicodedata.normalize("NFC", text).replace("’", "'")
            cheapest[text] = min(cost, cheapest.get(text, cost))
    by_keys, forms = dict[str, int](), defaultdict[str, list[Form]](list)
    for text, cost in cheapest.items():
        if (keys := words.bare(text)) and words.leading(text[0]):  # a smiley or a suffix starts no word
            by_keys[keys] = min(cost, by_keys.get(keys, cost))
            if keys != text:
                forms[keys].append(Form(text, cost))
    for keys, spelled in forms.items():
        spelled += [Form(keys, cheapest[keys])] if keys in cheapest else []
    del cheapest
    return len(by_keys) + sum(len(spelled) - 1 for spelled in forms.values()), trie_content(by_keys, forms)


def _unlisted_cost(trie: WordTrie, words: Words, passages: Sequence[str]) -> float | None:
    found = (words.trailing(text[span.start : span.stop]) for text in passages for span in words.spans(text))
    keys = [words.bare(word) for word in found if word and not words.casing.is_capital(word[0])]  # names are no forms
    unlisted = [each for each in keys if not trie.lookup(each)]
    forms = sum(has_stem(trie, each) for each in unlisted)
    # A list that also lacks most stems is a choice of words, and says nothing of the language.
    if not forms or forms < POOR * len(keys) or 3 * forms < len(unlisted):
        return None
    return round(max(0, 2 * math.log(RICH * len(keys) / forms)), 2)


def _readings(sources: Sequence[Dictionary], costs: Sequence[Array], spaced: Sequence[bool]) -> Content:
    joined = [source for source in sources if source.connections is not None]
    if joined[1:]:
        raise InputError(f"{joined[0].name} and {joined[1].name} each have their own connection costs; give only one")
    classes = np.array(joined[0].classes if joined else [0, 0], np.uint32).reshape(-1, 2) @ np.array(
        [1 << 16, 1], np.uint32
    )
    # A word from elsewhere joins others as most words do, which is as a noun.
    kinds, counts = np.unique(classes, return_counts=True)
    usual = int(kinds[counts.argmax()])

    def entries() -> Iterator[tuple[str, str, int, int]]:
        for source, own, is_spaced in zip(sources, costs, spaced, strict=True):
            ids = classes.tolist() if source.classes else [usual] * len(own)
            for reading, text, kind, cost in zip(source.readings, source.texts, ids, own.tolist(), strict=True):
                if reading or not is_spaced:
                    yield unicodedata.normalize("NFC", reading), text, kind, cost

    rows = [next(same) for _, same in groupby(sorted(entries()), itemgetter(0, 1, 2))]
    groups = {reading: len(list(same)) for reading, same in groupby(rows, itemgetter(0))}
    connections = joined[0].connections if joined else None
    return {
        "keys": strings([reading.encode() for reading in groups]),
        "first_entries": starts_of(map(range, groups.values())),
        "texts": strings([row[1].encode() for row in rows]),
        "costs": np.array([row[3] for row in rows], np.uint8),
        "classes": np.array([row[2] for row in rows if joined], np.uint32),
        "connections": None if connections is None else _in_units(connections).ravel(),
    }
