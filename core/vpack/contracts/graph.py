"""What goes into and comes out of a function in a package."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# The graphs, each with the roles of its functions. The first role is the package's default function.
GRAPH_ROLES: dict[str, tuple[str, ...]] = {
    "stateless": ("main",),
    "kv": ("main",),
    "rank": ("main",),
    "batch": ("scored", "logits", "score", "prefix"),
}


@dataclass(frozen=True)
class Axis:
    """A flexible size from `low` to `high`, both included; None is no bound. Axes of one name are equal."""

    name: str
    low: int
    high: int | None

    def __str__(self) -> str:
        if (self.name, self.low, self.high) == ("", 0, None):
            return "?"
        return f"{self.name} {self.low}..{'' if self.high is None else self.high}".strip()


@dataclass(frozen=True)
class TensorSpec:
    """One input or output. `dtype` is NumPy's name for its type."""

    name: str
    dtype: str
    shape: tuple[int | Axis, ...]

    def describe(self) -> str:
        """The type and shape on one line, such as `int32 [1, T 1..128]`."""
        return f"{self.dtype} [{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Signature:
    """A function's inputs and outputs, in the order in which its module takes and returns them."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def describe(self) -> dict[str, str]:
        """A line on each tensor, by name."""
        return {tensor.name: tensor.describe() for tensor in self.inputs + self.outputs}


@dataclass(frozen=True)
class TracedGraph:
    """One function of one graph, ready to convert."""

    module: torch.jit.ScriptModule
    signature: Signature
