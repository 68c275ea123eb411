"""Each fault is planted in a saved package, in the middle of a real build, and a gate must stop that build.

The FP32 packages run only the case `long`, so a fault that it cannot show is left to the gate `compressed`.
"""

from functools import partial

import pytest

from support import faults, tiny
from vpack.graphs.checks import base

WEIGHT = "blocks_1_ffn_up_weight"


@pytest.fixture
def failure(tiny_source, tmp_path, monkeypatch):
    return partial(faults.failing_build, tiny_source, tmp_path, monkeypatch)


@pytest.mark.parametrize("stage", ["fp32", "compressed"])
def test_one_changed_weight(failure, stage):
    gate, cases = failure("stateless", partial(faults.change_one_weight, variable=WEIGHT), stage)
    assert gate == stage
    assert "blocks.1.ffn.up.weight" in cases["weights read back"]
    assert "differs in 1 of" in cases["weights read back"]


@pytest.mark.parametrize(("recipe", "expected"), [("int8-b32", "compressed"), ("fp32", "fp32")])
def test_swapped_key_and_value(failure, recipe, expected):
    gate, cases = failure("kv", partial(faults.swap_inputs, first="key_cache", second="value_cache"), recipe=recipe)
    assert gate == expected
    assert {"token by token", "the last slot", "branches A, B, A"} <= cases.keys()
    assert "long" not in cases, "an empty cache cannot show it"


@pytest.mark.parametrize("graph", ["stateless", "kv", "rank"])
def test_mask_off_by_one(failure, graph):
    gate, cases = failure(graph, faults.shift_mask)
    assert (gate, list(cases)) == ("fp32", ["long"])


@pytest.mark.parametrize(
    ("length", "expected", "failed"), [(2, "fp32", {"long"}), (48, "compressed", {"bos", "short"})], ids=["2", "48"]
)
def test_baked_in_length(failure, length, expected, failed):
    gate, cases = failure("stateless", partial(faults.bake_length, length=length))
    assert gate == expected
    assert failed <= cases.keys()


def test_lost_range(failure):
    gate, cases = failure("stateless", partial(faults.narrow_range, name="input_ids", high=2))
    assert gate == "lint"
    assert "1..2" in cases["interface of main"]


@pytest.mark.parametrize("only_in", [None, "add"], ids=["everywhere", "by the position table alone"])
def test_position_ignored(failure, only_in):
    gate, cases = failure("kv", partial(faults.ignore_input, name="position", value=0, only_in=only_in))
    assert gate == "compressed"
    assert {"chunks of 1, 3 and the rest", "a rewind"} <= cases.keys()


def test_siblings_seen_in_a_trie(failure):
    gate, cases = failure("rank", faults.see_siblings)
    assert gate == "compressed"
    assert {"random tries", "N at its end"} <= cases.keys()
    assert "long" not in cases, "a chain has no siblings"


def test_masked_prefix_slots_seen(failure):
    plant = partial(faults.ignore_input, name="prefix_length", value=1000, only_in="greater_equal")
    gate, cases = failure("rank", plant, "compressed")
    assert gate == "compressed"
    assert "random tries" in cases


@pytest.mark.parametrize(
    ("stage", "what", "value", "factor"), [("fp32", "epsilon", 1e-5, 1.01), ("compressed", "factor", 32**-0.5, 1.00001)]
)
def test_a_constant_that_is_too_slightly_wrong_for_any_call_to_show(failure, stage, what, value, factor):
    gate, cases = failure("rank", partial(faults.scale_constant, value=value, factor=factor), stage)
    assert (gate, list(cases)) == (stage, ["constants read back"])
    assert cases["constants read back"].startswith(f"the {what} of ")


def test_an_output_of_another_rank(failure):
    gate, cases = failure("stateless", partial(faults.retype_output, name="logits"))
    assert gate == "lint"
    assert cases["interface of main"].startswith("the output logits is float32 [?, 320], not float32 [1, T")


def test_a_bug_in_a_check_is_not_blamed_on_the_package(tiny_source, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "next_tokens", lambda ids: ids[999])
    with pytest.raises(IndexError):
        tiny.build(tiny_source, tmp_path / "out", graphs="rank")
