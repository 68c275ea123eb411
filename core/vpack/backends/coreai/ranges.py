"""The sizes that each input may have. A Core AI program keeps none, so vpack puts them in the package's metadata."""

from collections.abc import Mapping
from dataclasses import dataclass

from vpack.types import Axis, Signature

METADATA_KEY = "vpack_input_shapes"


@dataclass(frozen=True)
class InputRange:
    """An input's smallest and largest shapes, and that of a usual call."""

    low: tuple[int, ...]
    high: tuple[int | None, ...]
    typical: tuple[int, ...]

    @property
    def shape(self) -> tuple[int | Axis, ...]:
        return tuple(low if low == high else Axis("", low, high) for low, high in zip(self.low, self.high, strict=True))


def input_ranges(signature: Signature, sizes: Mapping[str, int]) -> dict[str, InputRange]:
    """`sizes` gives the typical size of flexible axes by name. It is capped at each axis's upper bound."""

    def bounds(size: int | Axis) -> tuple[int, int | None, int]:
        if isinstance(size, int):
            return size, size, size
        typical = sizes.get(size.name, size.low)
        return size.low, size.high, min(typical, size.high or typical)

    return {tensor.name: InputRange(*zip(*map(bounds, tensor.shape), strict=True)) for tensor in signature.inputs}
