"""The gates' own calls as probes: their inputs whole, and a sample of every output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vpack.contracts.arrays import Array
from vpack.files.text import to_plain
from vpack.graphs.calls import Call, CallPlan
from vpack.graphs.signatures import MAX_BATCH, graph_signature
from vpack.inference.agreement import comparable_outputs
from vpack.inference.engines import caches_read_by
from vpack.inference.tokens import Ids
from vpack.release.folder import Release
from vpack.release.manifest import Manifest

_SAMPLES = 256


@dataclass(frozen=True)
class SampledOutput:
    places: tuple[int, ...]
    """Indices into the flattened output."""
    values: tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class RecordedCall(Call):
    outputs: Mapping[str, SampledOutput]


def varied_calls(plan: CallPlan, vocabulary: int) -> list[Call]:
    """Give the gates' calls, with a new random token wherever a function has read that place before.

    The gates repeat a few sequences, as each costs a forward pass. A probe needs none, and a slight error shows
    far more at some tokens than at others.
    """
    random, seen, varied = np.random.default_rng(0), set(), {}
    for number, (call, places) in sorted(enumerate(plan.calls), key=lambda pair: -pair[1].places.shape[1]):
        ids = np.array(call.integers["input_ids"])
        for at in np.ndindex(ids.shape):
            if (place := (call.graph, call.role, *places[at].tolist())) in seen:
                ids[at] = random.integers(vocabulary)
            seen.add(place)
        varied[number] = replace(call, integers={**call.integers, "input_ids": ids.tolist()})
    return [varied[number] for number in sorted(varied)]


class CallRecorder:
    """Makes calls on a release. Their caches are what its own graphs make of the sequences."""

    def __init__(self, release: Release, sequences: Sequence[Ids]) -> None:
        self._manifest = release.manifest
        self._runners = {graph: release.runner(graph) for graph in release.manifest.graphs}
        self._caches = {graph: caches_read_by(runner, sequences) for graph, runner in self._runners.items()}

    def record(self, call: Call) -> RecordedCall:
        sampled = {}
        for name, output in self._run(call).items():
            places = _telling_places(output)
            # By way of text, which gives the few digits that FP32 has.
            values = output.astype(np.float32, copy=False).reshape(-1)[places].astype(str)
            sampled[name] = SampledOutput(tuple(places.tolist()), tuple(map(float, values)))
        return RecordedCall(**to_plain(call), outputs=sampled)

    def replay(self, call: RecordedCall) -> Array:
        """Give the values at the recorded places, in their order; none of an output that lacks one of them."""
        outputs, found = self._run(call), [np.empty(0)]
        for name, sample in call.outputs.items():
            if name in outputs and all(0 <= place < outputs[name].size for place in sample.places):
                found.append(outputs[name].reshape(-1)[list(sample.places)])
        return np.concatenate(found)

    def _run(self, call: Call) -> dict[str, Array]:
        runner = self._runners[call.graph]
        outputs = runner.run(call.role, call.inputs(runner.config, self._caches[call.graph]))
        promised = graph_signature(runner.config, call.graph, call.role).outputs
        return comparable_outputs({each.name: outputs[each.name] for each in promised}, self._manifest.compared)


def _telling_places(output: Array) -> Array:
    """Places that reach along every axis from end to end, so that a fault in one row, slot or head is met.

    Half of them then move to the largest or the smallest value of their vector. The strict rule is tightest on
    the largest for an error of scale, and on the smallest for an error of offset.
    """
    if output.size <= _SAMPLES:
        return np.arange(output.size)
    random = np.random.default_rng(0)
    index = [random.permutation(np.linspace(0, size - 1, _SAMPLES).round().astype(int)) for size in output.shape]
    if output.ndim > 1:
        vectors = np.abs(output[tuple(index[:-1])])
        index[-1][2::4], index[-1][3::4] = vectors[2::4].argmax(-1), vectors[3::4].argmin(-1)
    return np.unique(np.append(np.ravel_multi_index(index, output.shape), [0, output.size - 1]))


def misfit(call: RecordedCall, sequences: Sequence[Ids], manifest: Manifest) -> str | None:
    """Say why a stored call cannot be made on this release, if it cannot."""
    if call.role not in getattr(manifest.graphs.get(call.graph), "functions", ()):
        return f"it calls {call.graph}/{call.role}, which the release lacks"
    for values in call.integers.values():
        rows = [row if isinstance(row, list) else [row] for row in values]
        if len({len(row) for row in rows}) > 1 or any(abs(value) >= 2**31 for row in rows for value in row):
            return f"the inputs of {call.name!r} are not arrays of int32"
    for cache in call.caches.values():
        if not (0 < cache.slots <= manifest.config.context_length and 0 < len(cache.rows) <= MAX_BATCH) or not all(
            0 <= number < len(sequences)
            and 0 <= length <= cache.slots
            and 0 <= start <= len(sequences[number]) - length
            for number, start, length in cache.rows
        ):
            return f"a cache of {call.name!r} is not made of its sequences"
    return None
