"""The part of a memory estimate that no format changes: which tensors are live at once, and which are caches."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from vpack.backends.protocol import CallEstimate, FunctionMemory

Variable = TypeVar("Variable", bound=Hashable)
_CACHE_NAME = re.compile("key|value|cache", re.IGNORECASE)


class NoEstimateError(Exception):
    """Some size cannot be known without running the program. The message says which."""


class Access(NamedTuple, Generic[Variable]):
    """What one operation reads and makes. If its results only view another tensor's memory, `views` is that one."""

    reads: Iterable[Variable]
    makes: Iterable[Variable]
    views: Variable | None = None


def function_memory(typical: Callable[[], CallEstimate], largest: Callable[[], CallEstimate]) -> FunctionMemory:
    """Make both estimates. One that raises `NoEstimateError` is left out, with the reason."""
    reasons = []

    def attempt(estimate: Callable[[], CallEstimate]) -> CallEstimate | None:
        try:
            return estimate()
        except NoEstimateError as error:
            reasons.append(str(error))
            return None

    return FunctionMemory(attempt(typical), attempt(largest), next(iter(reasons), None))


def lifetimes(steps: Sequence[Access[Variable]], outputs: Iterable[Variable]) -> dict[Variable, tuple[int, int]]:
    """Give each tensor that needs new memory the step that makes it, and the last that reads it or a view of it."""
    owners: dict[Variable, Variable] = {}
    lives: dict[Variable, tuple[int, int]] = {}
    for number, step in enumerate([*steps, Access(outputs, ())]):
        for read in step.reads:
            if read in owners:
                lives[owners[read]] = lives[owners[read]][0], number
        for made in step.makes:
            if step.views is None:
                owners[made], lives[made] = made, (number, number)
            elif step.views in owners:
                owners[made] = owners[step.views]
    return lives


def most_at_once(lives: Mapping[Variable, tuple[int, int]], sizes: Mapping[Variable, int]) -> int:
    """Find the most bytes that are live at any step."""
    changes = (((first, sizes[each]), (last + 1, -sizes[each])) for each, (first, last) in lives.items())
    return max(accumulate(size for _, size in sorted(change for pair in changes for change in pair)), default=0)


def is_cache(name: str, dtype: str, rank: int) -> bool:
    """Recognise vpack's caches by their five axes, as a plugin may rename them, and other people's by name."""
    return dtype.startswith("float") and (rank == 5 or (rank > 2 and bool(_CACHE_NAME.search(name))))
