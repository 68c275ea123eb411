import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.graphs.engine import Advanced
from vpack.inference.encoder import TextEncoder

GRAPHS = ["stateless", "kv", "rank", "batch"]
GREEDY = vpack.Sampling(temperature=0, max_new_tokens=10)


@pytest.fixture(scope="module")
def release(tiny_release):
    return vpack.Release.open(tiny_release, "portable")


def next_logits(release, ids):
    logits = torch.tensor(release.runner("stateless").run("main", {"input_ids": [ids]})["logits"][0, -1])
    return logits.index_fill(0, torch.tensor([0, 1, 2]), -math.inf)


@pytest.mark.parametrize("graph", GRAPHS)
def test_greedy_takes_the_likeliest_allowed_token(release, graph):
    prompts = ["the cat", "", "a small red hat"]
    for prompt, result in zip(prompts, release.generator(graph).generate_many(prompts, GREEDY), strict=True):
        ids = [2, *tiny.tokenizer().encode(prompt)]
        for token in result.new_token_ids:
            assert token == next_logits(release, ids).argmax()
            ids.append(token)
        assert (len(result.new_token_ids), result.stop_reason) == (10, "max_new_tokens")
        assert result.text == tiny.tokenizer().decode(ids)


@pytest.mark.parametrize("graph", GRAPHS)
def test_generation_stops_when_the_context_is_full(release, graph):
    result = release.generator(graph).generate("猫" * 15, GREEDY)
    assert (result.stop_reason, len(result.new_token_ids)) == ("context_limit", 3)


def test_a_seed_repeats_and_another_differs(release):
    def sample(seed, graph):
        return release.generator(graph).generate("the", vpack.Sampling(seed=seed)).new_token_ids

    assert sample(1, "kv") == sample(1, "batch") != sample(2, "kv")


def test_sampling_follows_temperature_top_k_and_top_p():
    logits, random = np.log(np.float32([0.1, 0.5, 0.05, 0.35])), np.random.default_rng(0)

    def shares(**settings):
        picks = [vpack.Sampling(**{"temperature": 1, "top_p": 1} | settings).pick(logits, random) for _ in range(1500)]
        return np.bincount(picks, minlength=4) / 1500

    assert shares() == pytest.approx([0.1, 0.5, 0.05, 0.35], abs=0.04)
    assert shares(temperature=0.5) == pytest.approx(np.array([1, 25, 0.25, 12.25]) / 38.5, abs=0.04)
    assert list(shares(top_k=3) > 0) == [True, True, False, True]
    assert list(shares(top_p=0.8) > 0) == [False, True, False, True]


def test_next_pieces_are_masked_before_the_softmax(release):
    expected = next_logits(release, [2, *tiny.tokenizer().encode("the")]).softmax(0).topk(10)
    pieces = release.generator().next_pieces("the")
    assert [piece.id for piece in pieces] == expected.indices.tolist()
    assert [piece.probability for piece in pieces] == pytest.approx(expected.values.tolist(), rel=1e-4)


def test_phrases_agree_on_every_graph(release):
    prompts = ["the cat", "a", "猫" * 15]
    first, *others = (release.generator(graph).phrases_many(prompts) for graph in GRAPHS)
    assert any(first)
    for other in others:
        assert [[phrase.token_ids for phrase in found] for found in other] == [[p.token_ids for p in f] for f in first]


class Script:
    """An engine whose model is a table: for the text so far, the shares of the next pieces."""

    def __init__(self, table):
        self.table = table
        self.runner = SimpleNamespace(graph="script", program=SimpleNamespace(runtime="none"))

    def advance(self, branches):
        tokenizer, results = tiny.tokenizer(), []
        for snapshot, ids in branches:
            logits = np.full(320, -np.inf, np.float32)
            for piece, share in self.table.get(tokenizer.decode(snapshot.ids + ids), {3: 1}).items():
                [token] = [piece] if isinstance(piece, int) else tokenizer.encode(piece)
                logits[token] = math.log(share)
            results.append(Advanced(logits, vpack.Snapshot(snapshot.ids + ids)))
        return results


def scripted(table):
    return vpack.Generator(Script(table), TextEncoder(tiny.tokenizer(), tiny.RULES, 48))


def test_eos_is_kept_as_an_id_and_punctuation_does_not_stop():
    result = scripted({"the": {".": 1}, "the.": {" cat": 1}}).generate("the", GREEDY)
    assert (result.text, result.stop_reason, result.new_token_ids[-1]) == ("the. cat", "eos", 3)


def test_the_rules_of_the_phrase_beam():
    lone_byte = 4 + 0xE7
    table = {
        "the": {1: 0.2, 3: 0.2, " cat": 0.25, " ran": 0.15, ".": 0.08, lone_byte: 0.07, ",": 0.05},
        "the cat": {".": 0.6, "!": 0.3, " and": 0.1},
        "the cat and": {"\n": 1},
        "the cat and\n": {" red": 1},
        "the,": {3: 0.9, ";": 0.1},
    }
    phrases = scripted(table).phrases("the")
    # Gone: the forbidden id, EOS before any text, "cat!" as a repeat, marks alone, and the broken character.
    assert [phrase.text for phrase in phrases] == [" cat.", " ran", " cat and\n"]
    assert [phrase.log_probability_sum for phrase in phrases] == pytest.approx(np.log([0.15, 0.15, 0.025]), abs=1e-5)
    assert len(phrases[2].token_ids) == 5, "ids are not cut with the text, and EOS counts"


@pytest.mark.parametrize("prompt", ["", "the cat.", "a\tb", "a" * 501])
def test_a_phrase_prompt_is_one_unfinished_sentence(prompt):
    with pytest.raises(vpack.InputError, match="the prompt"):
        scripted({}).phrases(prompt)
