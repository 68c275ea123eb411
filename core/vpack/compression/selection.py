"""Which weights may be compressed, judged by what the converted program does with them."""

from collections.abc import Collection, Mapping

import numpy as np

from vpack.contracts.arrays import Array, Weights
from vpack.contracts.recipe import MIN_ELEMENTS

_LINEAR, _LOOKUP = "linear.weight", "gather.x"
_MASK_MAGNITUDE = 1e4


def reasons_to_keep(weights: Weights, uses: Mapping[str, Collection[str]]) -> dict[str, str | None]:
    """For each weight, why it must stay as it is; None for a linear matrix or an embedding table.

    `uses` holds the parameters that each weight is passed as, such as `linear.weight`.
    """
    return {name: _reason(weight, set(uses.get(name, ()))) for name, weight in weights.items()}


def _reason(weight: Array, uses: set[str]) -> str | None:
    if not uses:
        return "not stored under this name: equal to another tensor, or folded into the program"
    if weight.ndim != 2:
        return "a norm or bias" if weight.ndim == 1 else "not a matrix"
    if other := sorted(uses - {_LINEAR, _LOOKUP}):
        return f"not a linear matrix or an embedding table: it feeds {other[0]}"
    if weight.size <= MIN_ELEMENTS:
        return f"too small to gain from it: {weight.size:,} elements, not over {MIN_ELEMENTS:,}"
    if uses == {_LOOKUP} and _is_mask(weight):
        return "a mask"
    return None


def _is_mask(table: Array) -> bool:
    """A table of two values, or of huge ones, is looked up like an embedding but is not one."""
    low, high = table.min(), table.max()
    return bool(max(-low, high) >= _MASK_MAGNITUDE or np.all((table == low) | (table == high)))
