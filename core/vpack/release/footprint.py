"""What the Swift library takes of a keyboard's memory: loading, its largest call, and its caches.

docs/reference/memory.md gives the method, and the figures from a phone on which it rests.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vpack.backends.liveness import NoEstimateError
from vpack.backends.protocol import Backend
from vpack.config.settings import MIN_CONTEXT
from vpack.graphs import GRAPHS, by_cost
from vpack.graphs.engine import GraphRunner
from vpack.graphs.spec import MAX_ROWS
from vpack.lexicon.compile import LexiconRecord
from vpack.messages import counted, listed, size_text
from vpack.release.manifest import TensorRecord
from vpack.types import KEYBOARD_BYTES, Axis, ModelConfig, TrainingSetup

# From one model on one iPhone. Whether they scale with the table is not known.
RUNTIME_BYTES = 7_500_000
_SECOND_HEAD = 1.45
"""The FP32 tables that a second function with a head takes. The first takes one, while it loads."""
_MAPPED_FORMATS = ("fp32", "int8-b32")

_TOKENS = (16, 24, 32, 48, 64, 96, 128, 192, 256)
"""The sizes of a call from which a budget chooses."""
_SPARE_PREDICTIONS, _MAX_PREDICTIONS = 16, 128
"""The cache has room for a call's tokens and some more. With 16 in all, a keystroke took three times the calls."""
_WORD_ENDS = 16
"""The lists of tokens that Vocabulary.swift keeps, each as large as a prediction."""
_CONVERSION_BYTES = 3_000_000
"""What the Swift library keeps of the search for a reading of 64 keys, as measured on Linux."""
_WORD_LIST = 2_500_000
"""Room for a list as long as the English one, when a vocabulary is named before the list is known."""


class SwiftGraphs(NamedTuple):
    """The graphs on which the Swift library ranks and completes."""

    ranking: str
    completion: str | None

    @classmethod
    def of(cls, runners: Mapping[str, GraphRunner]) -> "SwiftGraphs":
        """Choose among the graphs that it runs. With none of those, choose what an app's own code would run."""
        graphs = by_cost([graph for graph in runners if GRAPHS[graph].runs_in_swift] or runners)
        return cls(graphs[0], next((graph for graph in graphs if runners[graph].gives_logits), None))

    @property
    def functions(self) -> list[tuple[str, str]]:
        """Each function's graph and role, in the order of loading."""
        ranking = [(self.ranking, role) for role in GRAPHS[self.ranking].ranking_roles]
        completing = [(self.completion, GRAPHS[self.completion].predicting_role)] if self.completion else []
        return list(dict.fromkeys(ranking + completing))


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """An estimate in bytes, for one size of the library's calls and caches. `total` adds the four parts before it."""

    functions: tuple[str, ...]
    tokens_per_call: int
    predictions: int
    """How many next-token distributions are kept between keystrokes."""
    load: int
    call: int
    caches: int
    lexicon: int = 0
    total: int
    weights: int
    """As stored. They are mapped, and so are no part of the total."""
    fits: bool | None
    """Whether the total is within what a keyboard has left. None if it is, but what is not known could undo that."""
    verdict: str
    """That as a sentence, with the lever if it does not fit."""
    methods: Mapping[str, str]
    """For each part and for `weights`, how it was found."""


def head_bytes(config: ModelConfig, shapes: Iterable[tuple[int, ...]]) -> int:
    """Give the FP32 size of the output head: the largest weight with a row or a column for each token."""
    return 4 * max((math.prod(shape) for shape in shapes if config.vocab_size in shape), default=0)


def _least_bytes_per_token(width: int) -> int:
    """No graph takes less than the table, two copies of a call's logits, and the predictions."""
    return 4 * (width + 3 * _TOKENS[0] + _SPARE_PREDICTIONS + _WORD_ENDS)


