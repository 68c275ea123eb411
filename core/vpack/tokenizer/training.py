"""Training a SentencePiece model that gives any text back unchanged."""

import io
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from sentencepiece import SentencePieceTrainer

from vpack.contracts.text import SpecialIds

_USUAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)


def train_pieces(sentences: Iterable[str], special: SpecialIds = _USUAL_IDS, **options: Any) -> bytes:
    """The model's bytes, with byte fallback and no normalization. `options` are the trainer's own."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        num_threads=1,
        minloglevel=2,
        **{f"{name}_id": token for name, token in asdict(special).items()},
        **options,
    )
    return model.getvalue()
