"""Array types, and what goes into and comes out of a function in a package."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch.jit import ScriptModule
    from torch.nn import Module as Module

    Array: TypeAlias = NDArray[Any]
else:
    Array = Module = ScriptModule = Any

Weights: TypeAlias = Mapping[str, Array]
"""FP32 tensors by name. Linear matrices are [out, in]."""

Forward: TypeAlias = Callable[[Sequence[int]], Array]
"""A plain forward pass: the token ids of one sequence to its logits [T, V]."""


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
        """Format the dtype and shape, such as `int32 [1, T 1..128]`."""
        return f"{self.dtype} [{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Signature:
    """A function's inputs and outputs, in the order in which its module takes and returns them."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    optional: int = 0
    """How many of the last outputs a function may lack, all together."""

    @property
    def required(self) -> "Signature":
        return Signature(self.inputs, self.outputs[: len(self.outputs) - self.optional])

    def describe(self) -> dict[str, str]:
        """Format each tensor's dtype and shape, by name."""
        return {tensor.name: tensor.describe() for tensor in self.inputs + self.outputs}


@dataclass(frozen=True)
class TracedGraph:
    """One function of one graph, ready to convert. Each back end takes the form of it that its converter reads."""

    module: ScriptModule
    signature: Signature
    eager: Module | None = None
    """The module before tracing. `trace_module` fills it in."""


@dataclass(frozen=True)
class Allowance:
    """What the strict tolerance is multiplied by. Above 1 only for a source with that much rounding noise itself."""

    predictions: float = 1.0
    caches: float = 1.0

    def of(self, output: str | None) -> float:
        return self.caches if output and output.startswith("new_") else self.predictions


STRICT = Allowance()
MAX_ALLOWANCE = 100
"""A wider tolerance would prove too little, so a noisier model fails."""
