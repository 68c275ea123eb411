"""Valid calls of each function, at the sizes that cover its domain. The gates and the probes both make them.

Every token of a call comes from one of a few plain sequences. So a forward pass over those gives each expected
output, and the contents of each KV cache input.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vpack.graphs import GRAPH_ROLES, graph_signature
from vpack.graphs.checks.domain import Sizes, cache_axis, domain_sizes, first_token_sizes
from vpack.graphs.engine import Caches
from vpack.graphs.spec import MAX_ROWS
from vpack.types import Array, Axis, ModelConfig, Signature, Tokenizer

# All 16 rows of a 128-token context fit in one call, up to this many weights. Larger models get fewer.
_MAX_TOKENS, _WEIGHTS_FOR_MAX_TOKENS = MAX_ROWS * 128, 25_000_000
_SHORT, _ORDINARY_TOKENS = 16, 512


class Span(NamedTuple):
    sequence: int
    start: int
    length: int


@dataclass(frozen=True)
class CacheInput:
    """A KV cache input with `slots` slots. Each row has the keys or the values of one span."""

    slots: int
    rows: tuple[Span, ...]


@dataclass(frozen=True, kw_only=True)
class Call:
    graph: str
    role: str
    case: str
    integers: Mapping[str, list[int] | list[list[int]]]
    caches: Mapping[str, CacheInput]

    @property
    def name(self) -> str:
        return self.case if self.role == "main" else f"{self.role}: {self.case}"

    def inputs(self, config: ModelConfig, caches: Caches) -> dict[str, Any]:
        """Make all inputs. A cache's unused slots get huge values, which must not affect the outputs."""
        inputs: dict[str, Any] = dict(self.integers)
        for name, cache in self.caches.items():
            inputs[name] = filled = stale_cache(config.cache_shape(cache.slots, len(cache.rows)))
            for row, (sequence, start, length) in enumerate(cache.rows):
                if length:
                    filled[:, row, :, :length] = cache_part(caches(sequence), name)[:, :, start : start + length]
        return inputs


class PlacedCall(NamedTuple):
    call: Call
    places: Array
    """[B, T, 2]: for each of `input_ids`, the number of its sequence and its position there."""


@dataclass(frozen=True)
class CallPlan:
    sequences: tuple[tuple[int, ...], ...]
    """The first is as long as the context; the others leave it at some point."""
    calls: tuple[PlacedCall, ...]
    tokens: tuple[int, ...]
    """Tokens that may stand anywhere in a sequence."""


def cache_part(caches: Array, tensor: str) -> Array:
    """Take the keys or the values from caches [2, ...], according to the tensor's name."""
    part: Array = caches[int("value" in tensor)]
    return part


def stale_cache(shape: Sequence[int]) -> Array:
    """Make a KV cache of huge values, like a reused buffer. Stored probes depend on these exact values."""
    slot, element = np.ogrid[: shape[-2], : shape[-1]]
    cache = np.empty(shape, np.float32)
    cache[...] = ((131 * slot + 31 * element) % 199 - 99) * 500
    return cache


def ordinary_tokens(tokenizer: Tokenizer) -> tuple[int, ...]:
    """Pick tokens that text can give, from all over the vocabulary.

    After a control token in the middle of a text, a trained model's activations can be so large that FP32 rounding
    alone exceeds the tolerance.
    """
    spread = np.unique(np.linspace(0, tokenizer.vocab_size - 1, _ORDINARY_TOKENS).round().astype(int)).tolist()
    return tuple(token for token in spread if _comes_from_text(tokenizer, token))


def _comes_from_text(tokenizer: Tokenizer, token: int) -> bool:
    try:
        return token in tokenizer.encode(tokenizer.decode([token]))
    except Exception:  # `tokenizers` raises a bare Exception for a text that it has no tokens for
        return False


