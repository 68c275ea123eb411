"""A SentencePiece model, which ships as it is, with its added tokens resolved into the settings.

transformers 5 converts such a model as if it had the options of its class's first model: it drops a normalizer, byte
fallback or `do_lower_case`, and moves a space from the end of a word to the start. So the ids come from sentencepiece.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import tokenizers
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from vpack.errors import InputError
from vpack.tokenizer.files import PIECES
from vpack.tokenizer.resolve.staging import GENERIC_CLASSES, AddedTokens, Resolved, StagedTokenizer, chat_text
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import ADDED, ROLES, named_token
from vpack.types import SourceTokenizer


def resolve_pieces(staged: StagedTokenizer, rows: int | None) -> Resolved:
    bare = SentencePiece.read(staged.main)  # names a damaged file
    loaded, settings = staged.load("SentencePieceBackend"), dict(staged.settings)
    added, notes = staged.added_tokens(loaded, bare.vocab_size, rows)
    own = {*bare.controls.values(), bare.special.unk}
    if ADDED in settings or added.keys() - own:
        settings[ADDED] = {str(token): options for token, options in added.items()}
    kept = {options["content"] for options in added.values()}
    settings = {key: value for key, value in settings.items() if key not in ROLES or named_token(settings, key) in kept}
    if "add_bos_token" not in settings and _ends_but_does_not_start(staged, bare):
        settings["add_bos_token"] = False
    tokenizer = SentencePiece.read(staged.main, settings)

    encode = _SourceEncoder(bare.files[PIECES], settings, added)
    specials = [options["content"] for options in added.values() if options["special"]] + [*bare.controls]
    source = SourceTokenizer(
        "sentencepiece",
        lambda text: None if any(special in text for special in specials) else encode(text),
        partial(_chat_ids, encode, loaded) if loaded.chat_template else None,
    )
    return Resolved(tokenizer, source, tuple(notes))


def _ends_but_does_not_start(staged: StagedTokenizer, bare: SentencePiece) -> bool:
    """Say whether the declared class frames a text as T5's does. Refuse one that numbers the pieces its own way."""
    loaded = None
    if staged.declared not in GENERIC_CLASSES and not str(staged.declared).startswith("Llama"):
        with suppress(InputError):
            loaded = staged.load(str(staged.declared))
    if loaded is None:
        return False
    if loaded.convert_tokens_to_ids(bare.piece(middle := bare.vocab_size // 2)) != middle:
        raise InputError(
            f"{staged.main}: {staged.declared} gives its pieces other ids; "
            "load the tokenizer with transformers and save it again, which writes a tokenizer.json"
        )
    added = loaded("a", return_special_tokens_mask=True)["special_tokens_mask"]
    return bool(added[-1] and not added[0])


def _chat_ids(encode: "_SourceEncoder", loaded: Any, message: str) -> list[int]:
    return encode(chat_text(loaded, message))


class _SourceEncoder:
    """The libraries alone: `tokenizers` finds the added tokens, and sentencepiece encodes what lies between them."""

    def __init__(self, model: bytes, settings: dict[str, Any], added: AddedTokens) -> None:
        proto = ModelProto.FromString(model)
        proto.normalizer_spec.add_dummy_prefix = False
        usual, bare = (SentencePieceProcessor(model_proto=each) for each in (model, proto.SerializeToString()))
        self._first = bare if settings.get("add_prefix_space") is False else usual
        self._later = self._first if settings.get("legacy") else bare
        self._lower = bool(settings.get("do_lower_case"))
        controls = {
            token: {"content": usual.id_to_piece(token)} for token in range(len(usual)) if usual.is_control(token)
        }
        apart = controls | {token: each for token, each in added.items() if each["special"] or token >= len(usual)}
        self._ids = {each["content"]: token for token, each in apart.items()}
        self._splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
        self._splitter.add_tokens([tokenizers.AddedToken(**each) for each in apart.values()])

    def __call__(self, text: str) -> list[int]:
        ids: list[int] = []
        parts = self._splitter.encode(text)
        for part, (start, end) in zip(parts.ids, parts.offsets, strict=True):
            plain = "".join(map(str.lower, text[start:end])) if self._lower else text[start:end]
            processor = self._later if ids else self._first
            ids += [self._ids[self._splitter.id_to_token(part)]] if part else processor.encode(plain)
        return ids
