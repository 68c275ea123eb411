"""A ranking case, from whatever file it was read."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Case:
    """A pool in its own order, and the texts that count as right; these need not be in the pool."""

    id: str
    context: str
    candidates: tuple[str, ...]
    answers: tuple[str, ...]
    groups: tuple[str, ...] = ()
    """Labels of the subsets that the case is also counted in, such as `source:kdconv`."""
    line: int | None = field(default=None, compare=False)
    """Where it starts in its file, for messages. Without it they name the id."""
