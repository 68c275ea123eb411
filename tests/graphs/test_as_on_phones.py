"""The saved programs are written as those that a shipping keyboard runs."""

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
    # Scores are joined from two halves of the rows, and have at most two axes.
    assert not [kind for kind in joined if kind.element.name == "float32" and len(kind.shape) > 2]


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
