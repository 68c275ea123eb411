"""probes.json: inputs with the outputs that the saved packages gave, to replay anywhere without a plugin.

They are the only check that Core ML gets, so they include every call with which the gates cover a function's
input domain. KV caches are not stored, but recomputed by running the package.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from vpack.errors import InputError
from vpack.graphs.checks.base import checks_for
from vpack.graphs.checks.calls import CallPlan
from vpack.graphs.checks.tolerance import Agreement, compare
from vpack.graphs.engine import EMPTY
from vpack.graphs.rank.checks import PackedRank
from vpack.io.folders import MANIFEST, PROBES
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_text, read_json
from vpack.model.tokens import Ids
from vpack.parallel import map_threads, single_threaded
from vpack.release.folder import Release
from vpack.release.manifest import Manifest
from vpack.release.recorded_calls import CallRecorder, RecordedCall, call_problem, varied_calls, with_likely_targets
from vpack.release.report import Check
from vpack.types import Allowance, Array, FixtureTexts, Forward, Pool

FORMAT, VERSION = "vpack_probes", 2
_POOLS, _SAMPLED_TOKENS = 3, 64


@dataclass(frozen=True)
class Tokenized:
    text: str
    ids: Ids


@dataclass(frozen=True, kw_only=True)
class Probes:
    format: str = FORMAT
    format_version: int = VERSION
    tokenization: tuple[Tokenized, ...]
    pools: tuple[Pool, ...]
    sequence: Ids
    """`context_length + 1` tokens, which are scored whole and also step by step."""
    sampled_tokens: Ids
    """The tokens whose log-probabilities are stored at each step."""
    expected: dict[str, dict[str, tuple[float, ...]]]
    """For each graph and case, log-probabilities."""
    rank: tuple[PackedRank, ...]
    texts: FixtureTexts
    """The language's texts, from which compiling writes the client documents again without the source."""
    call_sequences: tuple[Ids, ...] = ()
    calls: tuple[RecordedCall, ...] = ()
    """Format version 1 has neither these nor `call_sequences`."""


