"""Text that a model was not trained on, for the gates: a bounded sample of a file, or the one that a bundle stores."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from vpack.errors import InputError
from vpack.io.hashes import sha256_bytes
from vpack.io.passages import read_passages
from vpack.types import Tokenizer

HELD_OUT = "held_out.txt"
_MAX_PASSAGES, _TOKENS = 1000, 3000


def read_held_out(path: Path) -> tuple[str, ...]:
    """Take distinct passages in the order of their hashes, so that any first few are spread over the whole file."""

    def first(passages: set[str]) -> list[str]:
        return sorted(passages, key=lambda text: sha256_bytes(text.encode()))[:_MAX_PASSAGES]

    kept = set[str]()
    for passage in read_passages(path):
        kept.add(passage)
        if len(kept) > 8 * _MAX_PASSAGES:
            kept = set(first(kept))
    return tuple(first(kept))


def enough_passages(passages: Sequence[str], tokenizer: Tokenizer) -> tuple[str, ...]:
    """Keep as many as the quality gate needs."""
    tokens = 0
    for count, passage in enumerate(passages, 1):
        if (tokens := tokens + len(tokenizer.encode(passage))) >= _TOKENS:
            return tuple(passages[:count])
    return tuple(passages)


def write_held_out(path: Path, texts: Iterable[str] | Path | str, tokenizer: Tokenizer) -> None:
    """Store a sample of some passages or of a file. With no text, write nothing."""
    if not isinstance(texts, Path | str):
        try:
            path.write_bytes("\n".join(texts).encode())  # to be cut and checked as a file is
        except (TypeError, UnicodeError):
            raise InputError("write_bundle: texts is not text; give a list of strings, or a file's path") from None
        texts = path
    elif not os.path.exists(texts):  # noqa: PTH110 - Path.exists raises on a passage that is too long for a name
        raise InputError("write_bundle: texts names no file; give a list of strings, or a file's path")
    if passages := enough_passages(read_held_out(Path(texts)), tokenizer):
        path.write_bytes("".join(f"{passage}\n" for passage in passages).encode())
    else:
        path.unlink(missing_ok=True)
