"""The calls that are derived from a signature: valid, and with no hole."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers

import vpack
from support import tiny
from vpack.graphs import GRAPH_ROLES
from vpack.graphs.checks import calls
from vpack.graphs.checks.calls import ordinary_tokens, plan_calls
from vpack.graphs.checks.domain import domain_sizes
from vpack.release.recorded_calls import varied_calls, with_likely_targets

FUNCTIONS = [(graph, role) for graph, roles in GRAPH_ROLES.items() for role in roles]


def planned(graph, role, **changes):
    config = replace(tiny.CONFIG, **changes)
    plan = plan_calls(config, [graph], [5 + at % 300 for at in range(config.context_length)], range(5, 300))
    return config, plan, [placed for placed in plan.calls if placed.call.role == role]


def content(call, tensor, axis):
    """How much of an input's axis holds valid content."""
    if tensor.name in call.integers:
        return np.shape(call.integers[tensor.name])[axis]
    rows = call.caches[tensor.name].rows
    return len(rows) if axis == 1 else max(span.length for span in rows)


@pytest.mark.parametrize("length", [16, 17, 48, 128])
@pytest.mark.parametrize(("graph", "role"), FUNCTIONS)
def test_every_axis_is_filled_to_its_start_middle_and_end(graph, role, length):
    config, _, placed = planned(graph, role, context_length=length)
    for tensor in vpack.graph_signature(config, graph, role).inputs:
        for axis, size in enumerate(tensor.shape):
            is_slots = tensor.dtype == "float32" and axis == 3
            if is_slots or isinstance(size, vpack.Axis):
                end = length - 1 if is_slots else size.high
                assert {content(call, tensor, axis) for call, _ in placed} >= {1, (end + 1) // 2, end}, tensor.name


@pytest.mark.parametrize("role", ["logits", "scored", "score"])
def test_the_most_rows_meet_the_end_of_every_other_axis(role):
    config, _, placed = planned("batch", role, context_length=128)
    full = [call for call, _ in placed if len(call.integers["input_ids"]) == 16]
    for tensor in vpack.graph_signature(config, "batch", role).inputs:
        last = 3 if tensor.dtype == "float32" else len(tensor.shape) - 1
        if isinstance(size := tensor.shape[last], vpack.Axis):
            assert max(content(call, tensor, last) for call in full) >= size.high - (last == 3), tensor.name


@pytest.mark.parametrize("changes", [{"context_length": 16}, {"context_length": 600, "d_ff": 99_999}], ids=str)
@pytest.mark.parametrize(("graph", "role"), FUNCTIONS)
def test_every_call_is_valid_and_its_tokens_are_where_it_says(graph, role, changes):
    config, plan, placed = planned(graph, role, **changes)
    seen = set()
    for call, places in placed:
        assert places[..., 0].size <= max(2048, 2 * config.context_length)
        ids = [[plan.sequences[number][at] for number, at in row] for row in places.tolist()]
        assert ids == call.integers["input_ids"]
        seen.update(np.ravel(ids))
        for cache in call.caches.values():
            assert max(1, *(span.length for span in cache.rows)) <= cache.slots <= config.context_length
        for node, end in enumerate(call.integers.get("subtree_end", [[]])[0]):
            number, at = places[0, node]
            for other, later in places[0, node + 1 : end].tolist():
                assert later > at
                assert plan.sequences[other][: at + 1] == plan.sequences[number][: at + 1]
    assert {0, config.vocab_size - 1} <= seen


def test_a_model_too_large_for_the_corner_says_what_was_tried_instead():
    _, _, placed = planned("batch", "score", context_length=512, d_ff=99_999)
    shapes = {call.case: np.shape(call.integers["input_ids"]) for call, _ in placed}
    assert shapes["B and T at their ends, but 2 rows"] == (2, 512)
    assert shapes["B and T at their ends, but 83 tokens a row"] == (16, 83)
    assert "B and T at their ends" not in shapes


def test_a_new_axis_is_covered_and_a_new_input_cannot_be_left_out(monkeypatch):
    usual = vpack.graph_signature(tiny.CONFIG, "stateless")
    wider = replace(usual, inputs=(*usual.inputs, vpack.TensorSpec("hints", "int32", (vpack.Axis("X", 1, 70),))))
    pairs = {(sizes.filled["T"], sizes.filled["X"]) for sizes in domain_sizes(wider, 48, 2048)}
    assert pairs >= {(3, 1), (3, 35), (3, 70), (1, 1), (24, 35), (48, 70)}
    monkeypatch.setattr(calls, "graph_signature", lambda *_: wider)
    with pytest.raises(KeyError, match="hints"):
        plan_calls(tiny.CONFIG, ["stateless"], range(48), [5])


def test_no_control_token_stands_inside_a_sequence():
    tokenizer = tiny.tokenizer()
    tokens = ordinary_tokens(tokenizer)
    assert len(tokens) > 100
    plan = plan_calls(tiny.CONFIG, GRAPH_ROLES, [2, *tokenizer.encode(" ".join(tiny.TEXTS.quality))][:48], tokens)
    assert not {token for ids in plan.sequences for token in ids[1:]} & {0, 1, 2, 3}
    for call in varied_calls(plan):
        if call.graph == "stateless":
            assert min(call.integers["input_ids"][0][1:], default=4) > 3


def test_long_rows_of_score_mostly_target_the_likeliest_token_after_their_prefix():
    config, plan, placed = planned("batch", "score")
    [call] = [call for call, _ in placed if call.case == "all axes at their middle"]
    trunk = plan.sequences[0]
    call = replace(call, integers={**call.integers, "prefix_length": [2]})

    def forward(ids):  # the likeliest token is the sum of those so far
        return np.eye(config.vocab_size)[np.cumsum(ids) % config.vocab_size]

    targets = np.array(with_likely_targets(call, trunk, forward).integers["targets"])
    likeliest = (sum(trunk[:2]) + np.cumsum(call.integers["input_ids"], axis=1)) % config.vocab_size
    assert 0.75 < np.mean(targets == likeliest) < 0.85
    assert np.all((targets == likeliest) | (targets == call.integers["targets"]))


def test_a_token_whose_text_the_tokenizer_refuses_is_not_ordinary():
    letters = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0, "a": 1, "b": 2}, unk_token="absent"))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    tokenizer = SimpleNamespace(vocab_size=3, decode=letters.decode, encode=lambda text: letters.encode(text).ids)
    assert ordinary_tokens(tokenizer) == (1, 2)