def write_probes(release: Release, texts: FixtureTexts, plan: CallPlan, forward: Forward) -> None:
    """Write probes.json. Every output comes from the saved packages; `forward` only helps to choose inputs."""
    vocabulary, sequence = release.manifest.config.vocab_size, plan.sequences[0] + plan.sequences[0][1:2]
    probes = Probes(
        tokenization=tuple(Tokenized(text, tuple(release.tokenizer.encode(text))) for text in texts.tokenization),
        pools=texts.scoring[:_POOLS],
        sequence=sequence,
        sampled_tokens=tuple(range(0, vocabulary, -(-vocabulary // _SAMPLED_TOKENS))),
        expected={},
        texts=texts,
        rank=tuple(filter(None, _packed_ranks(release, texts.scoring))),
    )
    cases = list(_cases(release, probes))
    for (graph, case, _), values in zip(cases, map_threads(lambda case: case[2](), cases), strict=True):
        probes.expected.setdefault(graph, {})[case] = tuple(values.tolist())
    calls = (call for call in varied_calls(plan) if call.graph in release.manifest.graphs)
    recorder = CallRecorder(release, plan.sequences)
    recorded = tuple(map_threads(lambda call: recorder.record(with_likely_targets(call, sequence, forward)), calls))
    probes = replace(probes, call_sequences=plan.sequences, calls=recorded)
    (release.root / PROBES).write_text(json_text(probes, indent=None) + "\n", encoding="utf-8")


def read_probes(folder: Path) -> Probes:
    document = read_json(path := folder / PROBES)
    require_format(document, FORMAT, VERSION, path)
    return parse_record(Probes, document, path)


def replay_probes(release: Release) -> list[Check]:
    """Replay the release's stored probes on its runtime, and compare the outputs under the strict rule."""
    probes = read_probes(release.root)
    _check_usable(probes, release.manifest, release.root / PROBES)
    wrong = [row for row in probes.tokenization if tuple(release.tokenizer.encode(row.text)) != row.ids]
    error = f"{len(wrong)} texts get other ids, such as {wrong[0].text!r}" if wrong else None
    checks = [Check("tokenization", error=error, figures={"values": len(probes.tokenization)})]
    replays = list(_replays(release, probes))
    with single_threaded():
        checks += map_threads(lambda replay: _checked(replay, release.manifest.allowance), replays)
    return checks + [
        Check("any", graph, PROBES, "it has no probe; restore the file") for graph in _unprobed(release, probes)
    ]


def replay_on_both(first: Release, second: Release) -> list[Agreement]:
    """Run one release's probes on both, for the graphs that both have, and compare the two runtimes' outputs."""
    source, probes = max(((each, read_probes(each.root)) for each in (first, second)), key=lambda p: len(p[1].calls))
    _check_usable(probes, source.manifest, source.root / PROBES)
    ours, theirs = ({(each.graph, each.case): each for each in _replays(side, probes)} for side in (first, second))

    def agreement(key: tuple[str, str]) -> Agreement:
        return _agreement(ours[key].outputs(), theirs[key].outputs(), source.manifest.allowance)

    with single_threaded():
        return map_threads(agreement, [key for key in ours if key in theirs])


@dataclass(frozen=True)
class _Replay:
    graph: str
    case: str
    run: Callable[[], Array]
    """Gives the values of all the expected outputs, one after another."""
    expected: Mapping[str, Sequence[float]]

    def outputs(self) -> dict[str, Array]:
        parts = np.split(self.run(), np.cumsum([len(values) for values in self.expected.values()])[:-1])
        return dict(zip(self.expected, parts, strict=False))


def _replays(release: Release, probes: Probes) -> Iterator[_Replay]:
    graphs, recorder = release.manifest.graphs, CallRecorder(release, probes.call_sequences)
    for graph, case, run in _cases(release, probes):
        if case in probes.expected.get(graph, ()):
            yield _Replay(graph, case, run, {"": probes.expected[graph][case]})
    for index, packed in enumerate(probes.rank if "rank" in graphs else ()):
        yield _Replay("rank", f"packed {index}", partial(_replay_packed, release, packed), {"": packed.target_logprobs})
    for call in probes.calls:
        if call.graph in graphs:
            expected = {name: output.values for name, output in call.outputs.items()}
            yield _Replay(call.graph, call.name, partial(recorder.replay, call), expected)


def _unprobed(release: Release, probes: Probes) -> Iterator[str]:
    called = {(call.graph, call.role) for call in probes.calls}
    for graph, entry in release.manifest.graphs.items():
        lacks_calls = probes.format_version > 1 and any((graph, role) not in called for role in entry.functions)
        if lacks_calls or not probes.expected.get(graph):
            yield graph


def _check_usable(probes: Probes, manifest: Manifest, path: Path) -> None:
    config, tokens = manifest.config, chain(probes.sequence, probes.sampled_tokens, *probes.call_sequences)
    if len(probes.sequence) != config.context_length + 1:
        cause = f"its sequence has {len(probes.sequence)} tokens, not {config.context_length + 1}"
    elif not all(0 <= token < config.vocab_size for token in tokens):
        cause = f"it has a token outside the vocabulary of {config.vocab_size}"
    elif not (probes.sampled_tokens and probes.pools):
        cause = "it has no pools or no sampled tokens"
    elif problems := [why for call in probes.calls if (why := call_problem(call, probes.call_sequences, manifest))]:
        cause = problems[0]
    else:
        return
    raise InputError(f"{path}: does not fit {MANIFEST}, as {cause}; restore both files")


def _checked(replay: _Replay, allowance: Allowance) -> Check:
    expected = {name: np.array(values) for name, values in replay.expected.items()}
    try:
        agreement = _agreement(expected, replay.outputs(), allowance)
    except InputError as error:
        return Check(replay.case, replay.graph, PROBES, str(error))
    return Check(replay.case, replay.graph, PROBES, None if agreement.passed else str(agreement), agreement.figures())


def _agreement(expected: Mapping[str, Array], found: Mapping[str, Array], allowance: Allowance) -> Agreement:
    parts = (compare(values, found[name]).widened(allowance.of(name)) for name, values in expected.items())
    return sum(parts, Agreement())


def _cases(release: Release, probes: Probes) -> Iterator[tuple[str, str, Callable[[], Array]]]:
    for graph in release.manifest.graphs:
        # This opens the package, before any thread asks for it.
        own = checks_for(release.runner(graph)).probes(probes.sequence, probes.sampled_tokens)
        yield graph, "whole context", partial(_whole, release, graph, probes.sequence)
        yield graph, "pools", partial(_pools, release, graph, probes.pools)
        if typed := [pool for pool in probes.texts.scoring if pool.reading][:_POOLS]:
            yield graph, "readings", partial(_readings, release, graph, typed)
        yield from ((graph, name, run) for name, run in own.items())


def _whole(release: Release, graph: str, ids: Ids) -> Array:
    return release.engine(graph).score(EMPTY, ids[:1], [ids[1:]]).tails[0]


def _pools(release: Release, graph: str, pools: Sequence[Pool]) -> Array:
    scorer = release.scorer(graph)
    scores = (scorer.score(pool.context, pool.candidates, keep_end=False) for pool in pools)
    return np.concatenate([candidate.token_log_probabilities for each in scores for candidate in each.candidates])


def _readings(release: Release, graph: str, pools: Sequence[Pool]) -> Array:
    scorer = release.scorer(graph)
    scores = (scorer.score(pool.context, pool.candidates, reading=pool.reading, keep_end=False) for pool in pools)
    return np.array([candidate.gen_score for each in scores for candidate in each.candidates], np.float64)


def _packed_ranks(release: Release, pools: Sequence[Pool]) -> Iterator[PackedRank | None]:
    for index, pool in enumerate(pools if "rank" in release.manifest.graphs else ()):
        ids = release.encoder.pool(pool.context, pool.candidates)
        cached = (ids.shared - 1) * (index % 2)  # every other call has its context cached
        yield PackedRank.record(release.runner("rank"), pool, ids.context[: ids.shared], ids.tails, cached)


def _replay_packed(release: Release, call: PackedRank) -> Array:
    return call.replay(release.runner("rank"))
