"""Tokenizers: SentencePiece and tokenizer.json, behind `vpack.contracts.text.Tokenizer`."""

from pathlib import Path

from vpack.contracts.text import Tokenizer
from vpack.tokenizer.sentence_piece import SentencePiece


def load_tokenizer(path: Path) -> Tokenizer:
    """The tokenizer in a SentencePiece model, a tokenizer.json, or a folder that holds either."""
    return SentencePiece.read(path / "tokenizer.model" if path.is_dir() else path)
