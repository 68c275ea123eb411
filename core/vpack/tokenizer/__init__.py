"""Tokenizers: SentencePiece and tokenizer.json, behind `vpack.Tokenizer`. resolve/ turns all others into these."""

from importlib.util import find_spec
from pathlib import Path

from vpack.errors import InputError
from vpack.tokenizer.files import ADDED_TOKENS, JSON, PIECES, kind_of, tokenizer_paths
from vpack.tokenizer.resolve import resolve_tokenizer
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import read_settings
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import Tokenizer


def load_tokenizer(path: Path, *, default_eos: int | None = None) -> SentencePiece | TokenizerJson:
    """Load a tokenizer from its file or its folder, with Hugging Face's settings and chat template from beside it.

    A SentencePiece model and a tokenizer.json need no other library. vocab.txt, vocab.json and added_tokens.json are
    read by transformers. `default_eos` is the end token of a tokenizer.json whose settings name none.
    """
    paths = tokenizer_paths(Path(path))
    if (kind := kind_of(main := paths[0])) == JSON:
        return TokenizerJson.read(main, read_settings(main.parent), default_eos)
    if kind == PIECES and main.with_name(ADDED_TOKENS) not in paths:
        return SentencePiece.read(main, read_settings(main.parent))
    return resolve_tokenizer(paths, default_eos=default_eos).tokenizer


def as_tokenizer(given: Tokenizer | Path | str, who: str, rows: int) -> tuple[Tokenizer, list[Path]]:
    """Load a model's tokenizer unless it is one already, and list the files that were read.

    Where transformers is installed, it resolves one that has Hugging Face's settings, as it does in a build.
    """
    if isinstance(given, Path | str):
        paths = tokenizer_paths(Path(given))
        if len(paths) > 1 and find_spec("transformers"):
            return resolve_tokenizer(paths, rows=rows).tokenizer, paths
        if isinstance(tokenizer := load_tokenizer(Path(given)), TokenizerJson):
            tokenizer.check_ids(paths[0])
        return tokenizer, paths
    if not isinstance(given, Tokenizer):
        raise InputError(
            f"{who}: cannot ship a {type(given).__name__}; save the tokenizer, and give its file or folder"
        )
    return given, []
