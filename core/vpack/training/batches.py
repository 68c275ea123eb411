"""Rows of tokens that are packed with passages which cannot see each other, so that nothing is padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vpack.training.corpus import Corpus
from vpack.types import Tokenizer

FULL_CONTEXT_EVERY = 16
"""One step in this many has passages run together to the full context, which trains the late positions."""


class Batch(NamedTuple):
    """All [rows, tokens]. Each passage starts at position 0."""

    ids: Tensor
    targets: Tensor
    positions: Tensor

    def parts(self, tokens: int) -> list["Batch"]:
        rows = max(1, tokens // self.ids.shape[1])
        return [Batch(*part) for part in zip(*(tensor.split(rows) for tensor in self), strict=True)]


@dataclass(frozen=True)
class Batches:
    corpus: Corpus
    tokenizer: Tokenizer
    start: Sequence[int]
    end: Sequence[int]
    """The tokens before a passage, and after it."""
    tokens: int
    """In a batch."""
    row_tokens: int
    context_length: int

    def sequence(self, passage: str) -> list[int]:
        return [*self.start, *self.tokenizer.encode(passage), *self.end]

    def batch(self, step: int, place: int) -> tuple[Batch, int]:
        """Fill a step's batch from a place in the corpus, and give the place of the next one."""
        is_long = step % FULL_CONTEXT_EVERY == 0
        length = self.context_length if is_long else min(self.row_tokens, self.context_length)
        size = max(2, self.tokens // length) * length
        passages, found = self.corpus.passages(place), list[tuple[int, int, int]]()
        while len(found) < size:
            place, text = next(passages)
            while is_long and len(self.sequence(text)) <= length:
                place, more = next(passages)
                text += " " * (" " in text[-40:] and " " in more) + more  # some scripts have no spaces
            ids, position = self.sequence(text)[: length + 1 if is_long else None], 0
            for token, target in pairwise(ids):
                found.append((token, target, position))
                position = position + 1 if len(found) % length else 0  # what passes a row's end starts anew
        return Batch(*torch.from_numpy(np.array(found[:size]).reshape(-1, length, 3)).unbind(-1)), place
