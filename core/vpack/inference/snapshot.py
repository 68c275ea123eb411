"""What a model has read so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vpack.contracts.arrays import Array
from vpack.contracts.model import ModelConfig
from vpack.inference.tokens import Ids


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Token ids with their keys and values. It is read-only, so any number of branches may start from it."""

    ids: Ids = ()
    cache: Array | None = None
    """[2, L, H, len(ids), E]: keys, then values. None for no tokens, and for the stateless graph."""

    def __post_init__(self) -> None:
        if self.cache is not None:
            self.cache.flags.writeable = False

    def rewound(self, length: int) -> Snapshot:
        """The first `length` tokens, sharing this one's memory."""
        return Snapshot(self.ids[:length], None if self.cache is None else self.cache[..., :length, :])

    def extended(self, ids: Sequence[int], keys: Array, values: Array) -> Snapshot:
        """With more tokens, whose keys and values are [L, H, len(ids), E]."""
        added = np.stack([keys, values])
        return Snapshot((*self.ids, *ids), added if self.cache is None else np.concatenate([self.cache, added], -2))


EMPTY = Snapshot()


def padded_caches(config: ModelConfig, snapshots: Sequence[Snapshot], slots: int = 1, start: int = 0) -> Array:
    """Keys and values [2, L, B, H, S, E] of each snapshot's tokens from `start` on, in at least `slots` slots."""
    slots = max(slots, *(len(snapshot.ids) - start for snapshot in snapshots))
    caches = np.zeros((2, *config.cache_shape(slots, len(snapshots))), np.float32)
    for row, snapshot in enumerate(snapshots):
        if snapshot.cache is not None:
            caches[:, :, row, :, : len(snapshot.ids) - start] = snapshot.cache[..., start:, :]
    return caches


def prefix_inputs(config: ModelConfig, snapshot: Snapshot) -> dict[str, Array]:
    """A snapshot as the prefix of `rank` or `batch`. No tokens is one zero slot."""
    keys, values = padded_caches(config, [snapshot])
    return {"prefix_length": np.array([len(snapshot.ids)], np.int32), "prefix_key": keys, "prefix_value": values}
