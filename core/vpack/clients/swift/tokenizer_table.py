"""A release's tokenizer as the table that Tokenizer.swift runs. What that cannot reproduce is refused by name."""

from vpack.clients.swift.sentence_piece import sentence_piece_stages
from vpack.clients.swift.tokenizer_json import tokenizer_json_stages
from vpack.errors import InputError
from vpack.io.table import table_bytes
from vpack.tokenizer.loss import SPACE_MARK, lost_characters
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.tokenizer_json import TokenizerJson
from vpack.types import Tokenizer


def tokenizer_table(tokenizer: Tokenizer) -> bytes:
    try:
        if isinstance(tokenizer, SentencePiece):
            stages = sentence_piece_stages(tokenizer)
        elif isinstance(tokenizer, TokenizerJson):
            stages = tokenizer_json_stages(tokenizer.as_run())
        else:
            raise InputError(f"the class {type(tokenizer).__name__}")
    except InputError as error:
        raise InputError(
            f"its tokenizer has {error}, which the Swift library cannot reproduce exactly; if the model has another "
            "tokenizer file, build with that as --tokenizer, or else tokenize in the app and call the packages directly"
        ) from None
    loses_mark = SPACE_MARK in lost_characters(tokenizer, SPACE_MARK)
    return table_bytes(
        stages | {"vocab_size": tokenizer.vocab_size, "space_mark": ord(SPACE_MARK) if loses_mark else None}
    )
