"""Make the pools, prompts and tokenization texts that a language lacks, by cutting up its passages."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import regex

from vpack.building.usable_texts import scorable_pools
from vpack.errors import InputError, UnscorableError
from vpack.inference.encoder import TextEncoder
from vpack.messages import counted
from vpack.tokenizer.loss import lost_characters
from vpack.types import FixtureTexts, Pool

_POOLS, _CANDIDATES, _PROMPTS, _TOKENIZED, _CONTEXT_PARTS = 8, 4, 4, 8, 4
# Words, or pairs of characters in a script without spaces. For a short context, characters; then code points.
_PARTS = (r"\s*(?:\S{1,16}(?!\S)|\X{1,2})", r"\s*\X", r"\s*\S")


def completed_texts(texts: FixtureTexts, encoder: TextEncoder) -> tuple[FixtureTexts, list[str]]:
    """Keep the pools and prompts that the model can take, with a note on the rest, and fill each empty part."""
    pools = tuple(
        pool
        for pool in scorable_pools(texts.scoring, encoder.tokenizer)
        if _fits(encoder, pool.context, pool.candidates)
    )
    prompts = tuple(prompt for prompt in texts.prompts if prompt and _fits(encoder, prompt))
    left_out = (len(texts.scoring) - len(pools), len(texts.prompts) - len(prompts))
    note = (
        f"{counted(left_out[0], 'pool')} and {counted(left_out[1], 'prompt')} of the language's fixtures are left "
        "out, as they do not fit the model."
    )
    made = () if pools and prompts else _pools(texts.quality, encoder)
    completed = replace(
        texts,
        tokenization=texts.tokenization or texts.quality[:_TOKENIZED],
        scoring=pools or made,
        prompts=prompts or tuple(dict.fromkeys(pool.context or pool.candidates[0] for pool in made))[:_PROMPTS],
    )
    return completed, [note] if any(left_out) else []


def _pools(passages: Sequence[str], encoder: TextEncoder) -> tuple[Pool, ...]:
    """Let what follows the start of a passage compete with what follows in the others."""
    length = encoder.context_length
    half = replace(encoder, context_length=min(length, len(encoder.start) + length // 2))  # leaves room to generate
    lost = {ord(each): None for each in set("".join(passages)) if lost_characters(encoder.tokenizer, each)}
    held = [passage.translate(lost) for passage in passages]
    firsts = (next(_cuts(passage, half), None) for passage in held)
    cuts = dict(islice(filter(None, firsts), 8 * _POOLS))
    if not cuts:
        raise InputError("the model can score no part of the quality gate's text; give --texts ordinary sentences")
    # Passages may all start alike, so one's other parts make up the number.
    others = [*cuts.values(), *(part for pattern in _PARTS for part in regex.findall(pattern, max(held, key=len)))]
    pools = []
    for context, answer in islice(cuts.items(), _POOLS):
        rivals = (text for text in dict.fromkeys((answer, *others)) if _fits(half, context, [text]))
        pools.append(Pool(context, tuple(islice(rivals, _CANDIDATES))))
    return tuple(pools)


def _cuts(passage: str, encoder: TextEncoder) -> Iterator[tuple[str, str]]:
    """Yield the contexts that fit, each with the part that follows it. An empty one is the last resort."""
    splits = [regex.findall(pattern, passage) for pattern in _PARTS]
    places = [(parts, at) for parts in splits for at in range(min(_CONTEXT_PARTS, len(parts) - 1), 0, -1)]
    for parts, at in (*places, *((parts, 0) for parts in splits if parts)):
        if _fits(encoder, context := "".join(parts[:at]), [parts[at]]):
            yield context, parts[at]


def _fits(encoder: TextEncoder, context: str, candidates: Sequence[str] = ()) -> bool:
    """Tell whether the model takes the context as a prompt, and with any candidates as a pool."""
    with suppress(UnscorableError):
        encoder.prompt(context)
        return not candidates or bool(encoder.pool(context, candidates))
    return False
