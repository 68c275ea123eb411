"""A build's lexicon: the lists that were given, or else the language's and the model's own, and the blocked words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vpack.config.settings import DEFAULT_LEXICON, Settings
from vpack.io.stamps import require_unchanged, stamps_of
from vpack.lexicon.compile import CompiledLexicon, compile_lexicon
from vpack.lexicon.dictionary import Dictionary
from vpack.lexicon.formats import read_dictionary
from vpack.lexicon.formats.plain import read_blocked
from vpack.lexicon.words import Words
from vpack.messages import counted, listed
from vpack.plugins.language import Language
from vpack.types import Bundle, ReadingList, WordList

_OWN_LIST_NAME, _MIN_COVERAGE, _FEW_WORDS = "the model's own text", 0.9, 1000
_LEFT_OUT = (
    "The words of the text that this model was adapted on are too few to stand for its language, so it has no word "
    "list and corrects nothing; give one with --lexicon."
)


@dataclass(frozen=True)
class GivenLists:
    """What the settings name. It is read before the model, so that a bad line costs no time."""

    dictionaries: list[Dictionary]
    blocked: list[str]
    keeps_default: bool


def read_given_lists(settings: Settings) -> GivenLists:
    before = stamps_of(path for path in (*settings.lexicon_paths, *settings.block) if path.is_file())
    blocked = [word for path in settings.block for word in read_blocked(path)]
    keeps_default = DEFAULT_LEXICON in settings.lexicon or not settings.lexicon
    given = GivenLists(list(map(read_dictionary, settings.lexicon_paths)), blocked, keeps_default)
    require_unchanged(before)
    return given


def build_lexicon(
    given: GivenLists, language: Language, bundle: Bundle, passages: Sequence[str]
) -> tuple[CompiledLexicon | None, list[str]]:
    """Give the lexicon, unless there is nothing to put in it, and notes on it."""
    lexicon, words = language.lexicon(), Words(bundle.rules.words, language.code)
    lists, notes = list[Path | WordList | ReadingList](lexicon.lists if given.keeps_default else ()), list[str]()
    if given.keeps_default and bundle.words:
        # A model that was trained elsewhere first knows far more words than a short text has.
        is_adapted = "trained_from" in bundle.provenance.details
        if is_adapted and not (lists or given.dictionaries) and _coverage(bundle, words) < _MIN_COVERAGE:
            notes.append(_LEFT_OUT)
        else:
            licence = bundle.provenance.licence or "They come under the model's terms."
            lists.append(WordList(name=_OWN_LIST_NAME, licence=licence, counts=lambda: bundle.words))
    sources = [*map(read_dictionary, lists), *given.dictionaries]
    own = (read_blocked(each) if isinstance(each, Path) else [each] for each in lexicon.blocked)
    blocked = set(given.blocked).union(*own)
    if not (sources or blocked):
        return None, notes
    if inflect := lexicon.inflect:
        blocked |= {form for word in blocked if not word.endswith("*") for form in inflect(word)}
    compiled = compile_lexicon(sources, blocked, lexicon, words, passages)
    return compiled, [*notes, *_notes(sources, compiled)]


def _coverage(bundle: Bundle, words: Words) -> float:
    known = set(map(words.bare, bundle.words))
    held_out = [words.bare(text[span.start : span.stop]) for text in bundle.texts for span in words.spans(text)]
    return sum(keys in known or keys.isdecimal() for keys in held_out) / max(len(held_out), 1)


def _notes(sources: Sequence[Dictionary], compiled: CompiledLexicon) -> Iterator[str]:
    for source in sources:
        yield from source.notes
        if not source.licence:
            yield f"{source.name} states no licence. If it has one, put it in a file LICENSE beside it, to ship it."
    if 0 < (count := compiled.record.words) < _FEW_WORDS:
        yield (
            f"Warning: the lexicon has only {counted(count, 'word')}, and others will be taken for typos; "
            "give a fuller list, or keep a language's own with --lexicon default."
        )
    if unread := compiled.unread:
        yield (
            f"{counted(len(unread), 'word')} cannot be converted, as no reading is given or follows from other words: "
            f"{listed(unread, 3)}. Add their readings, or keep a language's own words with --lexicon default."
        )
    if not compiled.record.blocked:
        yield "No word is blocked, so offensive ones may be suggested; list them with --block."
