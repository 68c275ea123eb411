"""The gates' calls, recorded as probes: all of their inputs, and a sample of every output."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from vpack.graphs.checks.calls import Call, CallPlan
from vpack.graphs.checks.tolerance import comparable_outputs
from vpack.graphs.engine import caches_read_by
from vpack.graphs.spec import MAX_ROWS
from vpack.io.text import to_plain
from vpack.model.tokens import Ids
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.types import Array, Forward

_MIN_TOKENS = 1024  # for each function, over all of its calls
_SAMPLES_PER_TOKEN, _MIN_SAMPLES, _MAX_SAMPLES = 24, 96, 1024


@dataclass(frozen=True)
class SampledOutput:
    places: tuple[int, ...]
    """Indices into the flattened output."""
    values: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class RecordedCall(Call):
    outputs: Mapping[str, SampledOutput]


def varied_calls(plan: CallPlan) -> Iterator[Call]:
    """Yield the gates' calls with more varied tokens, as a slight error shows far more at some tokens than at others.

    The gates reuse a few sequences, since each costs a reference forward pass; a probe needs none. So a position that a
    function has read before gets a new random token, and a function that reads few tokens repeats its longest call.
    """
    random = np.random.default_rng(0)
    for _, group in groupby(plan.calls, key=lambda placed: (placed.call.graph, placed.call.role)):
        calls, seen = list(group), set()
        longest = max(calls, key=lambda placed: placed.places.size)
        lacking = _MIN_TOKENS - sum(placed.places[..., 0].size for placed in calls)
        for turn in range(math.ceil(lacking / longest.places[..., 0].size)):
            calls.append(longest._replace(call=replace(longest.call, case=f"other tokens {turn + 1}")))
        for call, places in calls:
            ids = np.array(call.integers["input_ids"])
            for at in np.ndindex(ids.shape):
                if (place := tuple(places[at].tolist())) in seen and place[1]:  # a start token stays
                    ids[at] = plan.tokens[random.integers(len(plan.tokens))]
                seen.add(place)
            yield replace(call, integers={**call.integers, "input_ids": ids.tolist()})


def with_likely_targets(call: Call, trunk: Ids, forward: Forward) -> Call:
    """In long rows, make 4 in 5 targets the likeliest token: the strict rule allows an unlikely one far more error.

    A function that scores rows has no other output to show a fault.
    """
    if "targets" not in call.integers or (targets := np.array(call.integers["targets"])).ndim != 2:
        return call
    prefix = trunk[: np.sum(call.integers["prefix_length"])]
    if len(prefix) >= targets.shape[1]:  # most of each forward pass would go into the prefix
        return call
    likeliest = [
        forward((*prefix, *row))[len(prefix) :].argmax(-1) for row in np.array(call.integers["input_ids"]).tolist()
    ]
    targets = np.where(np.arange(targets.size).reshape(targets.shape) % 5, likeliest, targets)
    return replace(call, integers={**call.integers, "targets": targets.tolist()})


class CallRecorder:
    """Records and replays calls on a release. Their KV caches come from running its graphs on the sequences."""

    def __init__(self, release: Release, sequences: Sequence[Ids]) -> None:
        self._manifest = release.manifest
        self._runners = {graph: release.runner(graph) for graph in release.manifest.graphs}
        self._caches = {graph: caches_read_by(runner, sequences) for graph, runner in self._runners.items()}

    def record(self, call: Call) -> RecordedCall:
        wanted = _SAMPLES_PER_TOKEN * np.size(call.integers["input_ids"])
        sampled = {}
        for name, output in self._run(call).items():
            places = _sample_indices(output, min(max(wanted, _MIN_SAMPLES), _MAX_SAMPLES))
            # Round-trip through text, which keeps only the digits that FP32 needs.
            values = output.astype(np.float32, copy=False).reshape(-1)[places].astype(str)
            sampled[name] = SampledOutput(tuple(places.tolist()), tuple(map(float, values)))
        return RecordedCall(**to_plain(call), outputs=sampled)

    def replay(self, call: RecordedCall) -> Array:
        """Return the values at the recorded indices, in order. An output that is missing or too small gives none."""
        outputs, found = self._run(call), [np.empty(0)]
        for name, sample in call.outputs.items():
            if name in outputs and all(0 <= place < outputs[name].size for place in sample.places):
                found.append(outputs[name].reshape(-1)[list(sample.places)])
        return np.concatenate(found)

    def _run(self, call: Call) -> dict[str, Array]:
        runner = self._runners[call.graph]
        outputs = runner.run(call.role, call.inputs(runner.config, self._caches[call.graph]))
        promised = runner.promised(call.role).outputs
        return comparable_outputs({each.name: outputs[each.name] for each in promised}, self._manifest.compared)


def _sample_indices(output: Array, count: int) -> Array:
    """Choose flat indices that span every axis, so that a fault in any one row, slot or head is sampled.

    The strict rule is tightest near zero, so most then move along the last axis to a small value. Some move to
    the largest, where an error of scale shows best.
    """
    if output.size <= max(count, _MAX_SAMPLES // 2):
        return np.arange(output.size)
    random = np.random.default_rng(0)
    *vector, last = (random.permutation(np.linspace(0, size - 1, count).round().astype(int)) for size in output.shape)
    options = random.integers(output.shape[-1], size=(8, count))
    small = options[np.abs(output[(*vector, options)]).argmin(0), np.arange(count)]
    last = np.where(np.arange(count) % 4, small, last)
    last[1::8] = np.abs(output[tuple(index[1::8] for index in vector)]).argmax(-1)
    return np.unique(np.append(np.ravel_multi_index((*vector, last), output.shape), [0, output.size - 1]))


def call_problem(call: RecordedCall, sequences: Sequence[Ids], manifest: Manifest) -> str | None:
    """Say why a stored call cannot be made on this release, if it cannot."""
    if call.role not in getattr(manifest.graphs.get(call.graph), "functions", ()):
        return f"it calls {call.graph}/{call.role}, which the release lacks"
    for values in call.integers.values():
        rows = [row if isinstance(row, list) else [row] for row in values]
        if len({len(row) for row in rows}) > 1 or any(abs(value) >= 2**31 for row in rows for value in row):
            return f"the inputs of {call.name!r} are not arrays of int32"
    for cache in call.caches.values():
        if not (0 < cache.slots <= manifest.config.context_length and 0 < len(cache.rows) <= MAX_ROWS) or not all(
            0 <= number < len(sequences)
            and 0 <= length <= cache.slots
            and 0 <= start <= len(sequences[number]) - length
            for number, start, length in cache.rows
        ):
            return f"a cache of {call.name!r} is not made of its sequences"
    return None
