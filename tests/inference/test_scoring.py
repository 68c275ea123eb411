import json

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vpack
from support import tiny
from support.cli import invoke
from vpack.graphs.engine import EMPTY
from vpack.graphs.rank.engine import pack_trie

GRAPHS = ["stateless", "kv", "rank", "batch"]
CACHING = GRAPHS[1:]
LAST_POSITION = "猫" * 15  # three bytes each: with one more, 48 tokens

pieces = st.sampled_from([*tiny.WORDS[:8], " ", " ", "s", "猫", "é", "\n"])
contexts = st.lists(pieces, max_size=8).map("".join)
pools = st.lists(st.lists(pieces, min_size=1, max_size=4).map("".join), min_size=1, max_size=20)


@pytest.fixture(scope="module")
def release(tiny_release):
    return vpack.Release.open(tiny_release, "portable")


def by_definition(release, context, candidates):
    """The scoring rule, written out on the stateless graph's logits."""
    first, *sequences = [[2, *tiny.tokenizer().encode(context + text)] for text in ["", *candidates]]
    shared = max(k for k in range(len(first) + 1) if all(ids[:k] == first[:k] for ids in sequences))
    scores = []
    for ids in sequences:
        logits = release.runner("stateless").run("main", {"input_ids": [ids[:-1]]})["logits"][0]
        table = torch.tensor(logits).double().log_softmax(-1)
        scores.append([table[at - 1, ids[at]].item() for at in range(shared, len(ids))])
    return shared, scores


def assert_scores(release, scorer, context, candidates):
    shared, expected = by_definition(release, context, candidates)
    scores = scorer.score(context, candidates, keep_end=False)
    assert scores.common_prefix_tokens_including_bos == shared
    assert [candidate.text for candidate in scores.candidates] == list(candidates)
    for candidate, wanted in zip(scores.candidates, expected, strict=True):
        np.testing.assert_allclose(candidate.token_log_probabilities, wanted, atol=3e-4, rtol=3e-4)
        assert candidate.log_probability_sum == pytest.approx(sum(wanted), abs=3e-4, rel=3e-4)
    return scores


@pytest.mark.parametrize("graph", GRAPHS)
@settings(max_examples=12)
@given(keystrokes=st.lists(st.tuples(contexts, pools), min_size=1, max_size=2))
@example(keystrokes=[("", ["the"])])
@example(keystrokes=[("the", [" cat", " cat sat", " cat sat on"])])
@example(keystrokes=[("the cat", ["s", " sat"]), ("the cats", ["猫", "猫猫"])])
@example(keystrokes=[(LAST_POSITION, ["猫", "é"]), (LAST_POSITION + "é", ["\n"])])
def test_every_graph_gives_the_stateless_scores(release, graph, keystrokes):
    scorer = release.scorer(graph)
    for context, candidates in keystrokes:
        assert_scores(release, scorer, context, candidates)


@pytest.mark.parametrize("graph", CACHING)
def test_exactly_the_matching_tokens_are_reused(release, graph):
    scorer, encode = release.scorer(graph), tiny.tokenizer().encode
    assert encode("the cats")[:3] != encode("the cat"), "the boundary must retokenize"
    left_cached = -1 if graph == "batch" else 0  # batch reads the last shared token inside each row
    typed = ["the cat sat", "the cat sat on", "the cat sat", "the cat", "the cats and", "rain"]
    cached, hits = [], 0
    for context in typed:
        ids, before = [2, *encode(context)], scorer.snapshot
        saved = None if before.cache is None else before.cache.copy()
        scores = assert_scores(release, scorer, context, [" the", " red"])
        matching = max(k for k in range(len(ids)) if cached[:k] == ids[:k])
        assert scores.tokens_reused == matching
        assert scores.tokens_computed == len(ids) - matching + (graph == "batch")
        assert saved is None or (np.array_equal(saved, before.cache) and not before.cache.flags.writeable)
        cached, hits = ids[: len(ids) + left_cached], hits + bool(matching)
    assert (scorer.stats.pools, scorer.stats.hits) == (6, hits)
    scorer.forget()
    assert scorer.score("rain", [" the"]).tokens_reused == 0


