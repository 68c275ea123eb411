"""The memory total: against a phone's figures and the runtime's, what `max_memory` does, and that each lever works."""

import re
from dataclasses import replace

import pytest

import vpack
from support import tiny
from support.cli import invoke
from support.memory import measured
from vpack.backends.coreml.memory import shapes
from vpack.release.report import Report


@pytest.fixture
def build(tiny_source, tmp_path):
    def build(source=tiny_source, **options):
        stages.clear()
        options = {"force": True, "recipe": "fp32", "progress": lambda step: stages.append(step.stage)} | options
        return tiny.build(source, tmp_path / "out", **options)

    build.stages = stages = []
    return build


def refusal(build, **options):
    with pytest.raises(vpack.CheckError, match="the memory gate failed") as caught:
        build(**options)
    return str(caught.value)


def write_padded(folder, **sizes):
    config = replace(tiny.CONFIG, n_layers=1, **sizes)
    weights = vpack.random_weights(config)
    return vpack.write_bundle(folder, weights, config, tiny.tokenizer(), padded_vocabulary=True, original="unchecked")


def header(built):
    return re.search("<header.*</header>", (built.output / "report.html").read_text(), re.DOTALL)[0]


@pytest.mark.full
def test_the_table_that_a_phone_loaded_gets_its_figures_and_one_function_is_the_lever(build, tmp_path):
    source = write_padded(tmp_path / "wide", vocab_size=12288, d_model=384)
    several, one = (build(source, graphs=graphs).report.footprint for graphs in ("batch", "rank"))
    assert [one.load, several.load] == pytest.approx([25.9e6, 34.8e6], rel=0.02)
    assert (one.functions, several.functions) == (("rank",), ("batch score", "batch prefix", "batch logits"))
    assert (one.fits, several.fits, "choose --graphs rank" in several.verdict) == (True, False, True)


def test_the_total_adds_its_parts_and_its_call_covers_what_the_runtime_takes(build):
    built = build(max_memory="7.9MB")
    found, config = Report.read(built.output).footprint, tiny.CONFIG
    cache = 2 * 4 * config.n_layers * config.d_model * config.context_length
    assert found.load + found.call + found.caches == found.total <= 7_900_000
    assert found.caches >= cache + found.predictions * 4 * config.vocab_size
    assert found.weights == 4 * config.parameter_count

    nodes, function = found.tokens_per_call, vpack.Release.open(built.output).runner("rank").program.function()
    sizes = dict.fromkeys(("input_ids", "positions", "subtree_end"), (1, nodes)) | {"rows": (nodes,)}
    sizes |= dict.fromkeys(("target_rows", "targets"), (512,))
    sizes |= dict.fromkeys(("prefix_key", "prefix_value"), config.cache_shape(config.context_length))
    assert 0.5 * (found.call + cache) <= measured(function, sizes)[0] <= 1.4 * (found.call + cache)


def test_a_limit_shrinks_the_calls_and_caches_and_then_fails_to_the_byte(build, tmp_path):
    error = refusal(build, max_memory="7.6MB")
    least = int(re.search(r"an estimated ([\d,]+) bytes", error)[1].replace(",", ""))
    assert 0 <= float(re.search(r"raise --max-memory to ([\d.]+)MB", error)[1]) * 1e6 - least < 10_000
    assert f"{least:,} bytes" in refusal(build, max_memory=least - 1, recipe="int4-b32")
    assert (build.stages[-1], (tmp_path / "out").exists()) == ("Checking the FP32 packages", False)

    roomy, tight = build().report.footprint, build(max_memory=least)
    [gate] = [gate for gate in tight.report.gates if gate.name == "memory"]
    assert gate.figures == {"bytes": least, "max_memory": least}
    assert (tight.report.footprint.tokens_per_call, roomy.tokens_per_call) == (16, 256)
    assert "100% of the budget" in (tight.output / "report.html").read_text()
    assert vpack.verify(tight.output).passed
    assert vpack.swift(tight.output, tmp_path / "Models").models[0].memory == least


def test_a_table_that_cannot_load_is_refused_before_converting_under_any_recipe(build):
    for recipe in ("fp32", "int4-b32"):
        error = refusal(build, recipe=recipe, max_memory="7.55MB")
        assert "smaller vocabulary or width, as its table of 320 × 64 takes 81.9 kB" in error
        assert build.stages[-1] == "Loading the model"


def test_no_recipe_changes_the_total_and_one_that_no_phone_has_run_is_marked(build, monkeypatch):
    known, unknown = (build(recipe=recipe).report.footprint for recipe in ("int8-b32", "int4-b32"))
    assert known.total == unknown.total
    assert ["not known of int4-b32" in each.methods["weights"] for each in (known, unknown)] == [False, True]
    monkeypatch.setattr("vpack.release.footprint.RUNTIME_BYTES", 39_600_000)  # so that decoded weights would not fit
    assert [build(recipe=recipe).report.footprint.fits for recipe in ("int8-b32", "int4-b32")] == [True, None]
    assert unknown.fits


def test_a_long_context_is_named_with_a_lever_that_works(build, tmp_path):
    long = tiny.write_model(tmp_path / "long", context_length=512, n_layers=1)
    assert "a shorter --context-length than 512" in refusal(build, source=long, max_memory="7.95MB")
    assert build(long, max_memory="7.95MB", context_length=48).report.passed


def test_a_function_with_no_estimate_builds_but_is_not_said_to_fit(build, monkeypatch):
    monkeypatch.delitem(shapes.RULES, "silu")
    assert re.search("no estimate .silu.*no rule", refusal(build, max_memory="1GB"))
    built = build()
    assert (built.report.footprint.fits, "<h1>Passed, with its memory unknown" in header(built)) == (None, True)


def test_a_release_that_is_up_to_date_does_not_satisfy_a_new_limit(build):
    assert build(max_memory="1GB").report.footprint.total < 40e6
    assert build(max_memory="1GB", force=False).up_to_date
    with pytest.raises(vpack.InputError, match=r"not up to date.*memory gate failed"):
        build(max_memory="20kB", force=False)


def test_the_commands_say_whether_it_fits_and_only_a_fit_is_a_plain_pass(plugin, tiny_source, tmp_path, monkeypatch):
    command = ("build", "--lang", "xx", "--source", tiny_source, "--recipe", "fp32", "--output", tmp_path / "out")
    assert [invoke(*command, "--max-memory", size).exit_code for size in ("40", "20kB")] == [2, 1]
    printed = invoke(*command).stdout
    assert re.search(r"extrapolated.*iOS does not count.*MB fits the 40 MB", printed, re.DOTALL)
    assert re.search(
        'class="passed">\\s*<h1>Passed</h1>.*fits the 40 MB', (tmp_path / "out/report.html").read_text(), re.DOTALL
    )

    monkeypatch.setattr("vpack.release.footprint.RUNTIME_BYTES", 39_950_000)
    (config := tmp_path / "vpack.toml").write_text(
        f'[targets.big]\nlang = "xx"\nsource = "{tiny_source}"\nrecipe = "fp32"'
    )
    result = invoke("build", "--config", config, "--output", tmp_path)
    assert (result.exit_code, "passed, but too large for a keyboard" in result.stdout) == (0, True)
    assert re.search('class="doubtful">\\s*<h1>Passed, but too large', (tmp_path / "big/report.html").read_text())
    again = invoke("build", "--config", config, "--output", tmp_path)
    for each in (result, again, invoke("swift", tmp_path / "big", "--output", tmp_path / "Models")):
        assert re.search("Warning: .*does not fit the 40 MB.*smaller vocabulary or width", each.stdout)
