"""Tokenizers: SentencePiece and tokenizer.json, behind `vpack.Tokenizer`."""

from pathlib import Path

from vpack.errors import InputError
from vpack.io.text import require_file, text_start
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import SETTINGS_FILES, read_settings
from vpack.tokenizer.tokenizer_json import TokenizerJson

__all__ = ["TOKENIZER_FILES", "SentencePiece", "TokenizerJson", "load_tokenizer", "tokenizer_paths"]

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model")
"""The files that can define a folder's tokens, in order of preference."""


def load_tokenizer(path: Path, *, default_eos: int | None = None) -> SentencePiece | TokenizerJson:
    """Load a SentencePiece model or a tokenizer.json, from the file or its folder.

    Hugging Face's settings and chat template are read from beside it. `default_eos` is the end token of a
    tokenizer.json whose settings name none.
    """
    require_file(path := tokenizer_paths(path)[0])
    settings = read_settings(path.parent)
    # By content too, as a release may rename the file. No SentencePiece model starts with a brace.
    if path.suffix.lower() == ".json" or text_start(path).startswith("{"):
        return TokenizerJson.read(path, settings, default_eos)
    return SentencePiece.read(path, settings)


def tokenizer_paths(path: Path) -> list[Path]:
    """List the files that `load_tokenizer` reads. The first defines the tokens."""
    if path.is_dir():
        if not (found := [path / name for name in TOKENIZER_FILES if (path / name).exists()]):
            raise InputError(f"{path}: has no {' or '.join(TOKENIZER_FILES)}; copy the model's tokenizer into it")
        path = found[0]
    return [path, *(path.parent / name for name in SETTINGS_FILES if (path.parent / name).is_file())]