def fitting_vocabulary(config: ModelConfig) -> int:
    """Give a decoder's own vocabulary if it can fit a keyboard, or else a smaller one that does, or else 0."""
    cache = _kv_bytes(config, min(config.context_length, TrainingSetup.context_length))
    room, each = KEYBOARD_BYTES - RUNTIME_BYTES - _WORD_LIST - cache, _least_bytes_per_token(config.d_model)
    if config.vocab_size * each <= room:
        return config.vocab_size
    return max(0, (room - max(cache // 4, 1_000_000)) // each // 500 * 500)  # a call also has its activations


def table_lever(config: ModelConfig, table: int) -> str:
    fitting = fitting_vocabulary(config) if config.is_decoder else 0
    return (
        f"choose a model with a smaller vocabulary or width, as its table of {config.vocab_size:,} × "
        f"{table // (4 * config.vocab_size):,} takes {size_text(table)} to load under any recipe"
    ) + f" (`vpack train --from MODEL --vocabulary {fitting}` cuts this one for a keyboard)" * (
        0 < fitting < config.vocab_size
    )


class Estimator:
    """Estimates one release, from the runners of the graphs that it ships."""

    def __init__(
        self,
        backend: Backend,
        runners: Mapping[str, GraphRunner],
        tensors: Sequence[TensorRecord],
        readings: bool,
        lexicon: LexiconRecord | None,
    ) -> None:
        self._backend, self._runners, self._tensors = backend, runners, tensors
        self.graphs = SwiftGraphs.of(runners)
        self._lexicon = lexicon.searched_bytes if lexicon and self.graphs.completion else 0
        self._converts = bool(lexicon and lexicon.readings and self.graphs.completion)
        self._config = runners[self.graphs.ranking].config
        self._table = head_bytes(self._config, (tensor.shape for tensor in tensors))
        self._decoded = 0 if backend.maps_weights else _fp32_bytes(tensors)
        self._untried = [each for each in tensors if backend.maps_weights and each.format not in _MAPPED_FORMATS]
        # Each graph has a KV cache for the text, and ranking has another for a reading's prompt.
        holders = [*dict.fromkeys(filter(None, self.graphs)), *[self.graphs.ranking] * readings]
        self._kv_caches = sum(map(self._kv_cache, holders))

        first, *others = self.graphs.functions
        self.loads = {first: RUNTIME_BYTES + self._table + self._decoded}
        """For each function, the free memory that it needs to load after those before it."""
        self.loads |= {
            (graph, role): round(_SECOND_HEAD * self._table) * runners[graph].predicts(role) for graph, role in others
        }
        self.problem: str | None = None
        """Why the calls have no estimate, if they have none."""
        try:
            fewest, most = (max(self._call(*each, n) for each in self.loads) for n in (_TOKENS[0], _TOKENS[-1]))
        except NoEstimateError as error:
            fewest, most, self.problem = 0, 0, f"no estimate ({error})"
        # A call's peak is convex in its tokens, so the line between the two ends is never below it.
        calls = np.interp(_TOKENS, (_TOKENS[0], _TOKENS[-1]), (fewest, most))
        self.choices = list(map(self._footprint, _TOKENS, map(math.ceil, calls)))
        """From the smallest up."""

    def within(self, budget: int) -> Footprint:
        """Give the largest choice that the budget allows, or else the smallest, as the Swift library does."""
        return next((each for each in reversed(self.choices) if each.total <= budget), self.choices[0])

    def lever(self, total: int, limit: int) -> str:
        """Say what would bring a total within a limit."""
        config = self._config
        least = RUNTIME_BYTES + _least_bytes_per_token(self._table // (4 * config.vocab_size)) * config.vocab_size
        if total - self._lexicon <= limit:
            return f"give --lexicon a shorter list, as its words take {size_text(self._lexicon)}"
        if least < limit < least + self._decoded:
            return "choose --backend coreml, whose weights are known to be mapped"
        if least < limit and self.graphs != ("rank", "rank") and config.is_decoder:
            return "choose --graphs rank, which loads one function and keeps its calls small"
        if least < limit and config.context_length > MIN_CONTEXT:
            return f"choose a shorter --context-length than {config.context_length}"
        return table_lever(config, self._table)

    def _footprint(self, tokens: int, call: int) -> Footprint:
        config, (first, *others) = self._config, self.loads.values()
        load = first - self._table + max(self._table, sum(others))  # the first table is freed before the next loads
        predictions = min(tokens + _SPARE_PREDICTIONS, _MAX_PREDICTIONS) if self.graphs.completion else 0
        caches = self._kv_caches + (predictions and predictions + _WORD_ENDS) * 4 * config.vocab_size
        caches += _CONVERSION_BYTES * self._converts
        total = load + call + caches + self._lexicon
        fits, verdict = self._verdict(total)
        # Only a trie can be split anywhere. A row of another graph may be as long as the context.
        longest = tokens if {graph for graph, _ in self.loads} == {"rank"} else max(tokens, config.context_length)
        kept = [f"keys and values for a context of {config.context_length}"] * bool(self._kv_caches)
        kept += ["a conversion"] * self._converts
        return Footprint(
            functions=tuple(" ".join(function).removesuffix(" main") for function in self.loads),
            tokens_per_call=tokens,
            predictions=predictions,
            load=load,
            call=call,
            caches=caches,
            lexicon=self._lexicon,
            total=total,
            weights=sum(tensor.bytes for tensor in self._tensors),
            fits=fits,
            verdict=verdict,
            methods={
                "load": f"{counted(len(self.loads), 'function')}; extrapolated from one model on one iPhone",
                "call": self.problem or f"up to {longest} tokens; worked out from the saved program",
                "caches": ", ".join(kept + [counted(predictions, "prediction")] * bool(predictions)),
                "lexicon": "its words, since each search reads many of them; its readings are not counted",
                "weights": self._weights_method(),
            },
        )

    def _verdict(self, total: int) -> tuple[bool | None, str]:
        size, room = f"An estimated {size_text(total)}", f"the {KEYBOARD_BYTES / 1e6:g} MB that a keyboard has left"
        if total > KEYBOARD_BYTES:
            return False, f"{size} does not fit {room}. To fit, {self.lever(total, KEYBOARD_BYTES)}."
        if self.problem:
            return None, f"{size} leaves out the calls, so it is not known whether it fits {room}."
        if total + _fp32_bytes(self._untried) > KEYBOARD_BYTES:
            return None, f"{size} fits {room} only if a phone maps these formats. To be sure, choose --recipe int8-b32."
        return True, f"{size} fits {room}."

    def _call(self, graph: str, role: str, tokens: int) -> int:
        """Try one row as long as the context, and the most rows. The KV cache that goes in is among the caches."""
        runner, peaks = self._runners[graph], list[int]()
        inputs = runner.promised(role).inputs
        has_rows = any(isinstance(tensor.shape[0], Axis) for tensor in inputs if tensor.name == "input_ids")
        length = runner.config.context_length
        most_rows = {"B": MAX_ROWS, "T": math.ceil(max(tokens, length) / MAX_ROWS)}
        for rows in ({"B": 1}, most_rows)[: 1 + has_rows]:
            sizes = {"N": tokens, "R": tokens, "S": 1, **rows}
            shapes = {
                runner.renamed_inputs.get(tensor.name, tensor.name): tuple(
                    sizes.get(size.name, size.high or 1) if isinstance(size, Axis) else size for size in tensor.shape
                )
                for tensor in inputs
            }
            peaks.append(self._backend.estimate_call(runner.program, runner.functions[role], shapes).peak)
        return max(peaks) - self._kv_cache(graph)

    def _kv_cache(self, graph: str) -> int:
        return _kv_bytes(self._config, self._config.context_length) if GRAPHS[graph].keeps_cache else 0

    def _weights_method(self) -> str:
        if self._decoded:
            return f"no phone has shown how {self._backend.title} holds them, so loading counts them as decoded"
        if untried := self._untried:
            return (
                f"taken to be mapped, which is not known of {listed(sorted({each.format for each in untried}), 3)}; "
                f"decoded, they would add {size_text(_fp32_bytes(untried))}"
            )
        return "mapped from their file, which iOS does not count"


def _kv_bytes(config: ModelConfig, slots: int) -> int:
    return 2 * 4 * math.prod(config.cache_shape(slots))


def _fp32_bytes(tensors: Iterable[TensorRecord]) -> int:
    return sum(4 * math.prod(tensor.shape) for tensor in tensors if tensor.bytes)
