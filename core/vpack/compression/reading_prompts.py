"""Calibration rows for a model that converts readings: its prompts, each with the model's own answer."""

import random
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from vpack.compression.sampling import sample_answers
from vpack.inference.encoder import TextEncoder
from vpack.inference.reading import Prompter
from vpack.model.tokens import Ids
from vpack.parallel import map_threads
from vpack.types import Array, Bundle

_CONTEXT_TOKENS, _ANSWER_TOKENS = 24, 8
_PROMPTS, _TASKS = 32, 2


def prompt_rows(
    bundle: Bundle, readings: Sequence[str], passages: Sequence[Sequence[int]], rows: int, length: int
) -> tuple[Array, Array]:
    """Return ids and positions [rows, length]. A conversion that would pass a row's end is cut there."""
    ids: list[int] = []
    positions: list[int] = []
    conversions = _conversions(bundle, readings, passages)
    while len(ids) < rows * length:
        kept = next(conversions)[: length - len(ids) % length]
        ids += kept
        positions += range(len(kept))
    return np.reshape(ids, (rows, length)), np.reshape(positions, (rows, length))


def _conversions(bundle: Bundle, readings: Sequence[str], passages: Sequence[Sequence[int]]) -> Iterator[Ids]:
    tokenizer, rng = bundle.tokenizer, random.Random(0)
    encoder = TextEncoder(tokenizer, bundle.rules, bundle.config.context_length)

    def prompter() -> Prompter:
        context = tokenizer.decode(rng.choice(passages)[: rng.randint(0, _CONTEXT_TOKENS)])
        return Prompter(encoder, context, rng.choice(readings))

    def answered(task: tuple[int, list[Prompter]]) -> list[Ids]:
        seed, prompters = task
        prompts = [each.prompt(encoder.context_length - _ANSWER_TOKENS) for each in prompters]
        return sample_answers(bundle, prompts, _ANSWER_TOKENS, prompters[0].rules.end_ids[:1], seed)

    for first in count(0, _TASKS):
        tasks = [(seed, [prompter() for _ in range(_PROMPTS)]) for seed in range(first, first + _TASKS)]
        for sequences in map_threads(answered, tasks):
            yield from sequences
