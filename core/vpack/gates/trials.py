"""What each graph must get right, as calls on a saved package."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from vpack.contracts.arrays import Array
from vpack.gates.cases import (
    FORK,
    SHORT,
    Cases,
    Finding,
    Observed,
    Same,
    Trial,
    case_trials,
    next_tokens,
    observed_scores,
    with_garbage,
)
from vpack.graphs.signatures import MAX_ALLOWED, MAX_BATCH, MAX_NODES, MAX_TARGETS
from vpack.inference.engines import BatchEngine, Branch, RankEngine
from vpack.inference.runner import GraphRunner
from vpack.inference.snapshot import EMPTY, Snapshot, prefix_inputs
from vpack.inference.tokens import Ids, log_softmax
from vpack.inference.trie import pack_trie

Caches = tuple[Array, Array]


class _Trials:
    def __init__(self, runner: GraphRunner, cases: Cases) -> None:
        self.runner, self.config, self.cases, self.long = runner, runner.config, cases, cases.long

    def __iter__(self) -> Iterator[Trial]:
        raise NotImplementedError

    def _dirty_prefix(self, snapshot: Snapshot, slots: int) -> dict[str, Array]:
        prefix = prefix_inputs(self.config, snapshot)
        dirty = {
            name: with_garbage(prefix[name], [len(snapshot.ids)], slots) for name in ("prefix_key", "prefix_value")
        }
        return prefix | dirty


class StatelessTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        return case_trials(self.cases, lambda ids: self.runner.run("main", {"input_ids": [ids]})["logits"][0], False)


class KeyValueTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        yield from (Trial(name, partial(self._token_by_token, name, ids)) for name, ids in self.cases.stepped.items())
        yield Trial("chunks of 1, 3 and the rest", self._chunks)
        yield from case_trials(self.cases, lambda ids: self._read(ids)[0], False)
        yield Trial("branches A, B, A", self._branches)

    def _read(self, ids: Ids, position: int = 0, caches: Caches | None = None) -> tuple[Array, Caches]:
        keys, values = caches or np.zeros((2, *self.config.cache_shape(len(self.long))), np.float32)
        call = {"input_ids": [ids], "key_cache": keys, "value_cache": values, "position": [position]}
        output = self.runner.run("main", call)
        return output["logits"][0], (output["new_key_cache"], output["new_value_cache"])

    def _token_by_token(self, name: str, ids: Ids) -> Iterator[Finding]:
        caches, rows = None, []
        for position, token in enumerate(ids):
            logits, caches = self._read((token,), position, caches)
            rows.append(logits)
        yield Observed(name, ids, 0, len(ids), np.concatenate(rows))

    def _chunks(self) -> Iterator[Finding]:
        caches, last = None, len(self.long) - 1
        for start, end in ((0, 1), (1, 4), (4, last)):
            logits, caches = self._read(self.long[start:end], start, caches)
            yield Observed("chunks of 1, 3 and the rest", self.long, start, end - start, logits)
        logits, caches = self._read(self.long[last:], last, caches)
        yield Observed("the last slot", self.long, last, 1, logits)
        branch = self.cases.branch(1)  # every later slot now holds a stale token
        for start, end in ((FORK, FORK + 2), (FORK + 2, SHORT)):
            logits, caches = self._read(branch[start:end], start, caches)
            yield Observed("a rewind", branch, start, end - start, logits)

    def _branches(self) -> Iterator[Finding]:
        _, (keys, values) = self._read(self.long[:FORK])
        first, results = self.long[:SHORT], []
        for ids in (first, self.cases.branch(1), first):
            results.append(self._read(ids[FORK:], FORK, (keys, values))[0])
            yield Observed("branches A, B, A", ids, FORK, SHORT - FORK, results[-1])
        # Each runtime also fails any call that writes to an input.
        yield Same("inputs unchanged", results[0], results[2])
        dirty = (with_garbage(keys, [FORK], len(self.long)), with_garbage(values, [FORK], len(self.long)))
        yield Same("garbage in unused slots", results[0], self._read(first[FORK:], FORK, dirty)[0])


class RankTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        yield Trial("the largest trie", self._largest)
        yield from case_trials(self.cases, self._chain, True)
        yield Trial("the last position", self._last_position)
        yield from (Trial("random tries", partial(self._random, seed)) for seed in range(3))

    def _chain(self, ids: Ids) -> Array:
        return RankEngine(self.runner).score(EMPTY, ids[:1], [next_tokens(ids)]).tails[0]

    def _trie(self, case: str, snapshot: Snapshot, shared: Ids, tails: Sequence[Ids], slots: int) -> Iterator[Finding]:
        trie, context = pack_trie(len(snapshot.ids), shared, tails), snapshot.ids + shared
        output = self.runner.run("main", trie.inputs() | self._dirty_prefix(snapshot, slots))
        for tail, path in zip(tails, trie.paths, strict=True):
            yield observed_scores(case, context + tail[:-1], len(context) - 1, tail, output["target_logprobs"][path])

    def _random(self, seed: int) -> Iterator[Finding]:
        """Few distinct tokens, so that candidates share beginnings and some are prefixes of others."""
        random = np.random.default_rng(seed)
        alphabet = self.cases.draw(random, 3)
        tails = {tuple(alphabet[at] for at in random.integers(3, size=random.integers(1, 6))) for _ in range(7)}
        cached = (0, 2, FORK - 1)[seed]
        snapshot = RankEngine(self.runner).prefill(EMPTY, self.long[:cached])
        yield from self._trie("random tries", snapshot, self.long[cached:FORK], sorted(tails), cached + 1 + seed)

    def _last_position(self) -> Iterator[Finding]:
        snapshot = RankEngine(self.runner).prefill(EMPTY, self.long[:-1])
        yield from self._trie("the last position", snapshot, self.long[-1:], [self.long[1:2]], len(self.long))

    def _largest(self) -> Iterator[Finding]:
        """The most nodes, rows and targets of one call: long branches from one root, two targets at each node."""
        random, depth = np.random.default_rng(0), min(len(self.long) - 1, 90)
        lengths = [min(depth, MAX_NODES - 1 - used) for used in range(0, MAX_NODES - 1, depth)]
        root, inputs, positions, ends, paths = self.long[:1], [self.long[0]], [0], [MAX_NODES], []
        for length in lengths:
            paths.append((len(inputs), self.cases.draw(random, length)))
            inputs, positions = inputs + list(paths[-1][1]), positions + list(range(1, length + 1))
            ends += [len(inputs)] * length
        per_row, targets = MAX_TARGETS // MAX_NODES, self.cases.draw(random, MAX_TARGETS)
        rows = list(range(MAX_NODES))[::-1]  # backwards, so that an index into them is not a node's own
        nodes = {"input_ids": [inputs], "positions": [positions], "subtree_end": [ends]}
        call = {**nodes, "rows": rows, "target_rows": rows * per_row, "targets": targets}
        scores = self.runner.run("main", call | prefix_inputs(self.config, EMPTY))["target_logprobs"]
        for first, path in paths:
            for offset in range(first, MAX_TARGETS, MAX_NODES):
                part = slice(offset, offset + len(path))
                yield observed_scores("the largest trie", root + path, 1, targets[part], scores[part])


class BatchTrials(_Trials):
    def __iter__(self) -> Iterator[Trial]:
        yield Trial("the ends of the ranges", self._limits)
        yield from case_trials(self.cases, self._chain, True)
        yield Trial("ragged rows", self._ragged)
        yield Trial("rows regrouped", self._regrouped)

    def _chain(self, ids: Ids) -> Array:
        return BatchEngine(self.runner).score(EMPTY, ids[:1], [next_tokens(ids)]).tails[0]

    def _step(self, case: str, branches: Sequence[Branch], allowed: Ids, slots: tuple[int, int]) -> Iterator[Finding]:
        """One step through `logits` and through `scored`, with garbage in every masked slot of P and S."""
        call = dict(BatchEngine(self.runner).step_inputs(branches))
        lengths: list[int] = call["position"]  # type: ignore[assignment]
        call |= self._dirty_prefix(branches[0].snapshot.rewound(len(branches[0].snapshot.ids) - lengths[0]), slots[0])
        call |= {name: with_garbage(np.asarray(call[name]), lengths, slots[1]) for name in ("key_cache", "value_cache")}
        full = self.runner.run("logits", call)
        few = self.runner.run("scored", call | {"allowed": allowed})
        for row, (snapshot, ids) in enumerate(branches):
            sequence, scores = snapshot.ids + ids, few["allowed_logits"][row] - few["logsumexp"][row]
            last = len(sequence) - 1
            yield Observed(f"{case}: logits", sequence, last, 1, full["logits"][row][None])
            yield Observed(
                f"{case}: scored", sequence, last, 1, scores[None], lambda x: log_softmax(x)[:, list(allowed)]
            )
        yield Same(f"{case}: scored", full["logits"][:, list(allowed)], few["allowed_logits"], False)
        for name in ("new_key", "new_value"):  # those of `logits` are proved by use, in the regrouped rows
            yield Same(f"{case}: scored", full[name], few[name], False)

    def _ragged(self) -> Iterator[Finding]:
        """The most rows and allowed tokens, with caches of every length from none."""
        engine, sequences = BatchEngine(self.runner), [self.cases.branch(number) for number in range(3)]
        trunk = engine.prefill(engine.prefill(EMPTY, self.long[:1]), self.long[1:FORK])
        read = [engine.prefill(trunk, ids[FORK:]) for ids in sequences]
        branches = []
        for row in range(MAX_BATCH):
            length = SHORT - 2 - row % (SHORT - FORK - 1)
            branches.append(Branch(read[row % 3].rewound(length), sequences[row % 3][length : length + 2]))
        allowed = tuple(np.random.default_rng(0).integers(self.config.vocab_size, size=MAX_ALLOWED).tolist())
        yield from self._step("ragged rows", branches, allowed, (FORK + 2, SHORT))

        rows = [sequences[row % 3] for row in range(MAX_BATCH)]
        targets = [self.cases.draw(np.random.default_rng(row), 5) for row in range(MAX_BATCH)]
        call = {"input_ids": [ids[FORK : FORK + 5] for ids in rows], "targets": targets}
        scores = self.runner.run("score", call | self._dirty_prefix(trunk, SHORT))["target_logprobs"]
        for ids, wanted, actual in zip(rows, targets, scores, strict=True):
            yield observed_scores("ragged rows: score", ids, FORK, wanted, actual)

    def _regrouped(self) -> Iterator[Finding]:
        """As in a beam search: between steps, rows are dropped, copied and put in another order."""
        engine, sequences = BatchEngine(self.runner), [self.cases.branch(number) for number in range(3)]
        rows = [(ids, engine.prefill(EMPTY, ids[: FORK + extra])) for extra, ids in enumerate(sequences)]
        for order in ((0, 1, 2), (2, 0, 2, 1), (3, 1), (1, 0, 0)):
            rows = [rows[at] for at in order]
            steps = engine.advance([Branch(snapshot, (ids[len(snapshot.ids)],)) for ids, snapshot in rows])
            rows = [(ids, step.snapshot) for (ids, _), step in zip(rows, steps, strict=True)]
            for (ids, snapshot), step in zip(rows, steps, strict=True):
                yield Observed("rows regrouped", ids, len(snapshot.ids) - 1, 1, step.logits[None])

    def _limits(self) -> Iterator[Finding]:
        length, case = len(self.long), "the ends of the ranges"
        read, allowed = BatchEngine(self.runner).prefill(EMPTY, self.long), self.long[1:2]
        last = Branch(read.rewound(length - 1), self.long[-1:])
        yield from self._step(case, [Branch(EMPTY, self.long)], allowed, (1, 1))  # T
        yield from self._step(case, [last], allowed, (length, 1))  # P
        yield from self._step(case, [last, Branch(EMPTY, self.long[:1])], allowed, (1, length))  # S
        dirty = self._dirty_prefix(read.rewound(FORK), length)
        added = self.runner.run("prefix", {"input_ids": [self.long[FORK : SHORT - 1]], **dirty})
        again = read.rewound(FORK).extended(
            self.long[FORK : SHORT - 1], added["new_key"][:, 0], added["new_value"][:, 0]
        )
        call = {"input_ids": [self.long[SHORT - 1 : SHORT]], "targets": [allowed], **self._dirty_prefix(again, length)}
        scores = self.runner.run("score", call)["target_logprobs"][0]
        yield observed_scores(f"{case}: prefix, score", self.long, SHORT - 1, allowed, scores)


TRIALS: dict[str, type[_Trials]] = {
    "stateless": StatelessTrials,
    "kv": KeyValueTrials,
    "rank": RankTrials,
    "batch": BatchTrials,
}
