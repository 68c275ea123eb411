"""Core AI releases: what a build writes, and each command on one. One file, so that its functions convert once."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest

import vpack
from support import core_ai, faults, tiny, vimeml
from support.cli import invoke
from vpack.backends import backend_named
from vpack.graphs import GRAPHS
from vpack.graphs.checks.tolerance import compare

RUNTIME = "Apple's Core AI runtime on this machine's CPU"
WEIGHT = "blocks.0.ffn.up.weight"
build = partial(tiny.build, backend="coreai")
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("converter")]


@pytest.fixture(scope="module")
def ai_release(source, tmp_path_factory):
    """An INT8 release with all four graphs in one package. Shared: copy it before changing it."""
    return build(source, tmp_path_factory.mktemp("core-ai") / "release", graphs=list(GRAPHS), merge=True).output


@pytest.fixture(scope="module")
def ml_release(source, tmp_path_factory):
    """The same model for Core ML."""
    return tiny.build(source, tmp_path_factory.mktemp("core-ml") / "release", graphs=list(GRAPHS)).output


@pytest.fixture(scope="module")
def runner(ai_release):
    return vpack.Release.open(ai_release).runner("stateless")


def test_a_merged_package_has_seven_functions_and_each_weight_once(ai_release):
    [package] = vpack.inspect(ai_release)
    assert {len(tensor.functions) for tensor in package.tensors if tensor.name.endswith("qkv.weight")} == {7}
    names = {function.name for function in package.functions}
    assert names == {"stateless", "kv", "rank", "prefix", "logits", "scored", "score"}
    assert package.memory.stored == sum(tensor.bytes for tensor in vpack.Release.open(ai_release).manifest.tensors)
    assert package.bytes < package.memory.stored + 7 * 3 * backend_named("coreai").program_bytes
    assert package.findings == ()


def test_the_report_names_the_runtime_and_claims_no_device(ai_release):
    report = vpack.read_json(ai_release / "report.json")
    assert {gate["name"] for gate in report["gates"] if gate["runtime"] == "coreai"} >= {
        "fp32",
        "compressed",
        "quality",
    }
    assert {gate["runtime"] for gate in report["gates"]} == {None, "coreai"}
    assert "device" in report["not_run"]
    assert "native" not in report["not_run"]
    page = (ai_release / "report.html").read_text()
    assert "Core AI runtime on this machine" in page
    assert "Core ML" not in page


def test_the_saved_package_gives_the_plain_forward_pass_without_vpack(source, tmp_path):
    from coreai.authoring import AIModelAsset
    from coreai.runtime import NDArray

    built, ids = build(source, tmp_path / "out", recipe="fp32", graphs="stateless"), list(range(3, 40))

    async def run():
        async with AIModelAsset.load(built.output / "Resources/TinyFP32.aimodel").executable() as model:
            return (await model.load_function("main")({"input_ids": NDArray(np.int32([ids]))}))["logits"].numpy()

    bundle = vpack.read_bundle(source)
    assert compare(vpack.Decoder(bundle.config, bundle.weights).sequence_logits(ids), asyncio.run(run())[0]).passed


@pytest.mark.parametrize("recipe", ["int4-channel", "pal6", "pal4-r8"])
def test_each_kind_of_format_is_decoded_by_apples_runtime(source, tmp_path, recipe):
    built = build(source, tmp_path / "out", recipe=recipe, graphs="stateless", limits={"mean_kl": 1.0})
    [gate] = [gate for gate in built.report.gates if gate.name == "compressed"]
    assert gate.passed
    stored = {tensor.name: tensor.bytes for tensor in vpack.inspect(built.output)[0].tensors}
    assert stored == {tensor.name: tensor.bytes for tensor in built.manifest.tensors if tensor.bytes}


def test_auto_fits_a_tight_budget_without_3_bit_palettes(tiny_source, tmp_path):
    options = {"recipe": "auto", "graphs": "stateless", "limits": {"mean_kl": 10.0}}
    with pytest.raises(vpack.InputError, match="raise --max-size to") as caught:
        build(tiny_source, tmp_path / "out", max_size="20kB", **options)
    built = build(tiny_source, tmp_path / "out", max_size=str(caught.value).split()[-1], **options)
    kinds = {tensor.format[:4] for tensor in built.manifest.tensors}
    assert "pal4" in kinds
    assert "pal3" not in kinds


def test_the_memory_estimate_counts_the_work_and_inputs_that_core_mls_does(ai_release, ml_release):
    [merged] = vpack.inspect(ai_release)
    for graph, entry in vpack.Release.open(ml_release).manifest.graphs.items():
        [package] = vpack.inspect(ml_release / entry.path)
        for role, name in entry.functions.items():
            ours, theirs = merged.memory.functions[graph if role == "main" else role], package.memory.functions[name]
            for a, b in ((ours.typical, theirs.typical), (ours.largest, theirs.largest)):
                assert replace(a, peak=0, largest_tensor=()) == replace(b, peak=0, largest_tensor=())
                assert 0.7 < a.peak / b.peak < 1.5


def test_the_memory_gate_fails(source, tmp_path):
    with pytest.raises(vpack.CheckError, match="the memory gate failed"):
        build(source, tmp_path / "out", graphs="kv", max_memory="250kB")


def test_each_back_end_has_its_own_converted_graphs_and_documents(tmp_path):
    vimeml.write_model(tmp_path, "zh", n_layers=1)

    def zh(name, **options):
        return vpack.build(
            "zh", source=tmp_path / "bundle", output=tmp_path / name, graphs="stateless", recipe="fp32", **options
        )

    first, second, other = zh("a", backend="Core AI"), zh("b", backend="coreai"), zh("c")
    assert second.manifest == first.manifest
    assert other.manifest.graphs["stateless"].path.endswith(".mlpackage")
    assert zh("a", backend="coreai").up_to_date
    # The plugin has documents of its own for Core ML, and notes on them.
    assert first.manifest.hooks["client_documents"] == "default"
    assert other.manifest.hooks["client_documents"] != "default"
    client = vpack.read_json(first.output / "Resources" / first.manifest.client_manifest)
    assert (client["format"], client["minimum_ios"]) == ("vpack_client_manifest", 27)
    assert "compile_note" not in client
    assert [any("Vime" in note for note in each.report.notes) for each in (first, other)] == [False, True]


def test_calls_keep_no_output_alive(runner):
    call = {"input_ids": [[2] * 48]}
    size, process = runner.run("main", call)["logits"].nbytes, psutil.Process()
    before = process.memory_info().rss
    for _ in range(500):
        runner.run("main", call)
    assert process.memory_info().rss - before < 500 * size / 2


EXIT_AFTER_A_CALL = """
import asyncio, hashlib, sys
import numpy as np, vpack

