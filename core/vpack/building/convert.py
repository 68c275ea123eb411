"""Trace every function, and convert those that are not in the cache, in parallel."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from vpack.backends.fingerprint import fingerprint
from vpack.backends.protocol import Converted
from vpack.building.cache import Cache, own_code, versions
from vpack.errors import PackageError
from vpack.gates.results import BuildPlan
from vpack.graphs import GRAPH_ROLES, GRAPHS
from vpack.io.hashes import sha256_json
from vpack.parallel import worker_count
from vpack.plugins.language import Language
from vpack.processes import in_background
from vpack.types import TracedGraph

FunctionKey: TypeAlias = tuple[str, str]
"""A graph and a role."""
Functions: TypeAlias = Mapping[FunctionKey, Converted]

_PROGRAM = "program"


@dataclass(frozen=True)
class _Pending:
    function: FunctionKey
    traced: TracedGraph
    is_own: bool
    cache_key: str


@contextmanager
def converting(
    plan: BuildPlan, language: Language, cache: Cache | None, scratch: Path
) -> Iterator[Callable[[], Functions]]:
    """Start converting, and yield a function that waits for the result. The caller may work meanwhile."""
    backend, bundle, names = plan.backend, plan.bundle, plan.by_content
    tools = [backend.package_suffix, backend.target, versions(backend.libraries), own_code()[0]] if cache else []
    done: dict[FunctionKey, Converted] = {}
    jobs = []
    for function in ((graph, role) for graph in plan.gated_graphs for role in GRAPH_ROLES[graph]):
        traced, is_own = language.trace_graph(bundle, *function)
        key = sha256_json([fingerprint(traced, bundle.weights, names), is_own, tools]) if cache else ""
        if cache and (cached := _load(cache, key, scratch)):
            done[function] = cached
        else:
            jobs.append(_Pending(function, traced, is_own, key))

    def run(share: Sequence[_Pending]) -> list[Converted]:
        results = []
        for job in share:
            graph, role = job.function
            sizes = GRAPHS[graph].functions[role].typical_sizes
            try:
                results.append(backend.convert(job.traced, names, scratch, job.is_own, sizes))
            except PackageError as error:
                message = f"the function {graph}/{role}: {error}"
                hook = "the bundle's module" if bundle.module else "trace_graph"
                raise (PackageError(message) if job.is_own else language.blame(hook, message)) from error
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
                        cache.put("graphs", job.cache_key, partial(_write, result), {})
            return done

        yield wait


def _write(converted: Converted, folder: Path) -> None:
    folder.mkdir()
    for name, content in {_PROGRAM: converted.program, **converted.constants}.items():
        (folder / name).write_bytes(content)


def _load(cache: Cache, key: str, scratch: Path) -> Converted | None:
    for entry in cache.find("graphs", key):
        if _PROGRAM in entry.files and entry.copy_to(folder := Path(tempfile.mkdtemp(dir=scratch))):
            contents = {name: (folder / name).read_bytes() for name in entry.files}
            return Converted(contents.pop(_PROGRAM), contents)
    return None
