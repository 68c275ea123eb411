"""Narrow a language's fixture texts to those that a model's tokenizer can encode, and its prompt can use."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from vpack.errors import InputError, UnscorableError
from vpack.inference.encoder import TextEncoder
from vpack.inference.reading import Prompter
from vpack.messages import counted
from vpack.tokenizer.loss import SPACE_MARK, lost_characters, named
from vpack.types import Bundle, FixtureTexts, Pool, Tokenizer

_LEAST_SHARE = 0.05
"""A tokenizer that encodes a smaller share of the passages' characters is taken to be another language's."""


def encodable_texts(
    texts: FixtureTexts, tokenizer: Tokenizer, origin: str, code: str
) -> tuple[FixtureTexts, list[str]]:
    """Leave out the candidates and prompts that would lose characters, and give a note on them."""
    encodes = cache(partial(_encodes, tokenizer))

    def stripped(text: str) -> str:
        return "".join(filter(encodes, text))

    def distinct(many: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(stripped, many))))

    pools, prompts = scorable_pools(texts.scoring, tokenizer), tuple(filter(encodes, texts.prompts))
    if (pools, prompts) == (tuple(map(_with_tuple_candidates, texts.scoring)), tuple(texts.prompts)):
        return texts, []
    passages = "".join(texts.quality)
    candidates = sum(len(pool.candidates) for pool in texts.scoring) - sum(len(pool.candidates) for pool in pools)
    note = (
        f"{counted(candidates, 'candidate')} and {counted(len(texts.prompts) - len(prompts), 'prompt')} of the "
        "language's fixtures are left out, as the tokenizer cannot hold them."
    )
    if not pools or not prompts:
        note += " That would leave no pool or no prompt, so those are kept, without the characters that it lacks."
        bare = (Pool(stripped(pool.context), distinct(pool.candidates)) for pool in texts.scoring)
        pools = pools or scorable_pools(bare, tokenizer)
        prompts = prompts or tuple(filter(encodes, distinct(texts.prompts)))
    if (share := len(stripped(passages)) / len(passages)) < _LEAST_SHARE or not pools or not prompts:
        lost = named(lost_characters(tokenizer, passages), 4)
        raise InputError(
            f"{origin}: its tokenizer cannot encode the texts of {code!r}: it has tokens for {share:.0%} of their "
            f"characters, and none for {lost or 'those of the pools'}; check --lang and --source, or give --texts"
        )
    return replace(texts, scoring=pools, prompts=prompts), [note]


def with_usable_readings(texts: FixtureTexts, bundle: Bundle) -> tuple[FixtureTexts, list[str]]:
    """Keep the readings after which the model can score a whole pool, with a note on those that it cannot."""
    encoder = TextEncoder(bundle.tokenizer, bundle.rules, bundle.config.context_length)
    has_prompt = bundle.rules.reading_prompt is not None

    def is_usable(context: str, reading: str, candidates: Sequence[str]) -> bool:
        with suppress(UnscorableError):
            return has_prompt and not Prompter(encoder, context, reading).tokens(candidates)[1]
        return False

    pools = tuple(
        pool if pool.reading and is_usable(pool.context, pool.reading, pool.candidates) else replace(pool, reading=None)
        for pool in texts.scoring
    )
    given, kept = (sum(bool(pool.reading) for pool in each) for each in (texts.scoring, pools))
    notes = []
    if has_prompt and kept < given:
        notes.append(
            f"The gates leave out {given - kept} of the language's {given} readings, which do not fit the model."
        )
    readings = tuple(reading for reading in texts.calibration_readings if is_usable("", reading, ()))
    return replace(texts, scoring=pools, calibration_readings=readings), notes


def _with_tuple_candidates(pool: Pool) -> Pool:
    return replace(pool, candidates=tuple(pool.candidates))


def _encodes(tokenizer: Tokenizer, text: str) -> bool:
    return not lost_characters(tokenizer, text).strip(SPACE_MARK)  # that mark stays, and is blamed on the plugin later


def scorable_pools(pools: Iterable[Pool], tokenizer: Tokenizer) -> tuple[Pool, ...]:
    def is_scored(context: str, text: str) -> bool:
        # A normalizer may remove a whole candidate. One that is empty as given is the plugin's mistake.
        whole = context + text
        return _encodes(tokenizer, whole) and (not text or tokenizer.encode(whole) != tokenizer.encode(context))

    narrowed = (
        replace(pool, candidates=tuple(filter(partial(is_scored, pool.context), pool.candidates))) for pool in pools
    )
    return tuple(pool for pool in narrowed if pool.candidates)
