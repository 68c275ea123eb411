"""The table of operations, and how an operation's arguments reach its function.

A function has the name, the parameters and the defaults of coremltools' definition for iOS 18. A parameter
annotated `int`, `bool`, `str` or `Ints` must be constant, and arrives as a Python value; the others arrive
as arrays. `*values` takes a tuple of inputs. A function never writes to an argument, and raises ValueError or
IndexError for what the definition does not allow.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from vpack.contracts.arrays import Array

MAX_MADE_ELEMENTS = 2**28

Ints: TypeAlias = tuple[int, ...]

_F = TypeVar("_F", bound=Callable[..., Any])


def _ints(value: Array) -> Ints:
    if value.dtype.kind not in "iub" or value.ndim > 1:
        raise ValueError(f"expected a list of integers, not {value.dtype} {list(value.shape)}")
    return tuple(value.reshape(-1).tolist())


def _scalar(kind: type) -> Callable[[Array], object]:
    def convert(value: Array) -> object:
        if value.size != 1 or type(value.item()) is not kind:
            raise ValueError(f"expected one {kind.__name__}, not {value.dtype} {list(value.shape)}")
        return value.item()

    return convert


CONVERSIONS: Mapping[object, Callable[[Array], object]] = {
    int: _scalar(int),
    int | None: _scalar(int),
    bool: _scalar(bool),
    str: _scalar(str),
    Ints: _ints,
    Ints | None: _ints,
}


@dataclass(frozen=True)
class Kernel:
    """One operation's function.

    `together` runs it for several calls at once, given a list of first arguments and the rest in common.
    `multiply_adds` gives the work of a call from its result and its arguments.
    """

    run: Callable[..., Any]
    together: Callable[..., list[Array]] | None = None
    multiply_adds: Callable[..., int] | None = None

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """The function's parameters, in order."""
        return inspect.signature(self.run).parameters


KERNELS: dict[str, Kernel] = {}


def operation(
    together: Callable[..., list[Array]] | None = None, multiply_adds: Callable[..., int] | None = None
) -> Callable[[_F], _F]:
    """Enter a function in the table."""

    def register(function: _F) -> _F:
        KERNELS[function.__name__] = Kernel(function, together, multiply_adds)
        return function

    return register


def check_size(shape: Iterable[int]) -> None:
    """Refuse a result that a few bytes of program could make as large as they like."""
    sizes = list(shape)
    if math.prod(sizes) > MAX_MADE_ELEMENTS:
        raise ValueError(f"a result of shape {sizes} is over the limit of {MAX_MADE_ELEMENTS:,} elements")
