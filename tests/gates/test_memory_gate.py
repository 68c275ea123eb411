"""`max_memory`: what it is held against, how early it refuses, and that the remedies work."""

import re

import pytest

import vpack
from support import tiny
from support.cli import invoke
from vpack.backends.coreml.memory import shapes
from vpack.release.report import Report


@pytest.fixture
def build(tiny_source, tmp_path):
    def build(source=tiny_source, **options):
        stages.clear()
        options = {"force": True, "graphs": "stateless", "progress": lambda step: stages.append(step.stage)} | options
        return tiny.build(source, tmp_path / "out", **options)

    build.stages = stages = []
    return build


def refusal(build, **options):
    with pytest.raises(vpack.CheckError, match="the memory gate failed") as caught:
        build(**options)
    return str(caught.value)


def test_the_budget_is_for_the_weights_and_the_heaviest_typical_call_to_the_byte(build, tiny_release, tmp_path):
    [memory] = [each.memory for each in vpack.inspect(tiny_release) if "score" in each.memory.functions]
    total = memory.counted + max(function.typical.peak for function in memory.functions.values())
    assert f"an estimated {total:,} bytes" in refusal(build, graphs="batch", max_memory=total - 1)
    assert build.stages[-1] == "Checking the FP32 packages"
    assert not (tmp_path / "out").exists()
    assert "The largest part is" in (tmp_path / "out.failed/report.html").read_text()

    built = build(graphs="batch", max_memory=total)
    [gate] = [gate for gate in built.report.gates if gate.name == "memory"]
    assert gate.figures == {"bytes": total, "max_memory": total}
    assert list(Report.read(built.output).memory.values()) == [memory]
    assert any(re.match(r"Warning: .*largest do not.*batch score", note) for note in built.report.notes)
    assert "100% of the budget" in (built.output / "report.html").read_text()
    assert vpack.verify(built.output).passed


@pytest.mark.parametrize("merge", [False, True])
def test_packages_that_fit_only_one_at_a_time_get_a_warning(build, tiny_release, merge):
    [memory] = [package.memory for package in vpack.inspect(tiny_release / "Resources/TinyKVINT8.mlpackage")]
    budget = int((memory.counted + memory.functions["main"].typical.peak) * 1.2)
    notes = build(graphs="stateless,kv", max_memory=budget, merge=merge).report.notes
    assert any("--merge" in note for note in notes) != merge


def test_weights_that_cannot_fit_are_refused_before_converting(build):
    assert re.search("weights alone.*choose a smaller model", refusal(build, max_memory="20kB"))
    assert build.stages[-1] == "Loading the model"


def test_other_formats_count_as_decoded_and_int8_b32_is_the_remedy(build):
    for recipe in ("fp32", "int4-b32", "int8-channel"):
        assert "choose --recipe int8-b32" in refusal(build, recipe=recipe, max_memory="200kB")
    assert build(max_memory="200kB").report.passed


def test_auto_is_judged_on_the_formats_that_it_chose(build):
    error = refusal(build, recipe="auto", max_size="125kB", max_memory="200kB")
    assert re.search("The largest part is the weights.*--recipe int8-b32", error)
    assert build.stages[-1] == "Checking the compressed packages"


def test_a_format_counts_by_its_blocks_and_not_by_its_name(build, small_source):
    built = build(small_source, recipe="int8-channel", max_memory="70kB")
    [memory] = built.report.memory.values()
    assert memory.counted == memory.stored < 70_000 < memory.decoded


def test_whole_caches_are_named_with_a_remedy_that_works(build, tmp_path):
    long = tiny.write_model(tmp_path / "long", context_length=512, n_layers=1)
    error = refusal(build, source=long, graphs="kv", max_memory="400kB")
    assert re.search("largest part is the caches of kv.*a shorter --context-length", error)
    assert build(long, graphs="kv", max_memory="400kB", context_length=48).report.passed


def test_logits_are_named_and_the_budget_that_is_offered_is_enough(build, small_source):
    error = refusal(build, source=small_source, graphs="batch", max_memory="100kB")
    assert re.search("largest part is the logits and working tensors of batch score.*--graphs without batch", error)
    needed = int(re.search(r"an estimated ([\d,]+) bytes", error)[1].replace(",", ""))
    assert 0 <= float(re.search(r"raise --max-memory to ([\d.]+)MB", error)[1]) * 1e6 - needed < 10_000


def test_a_function_with_no_estimate_builds_but_cannot_pass_the_gate(build, monkeypatch):
    monkeypatch.delitem(shapes.RULES, "softmax")
    assert re.search("stateless has no estimate .softmax.*no rule", refusal(build, max_memory="1GB"))
    built = build()
    assert "typical: no estimate" in (built.output / "report.html").read_text()


def test_a_release_that_is_up_to_date_does_not_satisfy_a_new_budget(build):
    assert not [note for note in build(max_memory="1GB").report.notes if "--max-memory" in note]
    assert build(max_memory="1GB", force=False).up_to_date
    with pytest.raises(vpack.InputError, match=r"not up to date.*memory gate failed"):
        build(max_memory="20kB", force=False)


def test_the_commands_show_the_estimate_and_exit_with_1_over_the_budget(plugin, tiny_source, tmp_path):
    options = ("--lang", "xx", "--source", tiny_source, "--graphs", "stateless", "--output", tmp_path / "out")
    command = ("build", *options, "--max-memory")
    assert invoke(*command, "40").exit_code == 2
    assert invoke(*command, "20kB").exit_code == 1
    for printed in (invoke(*command, "1MB").stdout, invoke("inspect", tmp_path / "out").stdout):
        assert "an estimate from the saved program, not a Core ML or device result" in printed
        assert re.search(r"weights are 0\.11 MB as stored and 0\.38 MB as decoded, and count as 0\.11", printed)
