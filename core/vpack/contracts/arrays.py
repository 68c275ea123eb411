"""Names for array types, usable in annotations without importing NumPy."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any

Weights: TypeAlias = Mapping[str, Array]
"""FP32 tensors by name. Linear matrices are [out, in]."""

Forward: TypeAlias = Callable[[Sequence[int]], Array]
"""A plain forward pass: the token ids of one sequence to its logits [T, V]."""
