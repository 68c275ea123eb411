"""NumPy helpers for token ids and logits: common prefixes, log-softmax and top-k."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vpack.types import Array

Ids: TypeAlias = tuple[int, ...]


def common_length(*sequences: Sequence[int]) -> int:
    """Count the leading tokens that all the sequences share."""
    shortest = min(map(len, sequences))
    return next((at for at, column in enumerate(zip(*sequences, strict=False)) if len(set(column)) > 1), shortest)


def log_softmax(logits: Array) -> Array:
    shifted: Array = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def target_log_probabilities(logits: Array, targets: Sequence[int]) -> Array:
    """Compute the log-probability [T] of one target in each row of logits [T, V]."""
    return log_softmax(logits)[np.arange(len(targets)), list(targets)]


def best_tokens(values: Array, count: int) -> list[int]:
    """Return the top `count` tokens with finite values, best first. Ties go to the lower id."""
    count = min(count, len(values))
    contenders = np.flatnonzero(values >= np.partition(values, -count)[-count])
    ranked = contenders[np.argsort(-values[contenders], kind="stable")][:count]
    return [int(token) for token in ranked if np.isfinite(values[token])]
