"""The token sequences that the strict gates run, and what a trial reports of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple, TypeAlias

import numpy as np

from vpack.contracts.arrays import Array
from vpack.contracts.bundle import Reference
from vpack.graphs.calls import stale_cache
from vpack.inference.texts import TextEncoder
from vpack.inference.tokens import Ids, target_log_probabilities

SHORT = 16
FORK = 6
"""Where the branches leave the long sequence."""
WHOLE = "the whole context"
"""The case that is added where a reference's `long` is shorter than that."""


class Case(NamedTuple):
    ids: Ids
    valid: int
    """How many of the first positions count; what follows must not change them."""


@dataclass(frozen=True)
class Cases:
    named: Mapping[str, Case]
    """bos, short, long, right_pad and changed_future; a frozen reference's cases replace those of their name."""
    stepped: Mapping[str, Ids]
    """Sequences that a cache reads one token at a time."""
    long: Ids
    """As long as the context."""
    text: Ids
    """Ordinary tokens to draw from."""

    @classmethod
    def make(cls, encoder: TextEncoder, passages: Sequence[str], reference: Reference | None) -> Cases:
        length, special = encoder.context_length, encoder.tokenizer.special
        text = tuple(token for passage in passages for token in encoder.tokenizer.encode(passage))
        long = tuple(islice([*encoder.start, *islice(cycle(text), length)], length))
        short = long[: min(SHORT, length // 2)]
        rest = length - len(short)
        named = {
            "bos": Case(long[:1], 1),
            "short": Case(short, len(short)),
            "long": Case(long, length),
            "right_pad": Case(short + (special.pad or 0,) * rest, len(short)),
            "changed_future": Case(short + long[1 : 1 + rest], len(short)),
        }
        stepped = {"token by token": short}
        if reference:
            named |= {name: Case(case.ids[:length], min(case.valid, length)) for name, case in reference.cases.items()}
            if named["long"].valid < length:
                named[WHOLE] = Case(long, length)
            stepped = {
                steps_case(name): case.ids[: min(case.valid, length)] for name, case in reference.steps.items()
            } or stepped
        return cls(named, stepped, named.get(WHOLE, named["long"]).ids, text)

    def branch(self, number: int) -> Ids:
        """A short sequence that shares its first FORK tokens with the long one, and then goes its own way."""
        return self.long[:FORK] + self.draw(np.random.default_rng(number), SHORT - FORK)

    def draw(self, random: np.random.Generator, count: int) -> Ids:
        return tuple(self.text[at] for at in random.integers(len(self.text), size=count))


def steps_case(name: str) -> str:
    return f"{name}, token by token"


@dataclass(frozen=True)
class Observed:
    """What a package gave for `count` positions of `ids` from `start` on, to be held against each oracle."""

    case: str
    ids: Ids
    start: int
    count: int
    actual: Array
    """Logits [count, V], or else what `derive` makes of such logits."""
    derive: Callable[[Array], Array] | None = None


def observed_scores(case: str, ids: Ids, start: int, targets: Sequence[int], actual: Array) -> Observed:
    """The log-probabilities that a package gave for one target at each position from `start` on."""
    return Observed(case, ids, start, len(targets), actual, lambda logits: target_log_probabilities(logits, targets))


@dataclass(frozen=True)
class Same:
    """Two results of one package that must agree, such as logits with and without padding after them."""

    case: str
    expected: Array
    actual: Array
    are_logits: bool = True


@dataclass(frozen=True)
class Expected:
    """One output of a call, with the value that an oracle has already given for it."""

    case: str
    against: str
    output: str
    expected: Array
    actual: Array


Finding: TypeAlias = Observed | Same | Expected


class Trial(NamedTuple):
    """Calls that depend on each other. Trials are independent, and run side by side."""

    name: str
    run: Callable[[], Iterable[Finding]]
    tokens: int = 0
    """About how much work it is, so that the longest can start first."""


def case_trials(cases: Cases, run: Callable[[Ids], Array], scored: bool) -> Iterator[Trial]:
    """Each named case, and the two invariants: padding or other text after `short` leaves its results alone.

    `run` gives a sequence's logits or, if `scored`, the log-probability of `next_tokens` at each position.
    """

    def observe(name: str) -> Observed:
        ids, valid = cases.named[name]
        actual = run(ids)[:valid]
        if scored:
            return observed_scores(name, ids[:valid], 0, next_tokens(ids)[:valid], actual)
        return Observed(name, ids[:valid], 0, valid, actual)

    def invariant(name: str) -> Iterator[Finding]:
        yield (padded := observe(name))
        ids, valid = cases.named[name]
        kept = valid - 1 if scored else valid  # the last target is the first token that differs
        yield Same(f"short against {name}", run(ids[:valid])[:kept], padded.actual[:kept], not scored)

    for name, case in cases.named.items():
        is_padded = case.valid < len(case.ids)
        yield Trial(name, (lambda n=name: invariant(n)) if is_padded else (lambda n=name: [observe(n)]))  # type: ignore[misc]


def next_tokens(ids: Ids) -> Ids:
    """A target for each position: the next token, and after the last one the first."""
    return ids[1:] + ids[:1]


def with_stale_slots(cache: Array, length: int, slots: int) -> Array:
    """Give a cache [L, 1, H, S, E] in `slots` slots, with huge values after the first `length`."""
    filled = stale_cache((*cache.shape[:3], slots, cache.shape[4]))
    filled[:, :, :, :length] = cache[:, :, :, :length]
    return filled
