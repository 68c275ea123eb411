"""Calibration tokens as a rectangle: passages side by side in rows of one length, none seeing another."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vpack.contracts.arrays import Array
from vpack.model.views import HIDDEN, Causal, View


class Windows(NamedTuple):
    ids: Array
    positions: Array
    """Both int64 [rows, length]. Each passage starts at position 0."""


def pack(passages: Iterable[Sequence[int]], bos: int | None, length: int, rows: int) -> Windows:
    """Up to `rows` full rows. Without a BOS token the passages are running text, cut only at the ends of rows."""
    ids: list[int] = []
    positions: list[int] = []
    for passage in passages:
        for index, token in enumerate(passage):
            begins = index == 0
            while bos is not None and (begins or len(ids) % length == 0):
                ids.append(bos)
                positions.append(0)
                begins = False
            positions.append(positions[-1] + 1 if len(ids) % length else 0)
            ids.append(token)
        if len(ids) >= rows * length:
            break
    size = min(rows, len(ids) // length) * length
    return Windows(*(np.array(part[:size], np.int64).reshape(-1, length) for part in (ids, positions)))


def passage_view(positions: Tensor) -> View:
    """A view in which each token sees only its own passage."""
    view, passage = Causal(positions), (positions == 0).cumsum(1)
    view.key_positions = [torch.where(passage[:, :, None] == passage[:, None], positions[:, None], HIDDEN)]
    return view