function = vpack.open_package(sys.argv[1]).function("stateless")
wake = asyncio.SelectorEventLoop._write_to_self

def wake_and_stay_busy(loop):
    wake(loop)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 300_000)  # without the GIL
    print("left Python", flush=True)

asyncio.SelectorEventLoop._write_to_self = wake_and_stay_busy
function.run({"input_ids": np.array([[2, 5]], np.int32)})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux aborts")
def test_a_process_outlives_the_native_thread_of_its_last_call(ai_release):
    [package] = ai_release.glob("Resources/*.aimodel")
    result = subprocess.run([sys.executable, "-c", EXIT_AFTER_A_CALL, package], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "left Python\n"), result.stderr


def test_it_runs_inside_an_event_loop(ai_release, ml_release):
    async def sums():
        return vpack.score(ai_release, "the cat", [" sat", " ran"]).sums

    assert asyncio.run(sums()) == pytest.approx(vpack.score(ml_release, "the cat", [" sat", " ran"]).sums, abs=3e-4)


def test_evaluate_takes_a_core_ml_release_as_its_baseline(ai_release, ml_release, rows, write_cases):
    cases = write_cases(rows[:4])
    assert vpack.evaluate(ai_release, cases, baseline=ml_release).comparison.orders_changed == 0
    assert RUNTIME in invoke("evaluate", ai_release, "--cases", cases).stdout


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (np.zeros((1, 49), np.int32), r"must be int32 \[1, 1..48\], not \[1, 49\]"),
        (np.zeros((1, 0), np.int32), r"must be int32 \[1, 1..48\]"),
        (np.zeros((1, 3), np.int64), "must be int32, not int64"),
        ([[2, -1]], "ids, positions and lengths start at 0"),
        ([[2, 320]], "Core AI failed"),
    ],
)
def test_inputs_outside_the_ranges_are_refused(runner, inputs, words):
    with pytest.raises(vpack.InputError, match=words):
        runner.run("main", {"input_ids": inputs})


