"""`GraphSpec`, and the tensors that several graphs have. docs/reference/graphs.md explains their shapes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from vpack.types import Axis, ModelConfig, Signature, TensorSpec

Size: TypeAlias = int | Axis
MAX_ROWS = 16
"""The most rows that any function takes in one call."""


@dataclass(frozen=True)
class FunctionSpec:
    signature: Callable[[ModelConfig], Signature]
    module: str
    """Its `GraphModule`, named as `module:Class` so that scoring loads no torch."""
    typical_sizes: Mapping[str, int]
    """A usual call's size on each flexible axis, for which Core ML prepares the function as it loads."""


@dataclass(frozen=True, kw_only=True)
class GraphSpec:
    """`engine` and `checks` name an `Engine` and a `GraphChecks` as `module:Class`, to be imported when needed."""

    name: str
    resource_word: str
    """The word for it in a package's standard name."""
    functions: Mapping[str, FunctionSpec]
    """By role. The first is the package's default function."""
    engine: str
    checks: str
    cost: int
    """The graph with the lowest is used by default. Multiply-adds decide, and then bytes moved."""
    keeps_cache: bool = True
    runs_in_swift: bool = False
    """Whether the Swift library has a type for it."""
    ranking_roles: tuple[str, ...] = ("main",)
    """The functions that ranking loads, in that order."""
    predicting_role: str = "main"
    """The one that completion loads after those."""


def ints(name: str, *shape: Size) -> TensorSpec:
    return TensorSpec(name, "int32", shape)


def floats(name: str, *shape: Size) -> TensorSpec:
    return TensorSpec(name, "float32", shape)


def positions(config: ModelConfig, name: str = "T") -> Axis:
    """Make an axis that is as long as the context at most."""
    return Axis(name, 1, config.context_length)


def caches(config: ModelConfig, pattern: str, rows: Size, slots: Size) -> tuple[TensorSpec, ...]:
    """Make the keys and the values [L, rows, H, slots, E], with "key" and "value" put into the pattern."""
    shape = (config.n_layers, rows, config.n_kv_heads, slots, config.head_dim)
    return tuple(floats(pattern.format(part), *shape) for part in ("key", "value"))


def cached_prefix(config: ModelConfig) -> tuple[TensorSpec, ...]:
    return ints("prefix_length", 1), *caches(config, "prefix_{}", 1, positions(config, "P"))
