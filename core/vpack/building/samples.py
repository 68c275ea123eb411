"""What the saved package suggests for a few of the gates' texts. The report shows it, whether it is right or wrong."""

from collections.abc import Iterator, Sequence
from itertools import islice

from vpack.building.fitting import spread
from vpack.lexicon.words import Words
from vpack.release.folder import Release
from vpack.release.plan import BuildPlan
from vpack.release.report import CompletionSample, ConversionSample, CorrectionSample, Samples

_EACH, _START = 4, 40
"""So many samples of each kind are taken, from so many characters at the start of a passage."""


def take_samples(release: Release, plan: BuildPlan) -> Samples:
    words = release.encoder.words
    long_words = list(_long_words(plan.texts.quality, words))
    long_words = list(spread(long_words, len(long_words), _EACH))
    completions, corrections = list[CompletionSample](), list[CorrectionSample]()
    if release.can_generate:
        completer = release.completer()
        half_typed = [context + word[:2] for context, word in long_words[: _EACH // 2]]
        prompts = (prompt + " " * bool(words.trailing(prompt)) for prompt in plan.texts.prompts)
        for text in (*islice(prompts, _EACH - len(half_typed)), *half_typed):
            completions.append(CompletionSample(text, tuple(each.text for each in completer.complete(text))))
        for kind, (context, word) in enumerate(long_words if release.lexicon.has_words else ()):
            typed = _typos(word)[kind % 3]
            corrections.append(CorrectionSample(context, typed, word, completer.complete(context + typed).correction))
    return Samples(tuple(completions), tuple(corrections), tuple(_conversions(release, plan)))


def _long_words(passages: Sequence[str], words: Words) -> Iterator[tuple[str, str]]:
    """Find a word near the start of each passage that is long enough for a typo, with the text before it."""
    for passage in passages:
        for span in words.spans(passage[:_START]):
            word = passage[span.start : span.stop]
            is_plain = word == word.lower() and not any(map(str.isdecimal, word)) and not words.is_phrase(word)
            if 0 < span.start < span.stop < _START and len(word) > 5 and is_plain and word[2] != word[3]:
                yield passage[: span.start], word
                break


def _typos(word: str) -> tuple[str, str, str]:
    """Swap two letters, leave one out, and double one."""
    start, first, second, rest = word[:2], word[2], word[3], word[4:]
    return start + second + first + rest, start + second + rest, start + first + first + second + rest


def _conversions(release: Release, plan: BuildPlan) -> Iterator[ConversionSample]:
    clauses = plan.lexicon.cases if plan.lexicon else ()
    early = [case for case in clauses if len(case.context) + len(case.answers[0]) <= _START]
    for case in spread(early, len(early), _EACH):
        reading = case.reading or ""
        found = (each.text for each in release.converter().convert(reading, case.context) if not each.rest)
        yield ConversionSample(case.context, reading, case.answers[0], tuple(islice(found, 3)))
