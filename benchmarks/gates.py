"""How many random edits of saved programs the gates and the probes catch.

python benchmarks/gates.py [--edits 1400] [--calls 100] [--seed 0]

Each graph of two tiny models is built alone, in FP32. The edits go round the models, the seven functions and the
five kinds in edits.py. An edit that passes the gates is then given many random valid calls, beside the program as
it was. The exit status is 1 if one of those changes an output, or if the probes catch under 99%.
"""

import argparse
import itertools
import math
import multiprocessing
import random
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import vpack
from edits import EDITS, Program
from random_calls import RandomCalls
from vpack.backends.coreml.compat import Model_pb2
from vpack.gates.lint import lint_gate
from vpack.gates.oracles import source_oracle
from vpack.gates.results import SavedFp32, SavedPackages, UnderTest
from vpack.gates.strict import fp32_gates
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.calls import ordinary_tokens, plan_calls
from vpack.graphs.checks import TrialTexts
from vpack.graphs.tolerance import compare
from vpack.parallel import single_threaded, worker_count
from vpack.release.manifest import listed_files
from vpack.release.probes import replay_probes
from vpack.runtime import WeightPool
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
    by_gates: bool
    by_probes: bool
    error: float
    """The largest that any call showed, as a share of the tolerance; infinite if the program no longer runs."""

    @property
    def changes_output(self) -> bool:
        return self.error > 1


class Built:
    """One graph of one model, with what the gates and the random calls need."""

    def __init__(self, folder: Path, graph: str) -> None:
        self.bundle, self.release, self.graph = (
            vpack.read_bundle(folder / "source"),
            vpack.Release.open(folder / graph, "portable"),
            graph,
        )
        cases = TrialTexts.make(
            self.bundle.tokenizer, self.release.encoder.start, self.bundle.config.context_length, (TEXT,), None
        )
        plan = plan_calls(
            self.bundle.config, dict.fromkeys(("stateless", graph)), cases.long, ordinary_tokens(self.bundle.tokenizer)
        )
        self.under_test = UnderTest(self.bundle, (), cases, plan, traced_by_plugin=False)
        self.oracle = source_oracle(self.bundle, cases.long, needs_caches=True)

    def gates(self, root: Path) -> tuple[bool, float]:
        """Whether a gate fails, and the most of the tolerance that one of their calls used."""
        try:
            saved = SavedPackages.open(root, self.release.manifest.graphs, self.bundle.config, WeightPool())
        except vpack.PackageError:
            return True, math.inf
        result = SavedFp32(None, saved, self.under_test, self.oracle, ())  # these two gates need no plan
        [fp32] = fp32_gates(result)
        cannot_run = any(check.graph and not check.figures for check in fp32.failures)
        return not (fp32.passed and lint_gate(result).passed), math.inf if cannot_run else fp32.figures[
            "tolerance_used"
        ]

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
    with tempfile.TemporaryDirectory(dir=folder) as scratch, single_threaded():
        root = shutil.copytree(built.release.root, Path(scratch, "release"))
        path = root / manifest.graphs[graph].path / "Data/com.apple.CoreML/model.mlmodel"
        spec = Model_pb2.Model.FromString(path.read_bytes())
        edit = EDITS[kind](Program(spec, role, manifest.config.norm_eps, random.Random(f"{seed} {number}")))
        path.write_bytes(spec.SerializeToString())
        edited = vpack.Release(root, replace(manifest, files=listed_files(root)), "portable")
        by_gates, error = built.gates(root)
        if error <= 1:
            error = max(error, built.random_error(edited, role, calls))
        by_probes = error > 1 and any(check.error for check in replay_probes(edited))
    return Outcome(model, kind, f"{graph}/{role}, {edit}", by_gates, by_probes, error)


def build_models(folder: Path) -> None:
    tokenizer = SentencePiece(train_pieces([TEXT], model_type="bpe", vocab_size=LEARNED.vocab_size))
    for name, config in MODELS.items():
        source = vpack.write_bundle(folder / name / "source", vpack.random_weights(config), config, tokenizer)
        options = {"source": source, "recipe": "fp32", "no_compile": True}
        for graph in GRAPH_ROLES:
            vpack.build(vpack.Language("xx", Plugin()), graphs=graph, output=folder / name / graph, **options)


def report(outcomes: list[Outcome], calls: int) -> bool:
    print("| edits of | made | change an output | of those, still run | caught by the gates | by the probes |")
    print("|---" * 6 + "|")
    for group in (*EDITS, *MODELS, "all"):
        own = [each for each in outcomes if group in (each.kind, each.model, "all")]
        harmful = [each for each in own if each.changes_output]
        caught = (sum(each.by_gates for each in harmful), sum(each.by_probes for each in harmful))
        counts = (len(own), len(harmful), sum(math.isfinite(each.error) for each in harmful), *caught)
        print(f"| {group} | {' | '.join(f'{count:,}' for count in counts)} |")
    print()
    for each in outcomes:
        if not each.by_gates or (each.changes_output and not each.by_probes):
            survived = "the probes" if each.by_gates else "the gates"
            verdict = "CHANGES AN OUTPUT" if each.changes_output else f"no changed output in {calls} random calls"
            print(f"passed {survived}; {verdict} ({each.error:.2f} of the tolerance): {each.model}, {each.edit}")
    return caught[0] == len(harmful) > 0 and caught[1] >= 0.99 * len(harmful)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=1400)
    parser.add_argument("--calls", type=int, default=100, help="random calls for each edit that passes the gates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", choices=EDITS, action="append", help="make only these kinds of edit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        build_models(folder := Path(name))
        kinds = itertools.islice(itertools.cycle(arguments.kind or EDITS), arguments.edits)
        jobs = [(folder, kind, number, arguments.seed, arguments.calls) for number, kind in enumerate(kinds)]
        with multiprocessing.get_context("spawn").Pool(worker_count()) as pool:
            outcomes = pool.starmap(try_edit, jobs, chunksize=1)
    sys.exit(not report(outcomes, arguments.calls))


if __name__ == "__main__":
    main()
