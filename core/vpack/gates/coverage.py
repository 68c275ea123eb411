"""Compare every output of the calls that cover a signature with what a forward pass gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from vpack.gates.expected import ForwardPass
from vpack.graphs.checks.base import CallGroup, Expected
from vpack.graphs.checks.calls import CallPlan, PlacedCall, cache_part
from vpack.graphs.checks.tolerance import comparable_outputs, compare
from vpack.graphs.engine import Caches, GraphRunner, caches_read_by
from vpack.parallel import map_threads
from vpack.types import Array, Compared

_OWN_CACHES = "the graph's own caches"
_PLAIN_CACHES = "the plain forward pass's caches"


class _Sequence(NamedTuple):
    """A forward pass over one sequence. Logits take much memory, so those before `first` are dropped."""

    first: int
    logits: Array
    logsumexp: Array
    caches: Array | None


class Coverage:
    """The planned calls, with what a forward pass expects of them."""

    def __init__(self, plan: CallPlan, forward: ForwardPass, compared: Compared, traced_by_plugin: bool) -> None:
        self._plan, self._against, self._compared = plan, forward.name, compared
        self._traced_by_plugin = traced_by_plugin
        places = np.concatenate([placed.places.reshape(-1, 2) for placed in plan.calls])

        def read(number: int) -> _Sequence:
            ids = plan.sequences[number]
            first = int(places[places[:, 0] == number, 1].min(initial=len(ids) - 1))
            logits, caches = forward.read(ids)
            logits = logits[first:].copy() if first else logits
            return _Sequence(first, logits, np.array([_logsumexp(row) for row in logits]), caches)

        self._passes = map_threads(read, range(len(plan.sequences)))

    def groups(self, runner: GraphRunner) -> Iterator[CallGroup]:
        source = cache(partial(self._cache_source, runner))
        for placed in self._plan.calls:
            if (call := placed.call).graph == runner.graph:
                yield CallGroup(call.name, partial(self._run, runner, placed, source), placed.places[..., 0].size)

    def _cache_source(self, runner: GraphRunner) -> tuple[Caches, str]:
        """Choose the source of correct KV caches, with its name. A plugin's own cache layout is checked by using it."""
        plain = (lambda number: np.asarray(self._passes[number].caches)), _PLAIN_CACHES
        if self._passes[0].caches is not None and (not self._traced_by_plugin or self._can_read(runner, plain)):
            return plain
        return caches_read_by(runner, self._plan.sequences), _OWN_CACHES

    def _can_read(self, runner: GraphRunner, source: tuple[Caches, str]) -> bool:
        """Tell whether the graph's outputs are right with these caches. If so, it must also write the same layout."""
        roles = [role for role in runner.functions if runner.predicts(role)]
        predicting = (each for each in self._plan.calls if each.call.graph == runner.graph and each.call.role in roles)
        fullest = max(predicting, key=lambda each: max(cache.rows[0].length for cache in each.call.caches.values()))
        results = (each for each in self._run(runner, fullest, lambda: source) if not each.output.startswith("new_"))
        return all(compare(each.expected, each.actual).passed for each in results)

    def _run(
        self, runner: GraphRunner, placed: PlacedCall, source: Callable[[], tuple[Caches, str]]
    ) -> Iterator[Expected]:
        def caches(number: int) -> Array:
            return source()[0](number)  # only asked for by a function that has caches

        call, inputs = placed.call, placed.call.inputs(runner.config, caches)
        outputs = runner.run(call.role, inputs)
        # A plugin's graph may leave anything in the slots after the last token; vpack's own leaves what was there.
        unused = outputs if self._traced_by_plugin else {f"new_{name}": inputs[name] for name in call.caches}
        truth = _ExpectedOutputs(placed, self._passes, caches, unused)
        promised = runner.promised(call.role).outputs
        expected = {each.name: _OUTPUTS[each.name](truth, each.name, len(each.shape)) for each in promised}
        actual = comparable_outputs({name: outputs[name] for name in expected}, self._compared)
        for name, wanted in comparable_outputs(expected, self._compared).items():
            against = source()[1] if name.startswith("new_") else self._against
            yield Expected(call.name, against, name, wanted, actual[name])


class _ExpectedOutputs:
    """The expected outputs of one call. Each method takes the output's name and rank."""

    def __init__(
        self, placed: PlacedCall, passes: Sequence[_Sequence], caches: Caches, unused: Mapping[str, Array]
    ) -> None:
        self._inputs, self._places = placed.call.integers, placed.places
        self._passes, self._caches, self._unused = passes, caches, unused
        # Where the call predicts: at a trie's rows, or after the last token of each row.
        self._rows = self._places[0][self._inputs["rows"]] if "rows" in self._inputs else self._places[:, -1]

    def logits(self, name: str, rank: int) -> Array:
        return self._at(self._places if rank == 3 else self._rows, lambda each, row: each.logits[row])

    def logsumexp(self, name: str, rank: int) -> Array:
        return self._at(self._rows, lambda each, row: each.logsumexp[row])

    def allowed_logits(self, name: str, rank: int) -> Array:
        return self.logits(name, rank)[:, self._inputs["allowed"]]

    def target_logprobs(self, name: str, rank: int) -> Array:
        inputs = self._inputs
        places = self._rows[inputs["target_rows"]] if "target_rows" in inputs else self._places
        targets = iter(np.ravel(inputs["targets"]))
        return self._at(places, lambda each, row: each.logits[row, next(targets)] - each.logsumexp[row])

    def new_tokens(self, name: str, rank: int) -> Array:
        """Keys or values [L, B, H, T, E]."""
        places = self._places.reshape(-1, 2).tolist()
        slots = [cache_part(self._caches(number), name)[:, :, at] for number, at in places]
        return np.array(slots).reshape(*self._places.shape[:2], *slots[0].shape).transpose(2, 0, 3, 1, 4)

    def whole_cache(self, name: str, rank: int) -> Array:
        (number, last), whole = self._places[0, -1].tolist(), self._unused[name].copy()
        whole[:, 0, :, : last + 1] = cache_part(self._caches(number), name)[:, :, : last + 1]
        return whole

    def _at(self, places: Array, take: Callable[[_Sequence, int], Array]) -> Array:
        found = [take(self._passes[n], at - self._passes[n].first) for n, at in places.reshape(-1, 2).tolist()]
        return np.array(found).reshape(*places.shape[:-1], *found[0].shape)


# An output that is not here raises, so none goes unchecked.
_OUTPUTS: Mapping[str, Callable[[_ExpectedOutputs, str, int], Array]] = {
    "logits": _ExpectedOutputs.logits,
    "logsumexp": _ExpectedOutputs.logsumexp,
    "allowed_logits": _ExpectedOutputs.allowed_logits,
    "target_logprobs": _ExpectedOutputs.target_logprobs,
    "new_key": _ExpectedOutputs.new_tokens,
    "new_value": _ExpectedOutputs.new_tokens,
    "new_key_cache": _ExpectedOutputs.whole_cache,
    "new_value_cache": _ExpectedOutputs.whole_cache,
}


def _logsumexp(logits: Array) -> float:
    peak = float(logits.max())
    return peak + float(np.log(np.exp(logits - peak).sum(dtype=np.float64)))
