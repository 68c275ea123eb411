"""Running a saved graph: a `GraphRunner` takes tensors, and an `Engine` over it takes token ids.

Each graph has its own engine for the same three operations: prefill, advance and score.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from vpack.backends.protocol import Program, Usage
from vpack.errors import RunError
from vpack.graphs import GRAPHS, graph_signature
from vpack.model.tokens import Ids
from vpack.types import Array, Axis, ModelConfig, Signature

CallInputs = Mapping[str, Any]
"""Inputs by name. Lists of whole numbers become int32 arrays; arrays are passed as they are."""
Caches: TypeAlias = Callable[[int], Array]
"""From a sequence's number to its keys and values [2, L, H, tokens, E]."""

_cached_signature = lru_cache(64)(graph_signature)
Item = TypeVar("Item")
# Limits the memory of calls that run together: the most elements in their inputs and outputs.
VALUES_AT_ONCE = 8_000_000
NO_LOGITS = (
    "its rank graph gives no logits, as completing, generating and scoring whole words need; "
    "build it again, with stateless in --graphs if a plugin traces its graphs"
)


@dataclass(frozen=True)
class GraphRunner:
    graph: str
    config: ModelConfig
    program: Program
    functions: Mapping[str, str]
    """For each role, the function's name in the package."""
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)

    def signature(self, role: str = "main") -> Signature:
        """Return the signature as the package declares it, with the app's input names."""
        return self.program.package.signatures[self.functions[role]]

    def promised(self, role: str = "main") -> Signature:
        """Return the graph's signature, less the optional outputs if the package has none of them."""
        whole, declared = _cached_signature(self.config, self.graph, role), self.signature(role).outputs
        return whole if len(declared) > len(whole.required.outputs) else whole.required

    @property
    def gives_logits(self) -> bool:
        return any(tensor.name == "logits" for role in self.functions for tensor in self.promised(role).outputs)

    def predicts(self, role: str) -> bool:
        """Tell whether a function uses the head: whether it has any output besides KV caches."""
        return not all(output.name.startswith("new_") for output in self.promised(role).outputs)

    def run(self, role: str, call: CallInputs, usage: Usage | None = None) -> dict[str, Array]:
        return self.run_many(role, [call], usage)[0]

    def run_many(self, role: str, calls: Sequence[CallInputs], usage: Usage | None = None) -> list[dict[str, Array]]:
        """Run independent calls. The portable runtime batches them."""
        inputs = list(map(self._inputs, calls))
        results = self.program.function(self.functions[role]).run_many(inputs, usage)
        for given, outputs in zip(inputs, results, strict=True):
            self._check_shapes(role, given, outputs)
        return results

    def _check_shapes(self, role: str, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """Check the output shapes here, since a package cannot declare that an output is as long as an input."""
        signature = self.promised(role)
        sizes: dict[int | Axis, int] = {}
        for tensor in signature.inputs:
            given = inputs[self.renamed_inputs.get(tensor.name, tensor.name)]
            sizes.update(zip(tensor.shape, given.shape, strict=True))
        for tensor in signature.outputs:
            wanted = [sizes[size] if isinstance(size, Axis) else size for size in tensor.shape]
            if (found := list(outputs[tensor.name].shape) if tensor.name in outputs else "missing") != wanted:
                raise RunError(f"the output {tensor.name!r} of {self.graph}/{role} is {found}, not {wanted}")

    def _inputs(self, call: CallInputs) -> dict[str, Array]:
        inputs = {
            self.renamed_inputs.get(name, name): value if isinstance(value, np.ndarray) else np.array(value, np.int32)
            for name, value in call.items()
        }
        for name, value in inputs.items():
            # coremltools makes each gather wrap negative indices around, so the program itself would accept them.
            if value.dtype.kind == "i" and (least := value.min(initial=0)) < 0:
                raise RunError(f"{name!r} holds {least}; ids, positions and lengths start at 0")
        return inputs


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Token ids with their KV cache. It is read-only, so any number of branches may start from it."""

    ids: Ids = ()
    cache: Array | None = None
    """[2, L, H, len(ids), E]: keys, then values. None for no tokens, and for the stateless graph."""

    def __post_init__(self) -> None:
        if self.cache is not None:
            self.cache.flags.writeable = False

    def rewound(self, length: int) -> Snapshot:
        """Return a snapshot of the first `length` tokens, which shares this one's memory."""
        return Snapshot(self.ids[:length], None if self.cache is None else self.cache[..., :length, :])

    def extended(self, ids: Sequence[int], keys: Array, values: Array) -> Snapshot:
        """Return a snapshot with more tokens, whose keys and values are [L, H, len(ids), E]."""
        return self.joined(Snapshot(tuple(ids), np.stack([keys, values])))

    def after(self, length: int) -> Snapshot:
        """Copy what follows the first `length` tokens. It is of use only when joined to them again."""
        return Snapshot(self.ids[length:], None if self.cache is None else self.cache[..., length:, :].copy())

    def joined(self, rest: Snapshot) -> Snapshot:
        """Return a snapshot with tokens that were read after this one's."""
        if self.cache is None or rest.cache is None:
            return Snapshot(self.ids + rest.ids, rest.cache if self.cache is None else self.cache)
        return Snapshot(self.ids + rest.ids, np.concatenate([self.cache, rest.cache], -2))


EMPTY = Snapshot()


def padded_caches(config: ModelConfig, snapshots: Sequence[Snapshot], slots: int = 1, start: int = 0) -> Array:
    """Stack the snapshots' KV caches from token `start` on, zero-padded to [2, L, B, H, S, E] with S >= `slots`."""
    slots = max(slots, *(len(snapshot.ids) - start for snapshot in snapshots))
    caches = np.zeros((2, *config.cache_shape(slots, len(snapshots))), np.float32)
    for row, snapshot in enumerate(snapshots):
        if snapshot.cache is not None:
            caches[:, :, row, :, : len(snapshot.ids) - start] = snapshot.cache[..., start:, :]
    return caches


def prefix_inputs(config: ModelConfig, snapshot: Snapshot) -> dict[str, Array]:
    """Turn a snapshot into the prefix inputs of `rank` or `batch`. An empty one gives one slot of zeros."""
    keys, values = padded_caches(config, [snapshot])
    return {"prefix_length": np.array([len(snapshot.ids)], np.int32), "prefix_key": keys, "prefix_value": values}


class Branch(NamedTuple):
    """Tokens to read after a snapshot."""

    snapshot: Snapshot
    ids: Ids


class Advanced(NamedTuple):
    logits: Array
    """[V], for the token after the last one read."""
    snapshot: Snapshot


class TailScores(NamedTuple):
    tails: list[Array]
    """For each tail, its tokens' log-probabilities."""
    snapshot: Snapshot
    """The part of the context that scoring left in the KV cache."""


def in_groups(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Engine(ABC):
    """Runs a graph on token ids. Its only state is the counters `usage` and `tokens_computed`."""

    rows = 1
    """How many branches share a call."""

    def __init__(self, runner: GraphRunner) -> None:
        self.runner, self.config = runner, runner.config
        self.usage = Usage()
        self.tokens_computed = 0

    @abstractmethod
    def advance(self, branches: Sequence[Branch]) -> list[Advanced]:
        """Read each branch's tokens, of which there must be one or more."""

    @abstractmethod
    def score(self, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids]) -> TailScores:
        """Score tails that continue the snapshot and `shared`. Neither `shared` nor a tail may be empty."""

    def grow(self, trunk: Snapshot, branches: Sequence[Branch]) -> list[Advanced]:
        """Advance branches of one trunk. Their snapshots, given and returned, hold only what follows the trunk."""
        advanced = self.advance([Branch(trunk.joined(own), ids) for own, ids in branches])
        return [Advanced(logits, snapshot.after(len(trunk.ids))) for logits, snapshot in advanced]

    def prefill(self, snapshot: Snapshot, ids: Ids) -> Snapshot:
        """Add tokens to a snapshot's KV cache, without scoring them."""
        return self.advance([Branch(snapshot, ids)])[0].snapshot if ids else snapshot

    def _run(self, role: str, *calls: CallInputs) -> list[dict[str, Array]]:
        self.tokens_computed += sum(np.size(call["input_ids"]) for call in calls)
        return self.runner.run_many(role, calls, self.usage)


def engine_for(runner: GraphRunner) -> Engine:
    engine: Engine = resolve_name(GRAPHS[runner.graph].engine)(runner)
    return engine


def caches_read_by(runner: GraphRunner, sequences: Sequence[Ids]) -> Caches:
    """Give the KV cache that the graph itself computes for each sequence, on first use."""
    return cache(lambda number: np.asarray(engine_for(runner).prefill(EMPTY, sequences[number]).cache))
