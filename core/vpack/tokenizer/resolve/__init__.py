"""Resolve a Hugging Face tokenizer with transformers, into files that a release reads without it.

transformers decides which tokens are added and special, and converts vocab.txt and vocab.json. Each resolver says
where it overrules transformers.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vpack.errors import InputError
from vpack.extras import quiet_transformers, require_hf_extra
from vpack.tokenizer.files import PIECES, kind_of
from vpack.tokenizer.resolve.as_json import resolve_json
from vpack.tokenizer.resolve.as_pieces import resolve_pieces
from vpack.tokenizer.resolve.staging import Resolved, StagedTokenizer

_WORD_SPLITTERS = ("mecab", "sudachi", "jumanpp")


def resolve_tokenizer(
    paths: Sequence[Path],
    model: Mapping[str, Any] | None = None,
    rows: int | None = None,
    default_eos: int | None = None,
) -> Resolved:
    """Resolve the files that `tokenizer_paths` lists. `model` is config.json, and `rows` the embedding's height."""
    require_hf_extra(paths[0])
    model = model or {}
    with TemporaryDirectory(prefix="vpack-tokenizer-") as scratch, quiet_transformers():
        staged = StagedTokenizer.copy(paths, Path(scratch), model.get("tokenizer_class"))
        splitter = staged.settings.get("word_tokenizer_type")
        if splitter in _WORD_SPLITTERS and staged.settings.get("do_word_tokenize") is not False:
            raise InputError(
                f"{paths[0]}: its settings split words with {splitter} first, which a release cannot ship; "
                "use a model whose tokenizer reads text as it is"
            )
        if kind_of(paths[0]) == PIECES:
            return resolve_pieces(staged, rows)
        return resolve_json(staged, model.get("model_type"), rows, default_eos)