def test_calls_and_multiply_adds(release):
    pool = ("the cat", [" and the mat", " and the red", " ran"])
    costs = {graph: release.scorer(graph).score(*pool) for graph in GRAPHS}
    assert {graph: scores.calls for graph, scores in costs.items()} == {"stateless": 3, "kv": 3, "rank": 1, "batch": 2}
    nodes, rows, config = costs["rank"].tokens_computed, 3, tiny.CONFIG
    assert nodes == 4 + 2, "the context, then ' and' and ' the' once each"
    layer = nodes * (4 * config.d_model**2 + 3 * config.d_model * config.d_ff + 2 * config.d_model * (nodes + 1))
    assert costs["rank"].multiply_adds == config.n_layers * layer + rows * config.d_model * config.vocab_size
    assert release.scorer().score(*pool).graph == "rank"


def test_a_list_too_large_for_one_call_is_split(release):
    words = [f" {first} {second} {third}" for first in tiny.WORDS for second in tiny.WORDS[:15] for third in "ab"]
    assert assert_scores(release, release.scorer("rank"), "the cat", words).calls > 1


@pytest.mark.parametrize(("shared", "tail"), [(20, 2), (2, 20), (9, 9), (1, 8)])
def test_a_context_or_candidate_longer_than_one_call(release, monkeypatch, shared, tail):
    monkeypatch.setattr("vpack.graphs.rank.engine.MAX_NODES", 8)
    ids = tuple(range(270, 270 + shared + tail))
    expected, actual = (
        release.engine(graph).score(EMPTY, ids[:shared], [ids[shared:], (5,)]) for graph in ("stateless", "rank")
    )
    np.testing.assert_allclose(np.concatenate(actual.tails), np.concatenate(expected.tails), atol=3e-4)
    assert actual.snapshot.ids == ids[:shared]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=4).map(tuple), min_size=1, max_size=9))
def test_a_packed_node_sees_exactly_its_ancestors(tails):
    packed = pack_trie(5, (7, 8), tails)
    assert len(packed.input_ids) == 1 + len({tail[:end] for tail in tails for end in range(len(tail))})
    for tail, path in zip(tails, packed.paths, strict=True):
        for depth, target in enumerate(path):
            node = packed.rows[packed.target_rows[target]]
            seen = [j for j in range(node + 1) if node < packed.subtree_end[j]]
            assert [packed.input_ids[j] for j in seen] == [7, 8, *tail[:depth]]
            assert [packed.positions[j] for j in seen] == list(range(5, 7 + depth))
            assert packed.targets[target] == tail[depth]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("", "empty_candidate"),
        ("s▁", "candidate_roundtrip_mismatch"),
        ("\udcff", "invalid_text"),
        ("猫" * 17, "context_length"),
        ("a" * 10**6, "context_length"),
    ],
    ids=["empty", "lost", "surrogate", "long", "huge"],
)
def test_a_bad_candidate_ranks_last_and_changes_no_other_score(release, graph, bad, reason):
    scores = release.scorer(graph).score("the cat", [bad, " sat", " ran on"], priors=[99, 0, 0])
    last = scores.ranked()[-1]
    assert (last.text, last.reason, last.final_score, bool(last.problem)) == (bad, reason, None, True)
    expected = list(map(sum, by_definition(release, "the cat", [" sat", " ran on"])[1]))
    assert scores.sums == pytest.approx([-np.inf, *expected], abs=3e-4)


def test_a_pool_with_nothing_to_score_is_ordered_by_its_priors_with_no_call(release):
    scores = release.scorer().score("the", ["", "▁", "▁▁"], priors=[0, 1, 1])
    assert ([each.text for each in scores.ranked()], scores.calls) == (["▁", "▁▁", ""], 0)
    assert release.scorer().score("the", []).ranked() == []


