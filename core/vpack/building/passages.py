"""Choose the passages on which quality is measured: those of --texts, else the plugin's, else the bundle's."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from vpack.building.job import BuildJob
from vpack.errors import InputError
from vpack.sources.held_out import enough_passages, read_held_out
from vpack.tokenizer.loss import lost_characters, named
from vpack.types import Bundle, Tokenizer

_MIN_BYTES, _FEW_TOKENS = 400, 1000
_LEAST_SHARE = 0.1
"""Of a text's letters. A script with fewer is only quoted in it."""
_CHARACTER_VOCABULARY = 512
"""A tokenizer of up to this size may spell its own language byte by byte."""


def read_sample(job: BuildJob) -> tuple[str, ...]:
    """Read --texts. Without it, refuse a model that would be downloaded in vain."""
    if (path := job.settings.texts) is None:
        if job.settings.parsed_source.hub and not (job.language.hooks or job.texts):
            raise _no_text(job)
        return ()
    passages = read_held_out(path)
    if (size := len("".join(passages).encode())) < _MIN_BYTES:
        raise InputError(
            f"{path}: too little text: {size:,} bytes in different lines; the gates need at least {_MIN_BYTES} bytes, "
            "and about 10,000 for a steady figure"
        )
    return passages


def replacement_passages(
    job: BuildJob, bundle: Bundle, sample: Sequence[str], of_plugin: Sequence[str]
) -> tuple[tuple[str, ...], list[str]]:
    """Give the passages that replace the plugin's, with notes on them. Give none if the plugin's are to be used."""
    source, tokenizer = job.settings.parsed_source, bundle.tokenizer
    if sample and _is_other_script(sample, bundle.texts):
        raise InputError(
            f"{job.settings.texts}: is in another script than the text that {source} holds; "
            "give text in the model's language, or leave out --texts"
        )
    if not sample and any(of_plugin) and not _is_other_script(of_plugin, bundle.texts):
        return (), _spelling_warning(of_plugin, tokenizer)
    passages = enough_passages(sample or bundle.texts, tokenizer)
    letters = Counter(filter(str.isalpha, "".join(passages)))
    lost = [letter for letter in letters if lost_characters(tokenizer, letter)]
    if 2 * (count := sum(letters[letter] for letter in lost)) > letters.total():
        raise InputError(
            f"{source}: its tokenizer cannot encode {job.settings.texts or 'its held-out text'}: it loses "
            f"{count / letters.total():.0%} of the letters, such as {named(lost, 4)}; "
            "give --texts a file in the model's language"
        )
    lengths = [len(tokenizer.encode(passage)) for passage in passages]
    if max(lengths, default=0) < 2:
        raise _no_text(job)
    origin = "--texts" if sample else "the bundle's held-out text"
    origin += ", as the plugin's is in another script" if any(of_plugin) and not sample else ""
    note = f"The gates use {sum(lengths):,} tokens of {origin}. The reports quote it, but an app does not ship it."
    note += " Give --texts about 2,000 tokens for a steadier figure of quality." * (sum(lengths) < _FEW_TOKENS)
    return passages, [note, *_spelling_warning(passages, tokenizer)]


def _no_text(job: BuildJob) -> InputError:
    language = job.language
    message = (
        f"{job.settings.parsed_source}: there are no sentences in {language.code!r} to measure it on; "
        "give --texts FILE, with about 2,000 tokens that the model was not trained on"
    )
    if language.has_plugin:
        message += ", or add them to the plugin, in place of any English samples of its template"
    return InputError(". ".join((message, *language.notes)).removesuffix("."))


def _is_other_script(passages: Sequence[str], own: Sequence[str]) -> bool:
    """Tell whether the main script of either text is only quoted in the other."""

    def scripts(texts: Sequence[str]) -> list[str]:
        letters = filter(str.isalpha, unicodedata.normalize("NFKC", "".join(texts)))
        counts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
        return [script for script, count in counts.most_common() if count >= _LEAST_SHARE * counts.total()]

    given, known = scripts(passages), scripts(own)
    return bool(known) and not (known[0] in given and given[0] in known)


def _spelling_warning(passages: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    """Byte fallback holds any script, so only the number of tokens tells that a text is foreign to the model."""
    text = " ".join(passages)
    spelled = len(tokenizer.encode(text)) > 0.9 * len(text.encode(errors="replace"))
    warning = (
        "Warning: the tokenizer spells the quality gate's text byte by byte, so it seems to be in another script "
        "than the model's. Check --lang, or give --texts in the model's language."
    )
    return [warning] if spelled and tokenizer.vocab_size > _CHARACTER_VOCABULARY else []
