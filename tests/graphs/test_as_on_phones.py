"""The saved programs are written as those that a shipping keyboard runs."""

from collections import Counter
from pathlib import Path

import pytest

import vpack
from vpack.backends.coreml.package import Package


@pytest.fixture(scope="module")
def packages(tiny_release):
    graphs = vpack.Release.open(tiny_release).manifest.graphs
    return {graph: Package(tiny_release / entry.path) for graph, entry in graphs.items()}


def test_no_mask_is_selected(packages):
    for package in packages.values():
        for body in package.functions.values():
            selected = [each.outputs[each.name] for each in body.operations if each.type == "select"]
            assert {kind.element.name for kind in selected} == {"int32"}, "only indices are selected"


@pytest.mark.parametrize("role", ["logits", "scored", "score", "prefix"])
def test_no_layer_of_batch_copies_a_cache(packages, role):
    operations = packages["batch"].functions[role].operations
    joined = [each.outputs[each.name] for each in operations if each.type == "concat"]
    assert not [kind for kind in joined if kind.element.name == "float32"]


@pytest.mark.parametrize(
    ("graph", "function", "picks", "ranges"),
    [("rank", "main", 1, 2), ("batch", "score", 1, 2), ("batch", "scored", 0, 3)],
)
def test_the_head_is_used_once_and_each_range_counts_up_to_a_size(packages, graph, function, picks, ranges):
    operations = packages[graph].functions[function].operations
    producers = {each.name: each for each in operations}
    users = Counter(each.type for each in operations if ("token_embedding_weight",) in each.inputs.values())
    assert users == {"gather": 1, "linear": 1}
    kinds = Counter(each.type for each in operations)
    assert (kinds["gather_along_axis"], kinds["range_1d"]) == (picks, ranges)
    for each in (each for each in operations if each.type == "range_1d"):
        start, end = (producers[each.inputs[bound][0]] for bound in ("start", "end"))
        assert (start.type, producers[end.inputs["x"][0]].type) == ("const", "shape")


def test_the_lint_passes_them_and_names_what_differs_in_a_stored_release(tiny_release):
    assert [each.findings for each in vpack.inspect(tiny_release)] == [()] * 4
    [stored] = vpack.inspect(Path(__file__).parents[1] / "release/stored/v2-words/release")
    assert {(each.rule, each.function) for each in stored.findings} == {
        (rule, "rank") for rule in ("split-head", "head-lookup", "computed-range")
    }


def test_the_default_shapes_are_those_of_a_usual_call(packages):
    def defaults(role):
        [function] = [each for each in packages["batch"].spec.description.functions if each.name == role]
        return {each.name: list(each.type.multiArrayType.shape) for each in function.input}

    assert (
        defaults("scored").items()
        >= {
            "input_ids": [16, 1],
            "prefix_key": [2, 1, 2, 32, 32],
            "key_cache": [2, 16, 2, 8, 32],
            "allowed": [160],
        }.items()
    )
    assert (defaults("score")["targets"], defaults("prefix")["input_ids"]) == ([16, 8], [1, 16])