def plan_calls(config: ModelConfig, graphs: Iterable[str], trunk: Sequence[int], tokens: Sequence[int]) -> CallPlan:
    """Plan the calls of every function of the graphs.

    `trunk` is ordinary text, as long as the context, and `tokens` is from `ordinary_tokens`.
    """
    share = min(1, _WEIGHTS_FOR_MAX_TOKENS / max(config.parameter_count, 1))
    max_tokens = max(2 * config.context_length, _MAX_TOKENS // 4, int(_MAX_TOKENS * share))
    tokens = (*tokens, *trunk[1:])
    sequences, calls = _Sequences(trunk, tokens, config.vocab_size), []
    for graph in graphs:
        for role in GRAPH_ROLES[graph]:
            signature = graph_signature(config, graph, role)
            for seed, sizes in enumerate(domain_sizes(signature, config.context_length, max_tokens)):
                calls.append(_CallBuilder(signature, sizes, sequences, sequences.after, seed).call(graph, role))
            # These may be control tokens, which belong at the start.
            for end, token in (("first", 0), ("last", config.vocab_size - 1)):
                sizes = first_token_sizes(signature, config.context_length, f"the vocabulary's {end} token")
                calls.append(
                    _CallBuilder(signature, sizes, sequences, partial(sequences.only, token), 0).call(graph, role)
                )
    return CallPlan(sequences.used(), tuple(calls), tokens)


class _Sequences:
    """The trunk, and branches that leave it. Each is cut to what the calls use, as it costs a forward pass."""

    def __init__(self, trunk: Sequence[int], tokens: Sequence[int], vocabulary: int) -> None:
        self.vocabulary, self.length, self._tokens = vocabulary, len(trunk), np.array(tokens)
        self.ids, self._needed = [np.array(trunk)], [len(trunk)]
        self._numbers: dict[tuple[int, int], int] = {}

    def after(self, fork: int, length: int, count: int) -> list[int]:
        """Pick up to `count` sequences, by number, that share `fork` tokens and then differ. Fewer if they are long."""
        variants = range(min(count, max(2, 2 * self.length // length)))
        # Every branch keeps the first token, which may be the model's start token.
        chosen = [1] if count == 1 and length <= _SHORT else variants
        numbers = [self._branch(max(fork, 1), variant) if variant else 0 for variant in chosen]
        for number in numbers:
            self._needed[number] = max(self._needed[number], length)
        return numbers

    def only(self, token: int, *_: int) -> list[int]:
        """Pick the sequence that is just this token. It stands in for `after`."""
        return [self._add((0, token), lambda: np.full(self.length, token))]

    def used(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(ids[:needed].tolist()) for ids, needed in zip(self.ids, self._needed, strict=True))

    def _branch(self, fork: int, variant: int) -> int:
        def make() -> Array:
            own = np.random.default_rng([fork, variant]).choice(self._tokens, self.length - fork)
            return np.concatenate([self.ids[0][:fork], own])

        return self._add((fork, variant), make)

    def _add(self, key: tuple[int, int], make: Callable[[], Array]) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.ids)
            self.ids.append(make())
            self._needed.append(1)
        return self._numbers[key]


class _CallBuilder:
    """Fills in one call by the names of its inputs. An unknown name raises, so no input is left out."""

    def __init__(
        self, signature: Signature, sizes: Sizes, sequences: _Sequences, choose: Callable[..., list[int]], seed: int
    ) -> None:
        """`choose` is the method of `sequences` that picks those to read."""
        self.inputs = {tensor.name: tensor for tensor in signature.inputs}
        self.sizes, self.sequences, self.choose, self.random = sizes, sequences, choose, np.random.default_rng(seed)

    def call(self, graph: str, role: str) -> PlacedCall:
        prefix, own = (self._filled(name) for name in ("prefix_key", "key_cache"))
        values: dict[str, Any] = {"prefix_length": [prefix]}
        if "subtree_end" in self.inputs:
            places, values["subtree_end"] = self._trie(prefix)
            values["rows"] = self._indices("rows", places.shape[1])
            values["target_rows"] = self._indices("target_rows", len(values["rows"]))
            scored = places[0, values["rows"][values["target_rows"]]]
        else:
            scored = places = self._rows(prefix, own)
        values |= {"input_ids": self._tokens(places), "positions": places[..., 1], "position": places[:, 0, 1] - prefix}
        if "targets" in self.inputs:
            # A likely target has a small log-probability, and so a tight tolerance.
            likely, anywhere = self._tokens(scored, ahead=1), self._indices("targets", self.sequences.vocabulary)
            values["targets"] = np.where(self.random.random(likely.shape) < 0.5, likely, anywhere)
            values["targets"].flat[[0, -1]] = anywhere.max(), anywhere.min()
        if "allowed" in self.inputs:
            values["allowed"] = self._indices("allowed", self.sequences.vocabulary)

        integers, caches = {}, {}
        for name, tensor in self.inputs.items():
            if tensor.dtype == "int32":
                integers[name] = np.asarray(values[name]).tolist()
                continue
            own_rows = tuple(Span(sequence, prefix, first - prefix) for sequence, first in places[:, 0].tolist())
            rows = (Span(0, 0, prefix),) if name.startswith("prefix_") else own_rows
            caches[name] = CacheInput(self.sizes.slots[cache_axis(tensor)], rows)
        return PlacedCall(Call(graph=graph, role=role, case=self.sizes.case, integers=integers, caches=caches), places)

    def _rows(self, prefix: int, own: int) -> Array:
        """Lay out rows [B, T, 2]. The first and last have the longest caches; between are shorter and empty ones."""
        rows, tokens = self._shape("input_ids")
        cached = self.random.integers(own + 1, size=rows)
        cached[rows // 2], cached[0], cached[-1] = 0, own, own
        numbers = self.choose(prefix, prefix + own + tokens, rows)
        sequence = self.random.permutation(np.resize(numbers, rows))
        return np.stack(np.broadcast_arrays(sequence[:, None], prefix + cached[:, None] + np.arange(tokens)), axis=-1)

    def _trie(self, prefix: int) -> tuple[Array, list[list[int]]]:
        """Lay out a trie, depth first. Its first branch goes as deep as there is room for, and others may repeat."""
        _, count = self._shape("input_ids")
        depth = min(self.sequences.length - prefix, math.ceil(count / 2))
        stem = min(depth - 1, count // 4)
        numbers = self.choose(prefix + stem, prefix + depth, MAX_ROWS)
        places: list[tuple[int, int]] = []
        ends, path, kept, reach = [count] * count, list[int](), 0, depth
        while len(places) < count:
            # Past the stem, a branch can only leave a path of its own sequence.
            sequence = places[-1][0] if kept > stem else numbers[self.random.integers(len(numbers))]
            for node in path[kept:]:
                ends[node] = len(places)
            del path[kept:]
            while len(path) < reach and len(places) < count:
                places.append((sequence, prefix + len(path)))
                path.append(len(places) - 1)
            kept = int(self.random.integers(min(1, depth - 1), min(len(path), depth - 1) + 1))
            reach = min(depth, kept + int(self.random.integers(1, 7)))
        return np.array([places]), [ends]

    def _tokens(self, places: Array, ahead: int = 0) -> Array:
        ids: Array = np.array(self.sequences.ids)[places[..., 0], (places[..., 1] + ahead) % self.sequences.length]
        return ids

    def _indices(self, name: str, limit: int) -> Array:
        """Fill an input with shuffled numbers that are evenly spread from 0 to `limit` − 1."""
        shape = self._shape(name)
        spread = np.linspace(limit - 1, 0, math.prod(shape)).round().astype(int)
        return self.random.permutation(spread).reshape(shape)

    def _shape(self, name: str) -> list[int]:
        return [self.sizes.filled[size.name] if isinstance(size, Axis) else size for size in self.inputs[name].shape]

    def _filled(self, cache: str) -> int:
        return self.sizes.filled[cache_axis(self.inputs[cache])] if cache in self.inputs else 0