def test_repeats_tie_and_cost_nothing_more(release):
    once, twice = (release.scorer().score("the", pool) for pool in ([" cat", " a"], [" cat", " a", " cat"]))
    assert twice.sums == [*once.sums, once.sums[0]]
    assert twice.multiply_adds == once.multiply_adds


@pytest.mark.parametrize("before", ["a▁b▁", "\ud83d", "a red hat.\n", "a\r\n", "▁" + " the" * 300 + "▁"])
def test_the_context_starts_after_what_the_model_cannot_read(release, before):
    expected = by_definition(release, "the cat", [" sat", "s ran"])[1]
    scores = release.scorer().score(before + "the cat", [" sat", "s ran"])
    assert scores.sums == pytest.approx(list(map(sum, expected)), abs=3e-4)


def test_a_lost_character_in_the_part_that_is_cut_changes_little(release):
    scores = release.scorer().score("▁" + " the" * 100, [" cat"])
    assert scores.sums[0] > -np.inf
    assert scores.context_tokens_including_bos > 24


def test_a_prior_is_added_to_each_candidates_score(release):
    plain = release.scorer().score("the", [" cat", " a", " a", " dog"])
    gap = plain.sums[0] - plain.sums[1]
    scores = release.scorer().score(
        "the", [" cat", " a", " a", " dog"], priors=np.array([0, gap - 1, gap + 1, -np.inf])
    )
    ranked = scores.ranked()
    assert [scores.candidates.index(each) for each in ranked] == [2, 0, 1, 3]
    assert [each.final_score for each in ranked[:3]] == pytest.approx(plain.sums[0] + np.array([1, 0, -1]))
    assert ranked[3].reason == "invalid_prior"
    with pytest.raises(vpack.InputError, match="1 prior for 2 candidates"):
        release.scorer().score("the", [" cat", " a"], priors=[1])
    counts = {" cat": -1.0}
    scores = release.scorer().score("the", [" a", " cat"], priors=[counts.get(" a"), counts.get(" cat")])
    assert [each.reason for each in scores.candidates] == ["invalid_prior", None]
    with pytest.raises(vpack.InputError, match="give a list"):
        release.scorer().score("the", [" cat"], priors=counts)


def test_the_command_shows_priors_and_problems(tiny_release):
    command = ("score", tiny_release, "--context", "the", " cat", "", " a", "--prior", -90, *["--prior", 0] * 2)
    shown = invoke(*command).stdout
    assert [row.split()[-1] for row in shown.splitlines()[:4]] == ["candidate", "a", "cat", "-"]
    assert "no final score for 1 candidate, as the candidate is empty" in shown
    assert json.loads(invoke(*command, "--json").stdout)["candidates"][1]["reason"] == "empty_candidate"


@pytest.mark.parametrize(
    ("context", "count", "reason"),
    [("▁", 1, "context_roundtrip_mismatch"), ("猫" * 16, 1, "context_length"), ("", 10_001, "too_many_candidates")],
)
def test_what_is_refused_without_keep_end(release, context, count, reason):
    with pytest.raises(vpack.UnscorableError) as caught:
        release.scorer().score(context, ["a"] * count, keep_end=False)
    assert caught.value.reason == reason


def test_text_that_is_too_long_is_told_what_fits(tiny_release):
    with pytest.raises(vpack.UnscorableError, match=r"takes 49 tokens, but only 48 fit; .*--context-length above 48"):
        vpack.score(tiny_release, "猫" * 16, ["a"], keep_end=False)


def test_a_negative_id_does_not_wrap_around(tiny_release):
    with pytest.raises(vpack.RunError, match="'input_ids' holds -1"):
        vpack.Release.open(tiny_release).runner("stateless").run("main", {"input_ids": [[2, -1]]})


def test_one_string_is_not_taken_for_a_list_of_characters(tiny_release):
    with pytest.raises(vpack.InputError, match="give a list"):
        vpack.score(tiny_release, "the", " cat")
