"""Where calibration text comes from, and what it must leave out."""

import codecs
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import vpack
from support import tiny
from vpack.compression.calibration import calibration_for, pack
from vpack.compression.calibration_text import HeldOut
from vpack.compression.sampling import sample_passages
from vpack.errors import InputError
from vpack.model.attention import passage_view

LINES = tiny.sentences(400, seed=11)
GATE = ("The ferry left at seven,\nand by noon the island was a grey line.", "明天下午三点开会", "Yes.")


def without_bos(bundle):
    old = bundle.tokenizer
    special = replace(old.special, bos=None)
    new = SimpleNamespace(special=special, vocab_size=old.vocab_size, encode=old.encode, decode=old.decode)
    return replace(bundle, tokenizer=new)


@pytest.fixture
def calibrate(job, tmp_path):
    def run(data, **fields):
        (path := tmp_path / "校准 text.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
        return calibration_for(job("int4-b32-gptq", calibration=path, **fields))

    return run


@pytest.mark.parametrize(
    ("text", "overlaps"),
    [
        ("THE FERRY  left at seven,", True),
        ("We heard that the ferry left at seven, and by noon it sank.", True),
        ("the island was a grey", True),
        ("他说明天下午三点开会。", True),
        ("ｙｅｓ.", True),
        ("Yes. The ferry is late.", False),
        ("the", False),
        ("明天下雨", False),
    ],
)
def test_overlap_is_found_whatever_the_spelling(text, overlaps):
    assert HeldOut(GATE).overlaps(text) is overlaps


@pytest.mark.parametrize("has_bos", [True, False])
def test_a_file_as_people_save_it_gives_the_same_tokens(calibrate, bundle, has_bos):
    bundle = bundle if has_bos else without_bos(bundle)
    clean = calibrate("\n".join(LINES), bundle=bundle)
    assert (clean.record.source, clean.notes) == ("file", ())
    for data in (
        codecs.BOM_UTF8 + "\r\n".join(LINES).encode(),
        "\n\n" + " \n\t\n".join(LINES) + "\n\n",
        "\r".join(LINES).encode("utf-16"),
    ):
        assert calibrate(data, bundle=bundle).record == clean.record


def test_lines_of_the_gate_are_left_out_and_counted(calibrate, bundle):
    result = calibrate("\n".join([*LINES[:20], GATE[1], *LINES[20:60], "yes."]), held_out=GATE)
    text = "".join(bundle.tokenizer.decode(row) for row in result.windows.ids.tolist())
    assert LINES[0][:8] in text
    assert "开会" not in text
    assert "2 calibration lines overlapped the quality gate's texts, and were left out." in result.notes


def test_samples_that_the_gate_holds_are_left_out(job, bundle):
    seen = calibration_for(job("int4-b32-gptq"))
    first = bundle.tokenizer.decode(next(ids for ids in sample_passages(bundle, 22, 48, 0) if len(ids) > 20))
    result = calibration_for(job("int4-b32-gptq", held_out=(first,)))
    assert (seen.record.source, seen.notes) == ("samples", ())
    assert result.notes == ("1 calibration sample overlapped the quality gate's texts, and was left out.",)
    assert result.record.sha256 != seen.record.sha256


def test_a_short_file_is_filled_up_with_samples(calibrate):
    result = calibrate("the cat sat.")
    assert result.record.tokens > 1800
    assert "samples of the model fill it up" in result.notes[0]


def test_a_model_that_is_slow_to_sample_is_told_that_a_file_is_quicker(job, calibrate, monkeypatch):
    assert calibration_for(job("int4-b32-gptq")).notes == ()
    monkeypatch.setattr("vpack.compression.calibration._SLOW_SAMPLING", 1e8)
    [note] = calibration_for(job("int4-b32-gptq")).notes
    assert "--calibration with about 2,048 tokens" in note
    assert calibrate("\n".join(LINES)).notes == ()


def test_a_long_file_is_read_from_all_over_and_only_as_far_as_needed(calibrate, bundle):
    result = calibrate("the cat sat.\n" * 20_000 + "a dog ran.\n" * 20_000)
    text = bundle.tokenizer.decode(result.windows.ids.reshape(-1).tolist())
    assert result.record.tokens <= 2048
    assert "cat" in text
    assert "dog" in text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (" \r\n\n", "holds no text"),
        ("\n".join(GATE), "all of its text overlaps"),
        ("one\n猫".encode("shift_jis"), "line 2: not UTF-8"),
        ("the cat".encode("utf-16-le"), "NUL byte"),
    ],
)
def test_an_unusable_file_is_refused_by_name(calibrate, data, message):
    with pytest.raises(InputError, match=f"校准 text.txt.*{message}"):
        calibrate(data, held_out=GATE)


def test_passages_are_packed_into_full_rows():
    with_bos, running = (pack([[5, 6], [7, 8, 9, 10], [11]], bos, 4, 9) for bos in (2, None))
    assert with_bos.ids.tolist() == [[2, 5, 6, 2], [2, 7, 8, 9], [2, 10, 2, 11]]
    assert with_bos.positions.tolist() == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 1, 0, 1]]
    assert (running.ids.tolist(), running.positions.tolist()) == ([[5, 6, 7, 8]], [[0, 1, 2, 3]])


def test_a_packed_passage_is_read_as_if_alone(bundle):
    decoder = vpack.Decoder(bundle.config, bundle.weights)
    ids, positions = map(torch.from_numpy, pack([[50, 60, 70], [80, 90, 99]], 2, 8, 1))
    packed = decoder.logits(decoder.states(ids, positions, passage_view(positions)))[0, 4:]
    np.testing.assert_allclose(packed, decoder.sequence_logits([2, 80, 90, 99]), atol=1e-4)


def test_samples_follow_the_plain_forward_pass(bundle):
    """With sharpened logits, each drawn token must be a near-best one after its own passage alone."""
    weights = {**bundle.weights, "final_norm.weight": bundle.weights["final_norm.weight"] * 1000}
    decoder = vpack.Decoder(bundle.config, weights)
    barred = (*tiny.RULES.forbidden_ids,)
    greedy = sample_passages(replace(bundle, weights=weights), 1, 12, 0)[0]
    # Ending on a token that greedy decoding reaches makes each row begin new passages.
    ending = next(token for token in greedy if token != greedy[0])
    special = replace(bundle.tokenizer.special, eos=ending)
    tokenizer = SimpleNamespace(special=special, vocab_size=320)
    passages = sample_passages(replace(bundle, weights=weights, tokenizer=tokenizer), 2, 40, 0)
    assert len(passages) > 2
    for ids in passages:
        logits = decoder.sequence_logits([2, *ids[:-1]]).copy()
        logits[:, barred] = -np.inf
        assert (logits.max(axis=1) - logits[np.arange(len(ids)), ids] < 10).all()
