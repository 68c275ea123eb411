"""Merge dictionaries into one table. docs/reference/formats.md describes it."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from vpack.io.table import Array, Content, table_bytes
from vpack.lexicon.blocking import BLOCKS, SPARES, patterns
from vpack.lexicon.dictionary import MAX_ENTRIES, Dictionary, too_many
from vpack.lexicon.entries import Entries, Source
from vpack.lexicon.layouts import slips_of
from vpack.lexicon.table import FORMAT, VERSION, has_stem
from vpack.lexicon.trie import Form, MappedTrie, WordTrie, in_units, trie_content
from vpack.lexicon.words import Words
from vpack.types import Case, Lexicon

RICH, POOR = 0.2, 0.02
"""Shares of a text's words that are unlisted forms of listed stems. They cost nothing at the first, and are not
suggested under the second."""


@dataclass(frozen=True)
class LexiconRecord:
    """What a release's manifest says of its lexicon."""

    sources: tuple[str, ...]
    words: int
    readings: int
    """The entries that can be converted."""
    blocked: int
    unlisted_cost: float | None
    searched_bytes: int
    """The size of the parts that completing reads."""


@dataclass(frozen=True)
class CompiledLexicon:
    table: bytes
    licence: str
    record: LexiconRecord
    unread: Sequence[str]
    """The words that cannot be converted, for lack of a reading."""
    cases: Sequence[Case] = ()
    """The passages' clauses, with their readings."""


def compile_lexicon(
    sources: Sequence[Dictionary], blocked: Iterable[str], lexicon: Lexicon, words: Words, passages: Sequence[str]
) -> CompiledLexicon:
    """`lexicon` gives the language's rules. `passages` are held-out text in it."""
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
    mapped = MappedTrie(word_trie, lambda array, _: memoryview(array))
    unlisted = _unlisted_cost(mapped, words, passages) if lexicon.allows_unlisted else None
    entries = Entries(list(map(Source, sources, (each.tolist() for each in costs), spaced)), lexicon.readings)
    licence = "\n\n\n".join(f"{each.name}\n\n{each.licence or 'It states no licence.'}" for each in sources)
    header = {"format": FORMAT, "format_version": VERSION, "licence": licence, "unlisted_cost": unlisted}
    names = tuple(source.name for source in sources)
    record = LexiconRecord(names, count, len(entries.listed), len(blocked), unlisted, _size(searched))
    content = header | vars(slips_of(lexicon, words)) | searched
    if not entries.listed:
        return CompiledLexicon(table_bytes(content), licence, record, entries.unread)
    table = table_bytes(content | {"conversion": entries.content()})
    return CompiledLexicon(table, licence, record, entries.unread, tuple(entries.cases(passages)))


def _size(content: Content) -> int:
    return sum(_size(part) if isinstance(part, dict) else part.nbytes for part in content.values())


def _costs(source: Dictionary, largest: int) -> Array:
    """Give each entry's share of its source, in nats. A short list counts for less, or ten names would outweigh all."""
    weights = np.array(source.weights)
    if source.texts and source.connections is None:
        weights = np.maximum(weights / (weights.max() or 1), 0)
        weights[weights == 0] = weights[weights > 0].min(initial=1)
        weights *= len(weights) / largest / weights.sum()
    return in_units(-np.log(weights))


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
