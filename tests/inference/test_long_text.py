"""`score` with `whole_words` and `keep_end`, and pieces as text."""

import pytest
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import vpack
from support import tiny
from support.cli import invoke
from vpack.inference.encoder import TextEncoder

GRAPHS = ["stateless", "kv", "rank", "batch"]
LONG = " ".join(tiny.sentences(400, seed=4))


@pytest.fixture(scope="module")
def release(tiny_release):
    return vpack.Release.open(tiny_release, "portable")


def log_probabilities(release, ids):
    logits = release.runner("stateless").run("main", {"input_ids": [ids]})["logits"][0]
    return torch.tensor(logits).double().log_softmax(-1)


def ends_a_word(piece):
    """Byte tokens that start a character are left out: some of them could go either way."""
    if piece.startswith("<0x"):
        byte = int(piece[3:5], 16)
        return byte < 0x80 and not chr(byte).isalnum() and chr(byte) != "'"
    return piece == "</s>" or piece[0] in "▁."


@pytest.mark.parametrize("graph", GRAPHS)
def test_whole_words_adds_the_chance_that_the_word_ends(release, graph):
    tokenizer, candidates = tiny.tokenizer(), [" cat", " cats and", " cat.", " 猫"]
    plain, whole = (release.scorer(graph).score("the", candidates, whole_words=each) for each in (False, True))
    ending = [token for token in range(3, 320) if ends_a_word(tokenizer.piece(token))]
    leading = [tokenizer.encode("\0")[-1] + byte for byte in range(0xC2, 0xF5)]
    for text, before, after in zip(candidates, plain.candidates, whole.candidates, strict=True):
        assert before.end_log_probability is None
        assert after.log_probability_sum == pytest.approx(before.log_probability_sum + after.end_log_probability)
        if text[-1] in ".猫":
            assert after.end_log_probability == 0
            continue
        values = log_probabilities(release, [2, *tokenizer.encode("the" + text)])[-1]
        assert values[ending].logsumexp(0) < after.end_log_probability < values[ending + leading].logsumexp(0)


@pytest.mark.parametrize("graph", GRAPHS)
def test_keep_end_scores_after_the_start_token_and_the_last_tokens(release, graph):
    scores = release.scorer(graph).score(LONG, [" cat", " a dog"])
    kept = scores.context_tokens_including_bos - 1
    assert 24 <= kept <= 36
    context, [cat] = tiny.tokenizer().encode(LONG)[-kept:], tiny.tokenizer().encode(" cat")
    assert scores.sums[0] == pytest.approx(log_probabilities(release, [2, *context])[-1, cat].item(), abs=3e-4)


def test_keep_end_changes_nothing_that_fits(release):
    context = " ".join(["cat"] * 45)
    assert release.scorer().score(context, [" sat"], keep_end=False) == release.scorer().score(context, [" sat"])


def test_typing_on_moves_the_cut_only_now_and_then(release):
    scorer = release.scorer("rank")
    reused = [scorer.score(LONG + " cat" * count, [" sat", " on a"]).tokens_reused for count in range(25)]
    assert sum(count < 20 for count in reused) <= 4


def test_a_candidate_is_never_cut(release):
    assert "takes 60 tokens" in release.scorer().score("the", [" cat" * 60]).candidates[0].problem


@pytest.mark.parametrize("context", ["the red", LONG], ids=["short", "long"])
def test_a_long_candidate_leaves_the_others_the_end_of_their_context(release, context):
    least = min(12, len(tiny.tokenizer().encode(context)))
    for length in range(20, 50):
        scores = release.scorer().score(context, [" hat", " cat" * length])
        assert scores.context_tokens_including_bos > least
        assert [each.reason for each in scores.candidates] == [None, "context_length" if length > 48 - least else None]
    assert release.scorer().score(context, [" cat" * 47]).candidates[0].problem is None


def test_a_candidate_that_changes_the_tokens_of_a_long_run_loses_no_pool(tmp_path):
    tokenizer = Tokenizer(models.BPE({"<s>": 0, "ㅋ": 1, "ㅋㅋ": 2, "!": 3}, [("ㅋ", "ㅋ")]))
    # Pairs are counted from the run's end, so one more letter moves them all.
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("ㅋ(?=(ㅋㅋ)*(!|$))"), "merged_with_previous")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    encoder = TextEncoder(vpack.load_tokenizer(tmp_path), vpack.TextRules(start_ids=(0,)), 48)
    assert encoder.tokenizer.encode("ㅋ" * 300)[0] != encoder.tokenizer.encode("ㅋ" * 301)[0]
    pool = encoder.scorable_pool("ㅋ" * 300, ["ㅋ", "!"], keep_end=True)
    assert (list(pool.sequences), pool.problems) == (["ㅋ", "!"], {})
    assert all(12 < len(ids) <= 49 for ids in pool.sequences.values())


def test_a_rank_graph_with_no_logits_only_ranks(rank_without_logits):
    release = rank_without_logits
    assert (invoke("score", release, "cat").exit_code, vpack.verify(release).passed) == (0, True)
    for command, *rest in (("score", "--whole-words", "cat"), ("complete", "the c"), ("generate", "the")):
        result = invoke(command, release, *rest)
        assert (result.exit_code, "gives no logits" in result.stderr) == (2, True)
    with pytest.raises(vpack.InputError, match="gives no logits"):
        vpack.Release.open(release).engine("rank").advance([vpack.Branch(vpack.Snapshot(), (2,))])


def test_pieces_are_text(release):
    [candidate] = release.scorer().score("the", [" cat é"]).candidates
    assert candidate.pieces == (" cat", " ", "<0xC3>", "<0xA9>")


def test_the_commands(release):
    found = vpack.complete(release.root, LONG + " the c", 4)
    rows = invoke("complete", release.root, LONG + " the c", "--count", 4).stdout.splitlines()[1:5]
    assert [row.split()[-1] for row in rows] == [each.text for each in found]
    assert all(each.text[0] in "cCçÇ" for each in found)
    best = vpack.score(release.root, LONG, [" cat"], whole_words=True, keep_end=True).sums[0]
    assert (
        f"{best:.3f}" in invoke("score", release.root, "--context", LONG, "--whole-words", "--keep-end", " cat").stdout
    )
