"""Trace every function, and convert those that the cache lacks, side by side."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from vpack.contracts.bundle import Bundle
from vpack.contracts.graph import GRAPH_ROLES, TracedGraph
from vpack.coreml.convert import convert, fingerprint
from vpack.coreml.converted import Converted
from vpack.errors import PackageError
from vpack.files.hashes import sha256_json
from vpack.graphs.signatures import typical_sizes
from vpack.parallel import in_background, worker_count
from vpack.pipeline.cache import Cache
from vpack.pipeline.versions import CONVERTING, own_code, versions
from vpack.plugins.language import Language

FunctionKey: TypeAlias = tuple[str, str]
"""A graph and a role."""
Functions: TypeAlias = Mapping[FunctionKey, Converted]

_SPEC = "spec"


@dataclass(frozen=True)
class _Job:
    function: FunctionKey
    traced: TracedGraph
    is_own: bool
    cache_key: str


@contextmanager
def converting(
    language: Language,
    bundle: Bundle,
    names: Mapping[str, str],
    graphs: Sequence[str],
    cache: Cache | None,
    scratch: Path,
) -> Iterator[Callable[[], Functions]]:
    """Start converting, and yield a function that waits for the result. The caller may work meanwhile.

    `names` is from `name_by_content`.
    """
    tools = [versions(CONVERTING), own_code()[0]] if cache else []
    done: dict[FunctionKey, Converted] = {}
    jobs = []
    for function in ((graph, role) for graph in graphs for role in GRAPH_ROLES[graph]):
        traced, is_own = language.trace_graph(bundle, *function)
        key = sha256_json([fingerprint(traced, bundle.weights, names), is_own, tools]) if cache else ""
        if cache and (cached := _load(cache, key, scratch)):
            done[function] = cached
        else:
            jobs.append(_Job(function, traced, is_own, key))

    def run(share: Sequence[_Job]) -> list[Converted]:
        results = []
        for job in share:
            try:
                results.append(convert(job.traced, names, scratch, job.is_own, typical_sizes(*job.function)))
            except PackageError as error:
                message = f"the function {'/'.join(job.function)}: {error}"
                raise (PackageError(message) if job.is_own else language.blame("trace_graph", message)) from error
            if job is not share[-1]:
                gc.collect()  # a program is full of cycles, and holds a copy of the weights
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
    for name, content in {_SPEC: converted.spec, **converted.constants}.items():
        (folder / name).write_bytes(content)


def _load(cache: Cache, key: str, scratch: Path) -> Converted | None:
    for entry in cache.find("graphs", key):
        if _SPEC in entry.files and entry.copy_to(folder := Path(tempfile.mkdtemp(dir=scratch))):
            contents = {name: (folder / name).read_bytes() for name in entry.files}
            return Converted(contents.pop(_SPEC), contents)
    return None
