"""The text to train on: its passages, the part that is held out, and a tokenizer for it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from vpack.errors import InputError
from vpack.io.passages import read_passages
from vpack.io.text import require_file
from vpack.messages import counted, size_text
from vpack.tokenizer.sentence_piece import FIXED_PIECES, SentencePiece, train_pieces
from vpack.types import TrainingSetup

MIN_BYTES, MIN_PASSAGES = 10_000, 10
MAX_BYTES = 2_000_000_000
_KEPT_BYTES = 64_000_000
"""A longer text is sampled down to about this much, which is more than the default steps read."""
_TOKENIZER_BYTES = 4_000_000
_BYTES_PER_PIECE = 100
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.05, 400


@dataclass(frozen=True)
class Corpus:
    training: list[str]
    """Shuffled."""
    held_out: list[str]
    """None of these is in `training`."""


def read_corpus(path: Path, seed: int) -> Corpus:
    require_file(path)
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path}: {size_text(size)} is over the limit of {size_text(MAX_BYTES)}; give a part of it")
    rng = random.Random(seed)
    passages = [text for text in read_passages(path) if size <= _KEPT_BYTES or rng.random() * size < _KEPT_BYTES]
    distinct, found = list(dict.fromkeys(passages)), sum(len(text.encode()) for text in passages)
    if found < MIN_BYTES or len(distinct) < MIN_PASSAGES:
        raise InputError(
            f"{path}: too little text: {found:,} bytes in {counted(len(distinct), 'different line')}; training needs "
            f"at least {MIN_BYTES:,} bytes in {MIN_PASSAGES} different lines, and a useful model about 5 MB"
        )
    held_out = rng.sample(distinct, min(_MAX_HELD_OUT, max(1, int(_HELD_OUT_SHARE * len(distinct)))))
    unseen = set(held_out)
    rng.shuffle(training := [text for text in passages if text not in unseen])
    return Corpus(training, held_out)


def first_bytes(passages: Sequence[str], size: int) -> Sequence[str]:
    """Take passages until they hold `size` bytes."""
    totals = accumulate(len(text.encode()) for text in passages)
    return passages[: next((count for count, total in enumerate(totals, 1) if total >= size), len(passages))]


def train_tokenizer(passages: Sequence[str], setup: TrainingSetup) -> SentencePiece:
    """Train a unigram model that holds any text. Its size follows the text's, so that every piece is seen often."""
    # A line that is there many times slows the trainer down a lot, and tells it nothing more.
    sample = first_bytes(list(dict.fromkeys(passages)), _TOKENIZER_BYTES)
    sample = [text.replace("\u2585", " ") for text in sample]  # the trainer skips a line with its own sign for unknown
    fixed = FIXED_PIECES + len(setup.control_symbols) + len(setup.user_symbols)
    characters = len(set("".join(sample)))
    size = min(
        setup.vocab_size, fixed + characters + sum(len(text.encode()) for text in sample) // _BYTES_PER_PIECE + 64
    )
    # The rarest characters fall back to bytes. sentencepiece allows that for at most 2% of the text.
    coverage = 0.9995 if fixed + characters < size else 0.98
    try:
        model = train_pieces(
            sample,
            model_type="unigram",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=coverage,
            control_symbols=list(setup.control_symbols),
            user_defined_symbols=list(setup.user_symbols),
        )
    except RuntimeError as error:
        cause = str(error).rpartition("] ")[2].partition(". ")[0]
        raise InputError(f"the text gives no tokenizer of {size:,} tokens ({cause}); is it ordinary text?") from None
    return SentencePiece(model)
