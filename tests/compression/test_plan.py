"""Overrides, odd shapes and budgets: what is decided, or refused, before any calibration."""

import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vpack.compression import compress
from vpack.compression.formats import FormatOption, allocate
from vpack.errors import InputError
from vpack.types import FP32


def no_work(step):
    raise AssertionError(f"{step.stage} began before the refusal")


def test_the_first_matching_override_decides(job):
    overrides = {"blocks.0.ffn.down.*": "fp32", "*.ffn.*": "pal6", "token_embedding.*": "int8-channel"}
    result = compress(job("int4-b32", overrides))
    names = ("blocks.0.ffn.down", "blocks.1.ffn.down", "token_embedding", "blocks.0.attention.qkv")
    found = [result.tensor_choices[f"{name}.weight"] for name in names]
    assert [(each.format, each.plain) for each in found] == [
        ("fp32", False),
        ("pal6", False),
        ("int8-channel", True),
        ("int4-b32", True),
    ]
    assert "'*.ffn.*'" in found[1].reason
    assert set(result.tensor_choices) - set(result.encoded) == {"blocks.0.ffn.down.weight"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"token_embeding.*": "fp32"}, "matches no compressible tensor; did you mean 'token_embedding.weight'"),
        ({"final_norm.*": "int8-b32"}, "matches no compressible tensor"),
        ({"blocks.*": "fp32", "*.down.*": "pal6"}, "has no effect"),
    ],
)
def test_an_override_that_does_nothing_is_refused(job, overrides, message):
    with pytest.raises(InputError, match=message):
        compress(job("int4-b32-gptq", overrides, progress=no_work))


@pytest.mark.parametrize(("width", "stored"), [(100, "int8-b50"), (97, "int8-channel"), (24, "int8-channel")])
def test_a_width_that_does_not_divide_gets_larger_blocks_and_a_note(job, width, stored):
    result = compress(job("int8-b32", model={"d_ff": width}))
    treatment, cause = result.tensor_choices["blocks.1.ffn.down.weight"], f"a width of {width} does not divide"
    assert treatment.format == stored
    assert cause in treatment.reason
    assert result.notes == (
        f"blocks.0.ffn.down.weight and 1 more: {cause} into blocks of 32, so it is stored as {stored}.",
    )


def test_palettes_too_small_to_save_anything_get_a_note(job):
    [note] = compress(job("pal6-b32")).notes
    assert "pal6-b32 takes 23.0 bits a weight" in note
    assert compress(job("pal6")).notes == ()


@pytest.mark.parametrize("recipe", ["int8-b32", "auto"])
def test_an_impossible_budget_names_a_size_that_works(job, recipe):
    with pytest.raises(InputError, match="smallest possible package") as refusal:
        compress(job(recipe, budget=-10, overhead=5000, progress=no_work))
    smallest = int(re.search(r"is ([\d,]+) bytes; raise", str(refusal.value))[1].replace(",", "")) - 5000
    assert sum(each.nbytes for each in compress(job(recipe, budget=smallest)).encoded.values()) == smallest
    with pytest.raises(InputError):
        compress(job(recipe, budget=smallest - 1))


def test_auto_needs_a_budget(job):
    with pytest.raises(InputError, match="--max-size"):
        compress(job("auto"))


def test_an_architecture_of_its_own_is_rounded_but_not_calibrated(job, bundle):
    own = replace(bundle, forward=lambda weights: None)
    assert compress(job("pal4", bundle=own)).encoded
    with pytest.raises(InputError, match="an architecture of its own"):
        compress(job("pal4-gptq", bundle=own, progress=no_work))


def test_an_empty_selection_needs_no_calibration(job):
    assert compress(job("auto", budget=0, selected=(), progress=no_work)).tensor_choices == {}


CHOICES = st.lists(st.tuples(st.integers(1, 60), st.integers(0, 50)), min_size=1, max_size=4).map(sorted)


@given(st.lists(CHOICES, min_size=1, max_size=4), st.integers(0, 150), st.sampled_from([1, 100_003]))
def test_the_allocation_fits_and_is_the_best_there_is(tensors, spare, scale):
    options = {
        str(at): [FormatOption(FP32, size * scale, loss) for size, loss in each] for at, each in enumerate(tensors)
    }
    budget = (sum(each[0][0] for each in tensors) + spare) * scale + scale // 2
    chosen = allocate(options, budget).values()
    fitting = (mix for mix in itertools.product(*options.values()) if sum(each.bytes for each in mix) <= budget)
    assert sum(each.bytes for each in chosen) <= budget
    assert sum(each.loss for each in chosen) == min(sum(each.loss for each in mix) for mix in fitting)
