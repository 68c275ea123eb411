"""Trace and convert, in parallel, the functions that are not in the cache."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from vpack.backends.protocol import Converted
from vpack.building.cache import Cache
from vpack.building.stand_in import weight_identities, with_stand_ins
from vpack.building.versions import own_code_hash, versions
from vpack.errors import PackageError
from vpack.graphs import GRAPH_ROLES, GRAPHS
from vpack.io.hashes import sha256_json
from vpack.model.weights import name_by_content
from vpack.parallel import worker_count
from vpack.plugins.language import Language
from vpack.processes import in_background
from vpack.release.plan import BuildPlan
from vpack.types import TracedGraph, stored_form

FunctionKey: TypeAlias = tuple[str, str]
"""A graph and a role."""
Functions: TypeAlias = Mapping[FunctionKey, Converted]


@dataclass(frozen=True)
class _Pending:
    function: FunctionKey
    foreign: TracedGraph | None
    """A plugin's trace. vpack's own graphs are traced in the worker, on stand-in weights."""
    cache_key: str


@contextmanager
def converting(
    plan: BuildPlan, language: Language, cache: Cache | None, scratch: Path
) -> Iterator[Callable[[], Functions]]:
    """Start converting, and yield a function that waits for the result. The caller may work meanwhile."""
    from vpack.backends.fingerprint import fingerprint  # these load torch, for which bad input need not wait
    from vpack.graphs.module import trace_decoder

    backend, bundle = plan.backend, plan.bundle
    identities = weight_identities(bundle.weights, plan.by_content)
    tools = [backend.package_suffix, backend.target, versions(backend.libraries), own_code_hash()] if cache else []

    def cache_key(function: FunctionKey, foreign: TracedGraph | None) -> str:
        # A plugin's graph may compute constants from its weights, so it is known by their values too.
        shape = [function, stored_form(bundle.config), identities]
        program = fingerprint(foreign, bundle.weights, plan.by_content) if foreign else shape
        return sha256_json([program, tools])

    done: dict[FunctionKey, Converted] = {}
    jobs = []
    for function in ((graph, role) for graph in plan.gated_graphs for role in GRAPH_ROLES[graph]):
        foreign = language.foreign_graph(bundle, *function)
        key = cache_key(function, foreign) if cache else ""
        if cache and (cached := cache.get(key)):
            done[function] = cached
        else:
            jobs.append(_Pending(function, foreign, key))

    def convert(job: _Pending) -> Converted:
        graph, role = job.function
        if job.foreign:
            traced, names = job.foreign, plan.by_content
        else:
            stand_in = with_stand_ins(bundle, identities)
            traced, names = trace_decoder(stand_in, graph, role), name_by_content(stand_in.weights)
        try:
            return backend.convert(traced, names, scratch, not job.foreign, GRAPHS[graph].functions[role].typical_sizes)
        except PackageError as error:
            message = f"the function {graph}/{role}: {error}"
            hook = "the bundle's module" if bundle.module else "trace_graph"
            raise (language.blame(hook, message) if job.foreign else PackageError(message)) from error

    def run(share: Sequence[_Pending]) -> list[Converted]:
        results = []
        for job in share:
            results.append(convert(job))
            if job is not share[-1]:
                gc.collect()  # a MIL program has reference cycles, and keeps a copy of the weights alive
        return results

    workers = min(worker_count(), len(jobs))
    shares = [jobs[start::workers] for start in range(workers)]
    with ExitStack() as stack:
        waits = [stack.enter_context(in_background(partial(run, share))) for share in shares]

        def wait() -> Functions:
            for share, results in zip(shares, waits, strict=True):
                for job, result in zip(share, results(), strict=True):
                    done[job.function] = result
                    if cache:
                        cache.put(job.cache_key, result)
            return done

        yield wait