def test_the_two_back_ends_agree_under_the_strict_rule(ai_release, ml_release):
    found = vpack.diff(ml_release, ai_release, runtime="portable")
    assert (found.runtime, found.new_runtime, found.tensors) == ("portable", "coreai", ())
    assert found.shared_probes.passed
    assert 0 < found.shared_probes.max_abs < 1e-4
    assert found.shared_probes.probes == len(vpack.verify(ml_release).gates[2].checks) - 1  # but for the tokenizer's
    assert vpack.diff(ai_release, ai_release).shared_probes is None


def test_diff_replays_the_graphs_that_both_have_and_only_for_one_recipe(ai_release, source, tmp_path):
    kv = tiny.build(source, tmp_path / "kv", graphs="kv").output
    assert all(vpack.diff(*pair).shared_probes.passed for pair in ((kv, ai_release), (ai_release, kv)))
    fp32 = tiny.build(source, tmp_path / "fp32", graphs="kv", recipe="fp32").output
    assert "were not run on both, as they have different recipes" in invoke("diff", fp32, ai_release).stdout


def test_inspect_lints_a_package_that_apples_converter_wrote(tmp_path):
    import coreai_torch
    import torch

    class Model(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.tensor([float("nan"), *range(63)])

    program = torch.export.export(Model(64, 64), (torch.ones(3, 64),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    converter = coreai_torch.TorchConverter().add_exported_program(program.run_decompositions())
    converter.to_coreai().save_asset(path := tmp_path / "Other.aimodel")
    [package] = vpack.inspect(tmp_path)
    assert [finding.rule for finding in package.findings] == ["non-finite", "source-paths", "no-range"]
    assert "does not say how large" in package.memory.functions["main"].reason
    assert invoke("inspect", path).exit_code == 1


@pytest.fixture
def failure(source, tmp_path, monkeypatch):
    return partial(faults.failing_build, source, tmp_path, monkeypatch, backend="coreai")


@pytest.mark.parametrize("stage", ["fp32", "compressed"])
def test_a_gate_finds_one_changed_weight(failure, stage):
    gate, cases = failure("stateless", partial(core_ai.change_one_weight, name=WEIGHT), stage)
    assert gate == stage
    assert f"{WEIGHT} in TinyINT8.aimodel differs in 1 of" in cases["weights read back"]


@pytest.mark.parametrize(
    ("graph", "inputs", "recipe", "expected", "case"),
    [
        ("kv", ("key_cache", "value_cache"), "fp32", "fp32", "token by token"),
        ("batch", ("prefix_key", "prefix_value"), "int8-b32", "compressed", "scored: a short call"),
    ],
)
def test_a_gate_finds_swapped_inputs(failure, graph, inputs, recipe, expected, case):
    gate, cases = failure(graph, lambda package: core_ai.swap_inputs(package, *inputs), recipe=recipe)
    assert gate == expected
    assert case in cases


def test_a_gate_finds_a_mask_that_looks_the_wrong_way(failure):
    plant = partial(core_ai.replace, pattern=r"broadcasting_greater", replacement="broadcasting_equal")
    gate, cases = failure("rank", plant)
    assert (gate, list(cases)) == ("fp32", ["long"])


@pytest.mark.parametrize(
    ("what", "old", "new"), [("epsilon", "9.99999974E-6", "1.01E-5"), ("factor", r"0\.176776\d*", "0.176778")]
)
def test_a_gate_finds_a_constant_that_is_too_slightly_wrong_for_any_call_to_show(failure, what, old, new):
    gate, cases = failure("stateless", partial(core_ai.replace, pattern=old, replacement=new))
    assert (gate, list(cases)) == ("fp32", ["constants read back"])
    assert cases["constants read back"].startswith(f"the {what} of ")


def test_the_lint_finds_a_lost_range(failure):
    narrow = partial(core_ai.change_ranges, change=lambda ranges: ranges["main"]["input_ids"].update(high=[1, 2]))
    gate, cases = failure("stateless", narrow)
    assert gate == "lint"
    assert "1..2" in cases["interface of main"]
