"""The completer against an exhaustive search on a plain forward pass, and against itself with no cache."""

import math
import re
from collections import defaultdict
from dataclasses import replace

import pytest
import tokenizers
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import decoders, models, normalizers

import vpack
from support import shipped, tiny
from vpack.inference import token_tree
from vpack.inference.typed import RECASED

GRAPHS = ["stateless", "kv", "rank", "batch"]
# C3 A9 is the letter é, and C3 97 is the sign ×. Some tokens hold a word's end, and some words have two spellings.
MERGES = [("▁", "a"), ("a", "b"), ("b", "."), ("▁", "b"), ("▁b", "'")]
BYTES = {"<0xC3>": b"\xc3", "<0xA9>": b"\xa9", "<0x97>": b"\x97"}
PIECES = ["<unk>", "<s>", "</s>", *"▁abA'.", *BYTES, *map("".join, MERGES)]
BOS, EOS = 1, 2
SPELLED = {token: BYTES.get(piece) or piece.replace("▁", " ").encode() for token, piece in enumerate(PIECES)}
CONFIG = replace(tiny.CONFIG, vocab_size=len(PIECES))
WEIGHTS = vpack.random_weights(CONFIG, seed=3)


class Plugin(tiny.Plugin):
    @vpack.hookimpl
    def fixture_texts(self):
        pools, prompts = (vpack.Pool("ab", (" a", " b'")),), ("ab a",)
        return vpack.FixtureTexts(tokenization=("aé",), scoring=pools, prompts=prompts, quality=("ab ba. Ab'a é",))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-tokens")
    vocabulary = {piece: token for token, piece in enumerate(PIECES)}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, MERGES, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(PIECES[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    shipped.write(folder / "tokenizer_config.json", names)
    rules = vpack.TextRules(forbidden_ids=(0, BOS), start_ids=(BOS,), knows_line_breaks=True)
    source = vpack.write_bundle(
        folder / "source", WEIGHTS, CONFIG, vpack.load_tokenizer(folder), rules=rules, original="unchecked"
    )
    built = tiny.build(source, folder / "release", Plugin(), recipe="fp32", graphs=GRAPHS)
    return vpack.Release.open(built.output, "portable")


def state(path, lead):
    """Give a path's word so far and whether it is over, or None if it holds no word and never will."""
    spelled = b"".join(SPELLED[token] for token in path if token != EOS)
    is_within = spelled.endswith(b"\xc3")
    text = spelled[: len(spelled) - is_within].decode(errors="replace")
    if "\ufffd" in text or (is_within and path[-1] == EOS) or not (match := re.match(lead + "([abAé][abAé']*)?", text)):
        return None
    if "''" in match[0]:
        return None
    is_over = match.end() < len(text) or path[-1] == EOS
    return None if is_over and not match[1] else (match[1] or "", is_over)


def match(word, typed):
    """Give whether all that was typed is spelled, and the cost of the word's case. None if the two disagree."""
    # Apostrophes may be added anywhere, and é has no plain letter in this alphabet.
    for length in reversed(range(len(typed) + 1)):
        pattern = "'*".join(typed[:length]) + ("" if length == len(typed) else "'*$")
        if re.match(pattern, word, re.IGNORECASE):
            pairs = zip(typed.replace("'", ""), word.replace("'", ""), strict=False)
            return length == len(typed), RECASED * any(key.isupper() and own.islower() for key, own in pairs)
    return None


def exhaustive(context, lead, typed, floor):
    """Score every word above `floor`, in lower case. A path is left only when it is under it, or cannot match."""
    decoder, best = vpack.Decoder(CONFIG, WEIGHTS), {}
    level = [((), 0.0, "")]
    while level:
        with torch.no_grad():
            logits = torch.cat([decoder(torch.tensor([[*context, *path]]))[:, -1] for path, _, _ in level])
        longer, words = [], defaultdict(float)
        for (path, score, before), row in zip(level, logits.double().log_softmax(-1).tolist(), strict=True):
            for token in range(EOS, len(PIECES)):
                if (found := state((*path, token), lead)) is None or (matched := match(found[0], typed)) is None:
                    continue
                (word, is_over), (is_spelled, cost) = found, matched
                if is_over and is_spelled:  # all the tokens that only end the word add up
                    words[word, path if word == before else (*path, token)] += math.exp(score + row[token] - cost)
                elif not is_over and score + row[token] - cost > floor:
                    longer.append(((*path, token), score + row[token], word))
        for (word, _), probability in words.items():
            same = word.lower().rstrip("'")  # a word counts once, with an apostrophe at its end or without
            best[same] = max(best.get(same, (-math.inf,)), (math.log(probability), word.lower()))
        level = longer
    return sorted(best.values(), reverse=True)


words = st.from_regex("[abAé][abAé']{0,2}", fullmatch=True).filter(lambda word: "''" not in word)
heads = st.lists(words | words.map("{}.".format), max_size=3).map(" ".join)


@pytest.mark.parametrize("graph", GRAPHS)
@settings(max_examples=15)
@given(head=heads, typed=words | st.just(""), count=st.integers(1, 5))
@example(head="", typed="", count=5)
@example(head="ab", typed="b'", count=3)
def test_the_suggestions_are_those_of_an_exhaustive_search(release, graph, head, typed, count):
    found = release.completer(graph).complete(f"{head} " * bool(head) + typed, count)
    assert (len(found), found.typed, found.graph) == (count, typed, graph)
    expected = exhaustive([BOS, *release.tokenizer.encode(head)], " ", typed, found[-1].log_probability - 0.1)[:count]
    assert [each.text.lower() for each in found] == [word for _, word in expected]
    assert [each.log_probability for each in found] == pytest.approx([score for score, _ in expected], abs=3e-4)


@settings(max_examples=8)
@given(head=words)
def test_after_a_mark_a_word_may_come_with_or_without_a_space(release, head):
    found = release.completer().complete(f"{head}×", 5)
    expected = exhaustive([BOS, *release.tokenizer.encode(f"{head}×")], " ?", "", found[-1].log_probability - 0.1)
    assert [each.text.lower() for each in found] == [word for _, word in expected[:5]]


def assert_same(found, expected):
    assert [(each.text, each.needs_space) for each in found] == [(each.text, each.needs_space) for each in expected]
    assert [each.log_probability for each in found] == pytest.approx([e.log_probability for e in expected], abs=3e-4)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(
    ("start", "keys", "keeps"),
    [("", "ab\b' é.\b\bA×", True), ("ab ba. " * 7, "a b\b\b.", True), ("ab", " a\b\b", False)],
    ids=["from nothing", "past the context", "with no room"],
)
def test_a_warm_cache_gives_what_a_cold_one_does(release, monkeypatch, graph, start, keys, keeps):
    warm, text = release.completer(graph), start
    if not keeps:
        monkeypatch.setattr(token_tree, "KEPT_BYTES", 0)
    for key in keys:
        text = text[:-1] if key == "\b" else text + key
        assert_same(warm.complete(text), release.completer(graph).complete(text))


@pytest.mark.parametrize("graph", ["rank", "batch"])
def test_branches_share_calls_and_a_backspace_costs_none(release, graph):
    alone, together = release.completer("kv"), release.completer(graph)
    assert 2 * together.complete("ab b", 10).calls < alone.complete("ab b", 10).calls
    together.complete("ab ba")
    before = together.stats.calls
    assert together.complete("ab b").calls == 0
    together.forget()
    assert together.complete("ab b").calls == together.stats.calls - before > 0


def test_long_text_keeps_its_end_and_is_read_again_only_when_the_cut_moves(release):
    completer, text, reread = release.completer("batch"), "ab ba. " * 5000, 0
    for _ in range(24):  # two steps of the cut
        text, before = text + "a ", completer.stats.tokens_computed
        found = completer.complete(text, 1)
        reread += completer.stats.tokens_computed - before > 24
    assert reread <= 4
    assert_same(release.completer("batch").complete("A" * 7 + text[7:], 1), found)
