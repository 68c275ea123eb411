"""The files that define a tokenizer, under the names that models ship them with."""

from collections.abc import Collection
from pathlib import Path

from vpack.errors import InputError
from vpack.io.text import require_file, text_start
from vpack.tokenizer.settings import SETTINGS_FILES

JSON, PIECES, BPE, WORD_PIECES = "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"
MERGES, ADDED_TOKENS = "merges.txt", "added_tokens.json"
PIECE_FILES = (PIECES, "spiece.model")
TOKENIZER_FILES = (JSON, *PIECE_FILES, BPE, WORD_PIECES)
"""The files that can define a folder's tokens, in order of preference."""


def tokenizer_names(names: Collection[str], main: str | None = None) -> list[str]:
    """Choose the tokenizer's files among a folder's. The first defines the tokens; empty if there is none."""
    if (main := main or next((name for name in TOKENIZER_FILES if name in names), None)) is None:
        return []
    beside = (*SETTINGS_FILES, ADDED_TOKENS, *([MERGES] if main == BPE else []))
    return [main, *(name for name in beside if name in names)]


def tokenizer_paths(path: Path) -> list[Path]:
    """List a tokenizer's files, given its folder or the one that defines the tokens. That one comes first."""
    if not path.is_dir():
        require_file(path)
    folder, main = (path, None) if path.is_dir() else (path.parent, path.name)
    known = (*TOKENIZER_FILES, *SETTINGS_FILES, MERGES, ADDED_TOKENS)
    if not (names := tokenizer_names([name for name in known if (folder / name).exists()], main)):
        raise InputError(f"{path}: has no {' or '.join(TOKENIZER_FILES)}; copy the model's tokenizer into it")
    require_file(folder / names[0])
    if names[0] == BPE and MERGES not in names:
        raise InputError(f"{folder}: has {BPE} but no {MERGES}; copy the model's whole tokenizer into it")
    return [folder / name for name in names]


def kind_of(path: Path) -> str:
    """Tell which of JSON, PIECES, BPE and WORD_PIECES a file is. By content too, as a release may rename it."""
    if path.name in (BPE, WORD_PIECES):
        return path.name
    # No SentencePiece model starts with a brace.
    return JSON if path.suffix.lower() == ".json" or text_start(path).startswith("{") else PIECES
