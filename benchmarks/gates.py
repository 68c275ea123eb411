"""How many random edits of saved programs the gates and the probes catch.

python benchmarks/gates.py [--edits 1400] [--calls 100] [--seed 0]

The edits go round two tiny models, the seven functions and the five kinds in edits.py. Each is made in a converted
program, which is then built twice. In FP32, the FP32 packages run every call. In INT8 they run few, and the
compressed packages run the rest. An edit that passes the gates is then given many random valid calls, beside the
program as it was. The exit status is 1 if either build passes an edit that changes an output, or if the probes catch
under 99%.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import vpack
from edits import EDITS, Program
from random_calls import RandomCalls
from vpack.backends.coreml.compat import Model_pb2
from vpack.building import convert
from vpack.building.job import BuildJob, GateFailedError
from vpack.building.planning import plan_build
from vpack.building.steps import make_release
from vpack.config.settings import make_settings
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.checks.tolerance import compare
from vpack.io.folders import Staging
from vpack.messages import silent
from vpack.parallel import single_threaded, worker_count
from vpack.release.manifest import listed_files
from vpack.release.probes import replay_probes
from vpack.tokenizer.sentence_piece import SentencePiece, train_pieces

LEARNED = vpack.ModelConfig(
    vocab_size=300, context_length=48, d_model=64, n_layers=2, n_heads=2, n_kv_heads=2, head_dim=32, d_ff=96
)
MODELS = {
    "learned positions": LEARNED,
    "rotary, grouped, windowed": replace(
        LEARNED, n_heads=4, head_dim=16, fused_qkv=False, qk_norm=True, rotary=vpack.Rotary(), windows=(7, None)
    ),
}
RECIPES = ("fp32", "int8-b32")
FUNCTIONS = [(graph, role) for graph, roles in GRAPH_ROLES.items() for role in roles]
TEXT = "the ferry leaves at nine, so we walk down to the quay with bread and a flask of tea. gulls follow us there."


class Plugin:
    @vpack.hookimpl
    def fixture_texts(self) -> vpack.FixtureTexts:
        pools = (vpack.Pool("the ferry", (" leaves", " walks down")),)
        return vpack.FixtureTexts(tokenization=(TEXT,), scoring=pools, prompts=("the",), quality=(TEXT,))

    @vpack.hookimpl
    def resource_names(self, bundle: vpack.Bundle, recipe: vpack.Recipe) -> vpack.ResourceNames:
        return vpack.standard_names("Edited", bundle, recipe)


@dataclass(frozen=True)
class Outcome:
    model: str
    kind: str
    edit: str
    in_fp32: bool
    in_int8: bool
    """Whether the gates stopped a build with that recipe."""
    by_probes: bool
    error: float
    """The largest that any call showed, as a share of the tolerance; infinite if the program no longer runs."""

    @property
    def changes_output(self) -> bool:
        return self.error > 1


class Built:
    """One graph of one model, with what the gates and the random calls need."""

    def __init__(self, folder: Path, graph: str) -> None:
        self.source, self.graph = folder / "source", graph
        self.bundle, self.release = vpack.read_bundle(self.source), vpack.Release.open(folder / graph, "portable")
        job = self._job("fp32")
        with convert.converting(plan_build(job), job.language, job.cache, folder) as converted:
            self.functions = converted()

    def _job(self, recipe: str) -> BuildJob:
        keys = {"lang": "xx", "source": self.source, "graphs": self.graph, "recipe": recipe, "no_compile": True}
        return BuildJob(make_settings(keys), silent, vpack.Language("xx", Plugin()))

    def build(self, recipe: str, role: str, program: bytes, scratch: Path) -> tuple[bool, float]:
        """Whether a build with this program is stopped, and the most of the tolerance that its failed gate saw."""
        key, staging = (self.graph, role), Staging(scratch / recipe / "new", scratch / recipe)
        functions = {**self.functions, key: replace(self.functions[key], program=program)}
        usual = convert.converting

        @contextmanager
        def converting(*arguments: Any) -> Iterator[Callable[[], convert.Functions]]:
            with usual(*arguments):  # this finds all in the cache, but the build needs it to ask the plugin
                yield lambda: functions

        staging.folder.mkdir(parents=True)
        try:
            with patch.object(convert, "converting", converting):
                make_release(self._job(recipe), staging)
        except GateFailedError as failure:
            gate = failure.so_far.gates[-1]
            cannot_run = gate.runtime and any(check.graph and not check.figures for check in gate.failures)
            return True, math.inf if cannot_run else gate.figures.get("tolerance_used", 0)
        except vpack.PackageError:
            return True, math.inf
        return False, 0

    def random_error(self, edited: vpack.Release, role: str, calls: int) -> float:
        """The most of the tolerance that a random call uses, against the program as it was."""
        used = 0.0
        for call, expected in self._random_calls(role, calls):
            try:
                actual = edited.runner(self.graph).run(role, call)
                used = max(used, *(compare(expected[name], actual[name]).tolerance_used for name in expected))
            except vpack.InputError:
                return math.inf
        return used

    @cache  # noqa: B019
    def _random_calls(self, role: str, count: int) -> list[tuple[dict, dict]]:
        source = RandomCalls(self.bundle, seed=1)
        calls = [source.call(self.graph, role) for _ in range(count)]
        return [(call, self.release.runner(self.graph).run(role, call)) for call in calls]


opened = cache(Built)


def try_edit(folder: Path, kind: str, number: int, seed: int, calls: int) -> Outcome:
    rounds = list(itertools.product(MODELS, FUNCTIONS))
    model, (graph, role) = rounds[number % len(rounds)]
    built = opened(folder / model, graph)
    manifest = built.release.manifest

    def edited(program: bytes, function: str) -> tuple[bytes, str]:
        spec = Model_pb2.Model.FromString(program)
        edit = EDITS[kind](Program(spec, function, manifest.config.norm_eps, random.Random(f"{seed} {number}")))
        return spec.SerializeToString(), edit

    with tempfile.TemporaryDirectory(dir=folder) as scratch, single_threaded():
        program, edit = edited(built.functions[graph, role].program, "main")
        (in_fp32, error), (in_int8, _) = (built.build(each, role, program, Path(scratch)) for each in RECIPES)
        # The same edit in a release that has passed, for the random calls and the probes.
        root = shutil.copytree(built.release.root, Path(scratch, "release"))
        path = root / manifest.graphs[graph].path / "Data/com.apple.CoreML/model.mlmodel"
        saved, same_edit = edited(path.read_bytes(), role)
        assert same_edit == edit
        path.write_bytes(saved)
        release = vpack.Release(root, replace(manifest, files=listed_files(root)), "portable")
        if error <= 1:
            error = built.random_error(release, role, calls)
        by_probes = error > 1 and any(check.error for check in replay_probes(release))
    return Outcome(model, kind, f"{graph}/{role}, {edit}", in_fp32, in_int8, by_probes, error)


def build_models(folder: Path) -> None:
    tokenizer = SentencePiece(train_pieces([TEXT], model_type="bpe", vocab_size=LEARNED.vocab_size))
    for name, config in MODELS.items():
        source = vpack.write_bundle(
            folder / name / "source", vpack.random_weights(config), config, tokenizer, original="unchecked"
        )
        options = {"source": source, "recipe": "fp32", "no_compile": True}
        for graph in GRAPH_ROLES:
            vpack.build(vpack.Language("xx", Plugin()), graphs=graph, output=folder / name / graph, **options)


def report(outcomes: list[Outcome], calls: int) -> bool:
    catchers = {"in_fp32": "an FP32 build", "in_int8": "an INT8 build", "by_probes": "the probes"}
    print(f"| edits of | made | change an output | of those, still run | caught by {' | '.join(catchers.values())} |")
    print("|---" * 7 + "|")
    for group in (*EDITS, *MODELS, "all"):
        own = [each for each in outcomes if group in (each.kind, each.model, "all")]
        harmful = [each for each in own if each.changes_output]
        caught = [sum(getattr(each, catcher) for each in harmful) for catcher in catchers]
        counts = (len(own), len(harmful), sum(math.isfinite(each.error) for each in harmful), *caught)
        print(f"| {group} | {' | '.join(f'{count:,}' for count in counts)} |")
    print()
    for each in outcomes:
        missed = [name for catcher, name in catchers.items() if not getattr(each, catcher)]
        if missed and (each.changes_output or not (each.in_fp32 and each.in_int8)):
            verdict = "CHANGES AN OUTPUT" if each.changes_output else f"no changed output in {calls} random calls"
            print(
                f"passed {', '.join(missed)}; {verdict} ({each.error:.2f} of the tolerance): {each.model}, {each.edit}"
            )
    return caught[0] == caught[1] == len(harmful) > 0 and caught[2] >= 0.99 * len(harmful)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=1400)
    parser.add_argument("--calls", type=int, default=100, help="random calls for each edit that passes the gates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", choices=EDITS, action="append", help="make only these kinds of edit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["VPACK_CACHE_DIR"] = str(Path(name, "cache"))
        build_models(folder := Path(name))
        kinds = itertools.islice(itertools.cycle(arguments.kind or EDITS), arguments.edits)
        jobs = [(folder, kind, number, arguments.seed, arguments.calls) for number, kind in enumerate(kinds)]
        with multiprocessing.get_context("spawn").Pool(worker_count()) as pool:
            outcomes = pool.starmap(try_edit, jobs, chunksize=1)
    sys.exit(not report(outcomes, arguments.calls))


if __name__ == "__main__":
    main()
