"""Rows of tokens that are packed with passages which cannot see each other, so that nothing is padding."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vpack.tokenizer.sentence_piece import BOS, EOS

ROW_TOKENS = 64
FULL_CONTEXT_EVERY = 16
"""One step in this many has passages run together to the full context, which trains the late positions."""


class Batch(NamedTuple):
    """All [rows, tokens]. Each passage starts at position 0."""

    ids: Tensor
    targets: Tensor
    positions: Tensor


def pack(passages: Iterable[Sequence[int]], length: int) -> Iterator[list[tuple[int, int, int]]]:
    """Fill rows with each token's id, target and position. A passage that passes a row's end goes on in the next."""
    row: list[tuple[int, int, int]] = []
    for ids in passages:
        position = 0
        for token, target in zip((BOS, *ids), (*ids, EOS), strict=True):
            row.append((token, target, position))
            position += 1
            if len(row) == length:
                yield row
                row, position = [], 0


def as_batch(rows: Iterable[Sequence[tuple[int, int, int]]]) -> Batch:
    return Batch(*torch.from_numpy(np.array(list(rows))).unbind(-1))


def training_batches(
    passages: Sequence[Sequence[int]], tokens: int, context_length: int, random: np.random.Generator
) -> Iterator[Batch]:
    """Yield batches of about `tokens` tokens without end, in a new order for each pass over the text."""

    def shuffled() -> Iterator[Sequence[int]]:
        while True:
            yield from (passages[index] for index in random.permutation(len(passages)))

    def concatenated() -> Iterator[Sequence[int]]:
        stream = itertools.chain.from_iterable(shuffled())
        while True:
            yield list(itertools.islice(stream, context_length - 1))

    short = min(ROW_TOKENS, context_length)
    apart, together = pack(shuffled(), short), pack(concatenated(), context_length)
    for step in itertools.count(1):
        rows, length = (together, context_length) if step % FULL_CONTEXT_EVERY == 0 else (apart, short)
        yield as_batch(itertools.islice(rows, max(2, tokens // length)))
