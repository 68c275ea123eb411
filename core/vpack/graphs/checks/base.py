"""The base of each graph's checks and probes, the token sequences that they run, and what they observe.

These use a graph as an app does, with calls that feed on each other's results. calls.py plans the single calls.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pkgutil import resolve_name
from typing import NamedTuple, TypeAlias

import numpy as np

from vpack.graphs import GRAPHS
from vpack.graphs.engine import EMPTY, Branch, Engine, GraphRunner, engine_for
from vpack.model.tokens import Ids, log_softmax, target_log_probabilities
from vpack.types import Array, Reference, Tokenizer

SHORT = 16
FORK = 6
"""Where the branches leave the long sequence."""
WHOLE = "the whole context"
"""The name of the case that is added when a reference's `long` does not fill the context."""


class NamedIds(NamedTuple):
    ids: Ids
    valid: int
    """How many of the first positions count; what follows must not change them."""


@dataclass(frozen=True)
class CheckTexts:
    named: Mapping[str, NamedIds]
    """bos, short, long, right_pad and changed_future; a frozen reference's cases replace those of their name."""
    stepped: Mapping[str, Ids]
    """Sequences that a cache reads one token at a time."""
    long: Ids
    """As long as the context."""
    text: Ids
    """Ordinary tokens to draw from."""

    @classmethod
    def make(
        cls, tokenizer: Tokenizer, start: Ids, length: int, passages: Sequence[str], reference: Reference | None
    ) -> CheckTexts:
        text = tuple(token for passage in passages for token in tokenizer.encode(passage))
        long = tuple(islice([*start, *islice(cycle(text), length)], length))
        short = long[: min(SHORT, length // 2)]
        rest = length - len(short)
        named = {
            "bos": NamedIds(long[:1], 1),
            "short": NamedIds(short, len(short)),
            "long": NamedIds(long, length),
            "right_pad": NamedIds(short + (tokenizer.special.pad or 0,) * rest, len(short)),
            "changed_future": NamedIds(short + long[1 : 1 + rest], len(short)),
        }
        stepped = {"token by token": short}
        if reference:
            named |= {
                name: NamedIds(case.ids[:length], min(case.valid, length)) for name, case in reference.cases.items()
            }
            if named["long"].valid < length:
                named[WHOLE] = NamedIds(long, length)
            stepped = {
                steps_case(name): case.ids[: min(case.valid, length)] for name, case in reference.steps.items()
            } or stepped
        return cls(named, stepped, named.get(WHOLE, named["long"]).ids, text)

    def branch(self, number: int) -> Ids:
        """Make a short sequence that shares its first FORK tokens with the long one, and then differs."""
        return self.long[:FORK] + self.draw(np.random.default_rng(number), SHORT - FORK)

    def draw(self, random: np.random.Generator, count: int) -> Ids:
        return tuple(self.text[at] for at in random.integers(len(self.text), size=count))


def steps_case(name: str) -> str:
    return f"{name}, token by token"


@dataclass(frozen=True)
class Observed:
    """What a package gave for `count` positions of `ids` from `start` on, to compare with the expected logits."""

    case: str
    ids: Ids
    start: int
    count: int
    actual: Array
    """Logits [count, V], or else what `derive` makes of such logits."""
    derive: Callable[[Array], Array] | None = None


def observed_scores(case: str, ids: Ids, start: int, targets: Sequence[int], actual: Array) -> Observed:
    """Record the log-probabilities that a package gave for one target at each position from `start` on."""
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
    """One output of a call, with the value that is expected of it."""

    case: str
    against: str
    output: str
    expected: Array
    actual: Array


Observation: TypeAlias = Observed | Same | Expected


class CallGroup(NamedTuple):
    """Calls that depend on each other. Groups are independent, and run side by side."""

    name: str
    run: Callable[[], Iterable[Observation]]
    tokens: int = 0
    """About how much work it is, so that the longest can start first."""


class GraphChecks(ABC):
    """How one graph is checked, beyond the single calls that every signature gets."""

    def __init__(self, runner: GraphRunner) -> None:
        self.runner = runner

    @abstractmethod
    def groups(self, texts: CheckTexts) -> Iterator[CallGroup]:
        """Give the calls with which the gates use the graph as an app does."""

    def probes(self, ids: Ids, tokens: Sequence[int]) -> dict[str, Callable[[], Array]]:
        """Give the graph's own probes by name. Each returns numbers to store and replay; never rename one."""

        def steps() -> Array:  # two branches of different lengths, each moved on by one token
            snapshot = (engine := engine_for(self.runner)).prefill(EMPTY, ids[:6])
            branches = [Branch(snapshot, ids[6:7]), Branch(snapshot.rewound(3), ids[7:8])]
            return np.concatenate(self.step_probe(engine, branches, list(tokens)))

        return {"steps": steps} if self.runner.gives_logits else {}

    def step_probe(self, engine: Engine, branches: Sequence[Branch], tokens: list[int]) -> list[Array]:
        return [log_softmax(logits)[tokens] for logits, _ in engine.advance(branches)]

    def regrouped(self, texts: CheckTexts) -> Iterator[Observation]:
        """Drop, copy and reorder rows between steps, as a beam search does."""
        engine, sequences = engine_for(self.runner), [texts.branch(number) for number in range(3)]
        rows = [(ids, engine.prefill(EMPTY, ids[: FORK + extra])) for extra, ids in enumerate(sequences)]
        for order in ((0, 1, 2), (2, 0, 2, 1), (3, 1), (1, 0, 0)):
            rows = [rows[at] for at in order]
            steps = engine.advance([Branch(snapshot, (ids[len(snapshot.ids)],)) for ids, snapshot in rows])
            rows = [(ids, step.snapshot) for (ids, _), step in zip(rows, steps, strict=True)]
            for (ids, snapshot), step in zip(rows, steps, strict=True):
                yield Observed("rows regrouped", ids, len(snapshot.ids) - 1, 1, step.logits[None])

    def next_token_scores(self, ids: Ids) -> Array:
        return engine_for(self.runner).score(EMPTY, ids[:1], [next_tokens(ids)]).tails[0]


def checks_for(runner: GraphRunner) -> GraphChecks:
    checks: GraphChecks = resolve_name(GRAPHS[runner.graph].checks)(runner)
    return checks


def named_cases(texts: CheckTexts, run: Callable[[Ids], Array], scored: bool) -> Iterator[CallGroup]:
    """Run each named case, and check that padding or other text after `short` leaves its results alone.

    `run` gives a sequence's logits or, if `scored`, the log-probability of `next_tokens` at each position.
    """

    def observe(name: str) -> Observed:
        ids, valid = texts.named[name]
        actual = run(ids)[:valid]
        if scored:
            return observed_scores(name, ids[:valid], 0, next_tokens(ids)[:valid], actual)
        return Observed(name, ids[:valid], 0, valid, actual)

    def invariant(name: str) -> Iterator[Observation]:
        yield (padded := observe(name))
        ids, valid = texts.named[name]
        kept = valid - 1 if scored else valid  # the last target is the first token that differs
        yield Same(f"short against {name}", run(ids[:valid])[:kept], padded.actual[:kept], not scored)

    for name, case in texts.named.items():
        is_padded = case.valid < len(case.ids)
        yield CallGroup(name, (lambda n=name: invariant(n)) if is_padded else (lambda n=name: [observe(n)]))  # type: ignore[misc]


def next_tokens(ids: Ids) -> Ids:
    """Give a target for each position: the next token, and for the last position the first token."""
    return ids[1:] + ids[:1]
