"""A SentencePiece model as a tokenizer, and training one that gives any text back unchanged."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from vpack.errors import InputError
from vpack.io.text import read_bytes
from vpack.tokenizer.settings import ADDED, SETTINGS, named_token, settings_bytes, token_pattern
from vpack.types import SpecialIds

FIXED_PIECES = 4 + 256
"""The special tokens and the bytes, which every model from `train_pieces` has."""


class SentencePiece:
    """A SentencePiece model, with what Hugging Face's settings add to it: more tokens, lower case, or no prefix."""

    def __init__(self, model: bytes, settings: Mapping[str, Any] | None = None) -> None:
        self.settings: Mapping[str, Any] = settings or {}
        settings_file = {SETTINGS: settings_bytes(settings)} if settings else {}
        self.files: Mapping[str, bytes] = {"tokenizer.model": model} | settings_file
        self._processor = processor = SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self._size: int = processor.vocab_size()
        self._added = _added_tokens(self.settings)
        self._specials = {token: added["content"] for token, added in self._added.items() if added.get("special")}
        self._words = {
            added["content"]: token
            for token, added in self._added.items()
            if token >= self._size and token not in self._specials
        }
        self._word = token_pattern(self._words)
        if self._specials or self.settings.get("add_prefix_space") is False:
            self._processor = self._edited(prefix=self.settings.get("add_prefix_space") is not False)
        self.vocab_size: int = max(self._size, max(self._added, default=0) + 1)
        has_bos = processor.bos_id() >= 0 and self.settings.get("add_bos_token") is not False
        bos, eos = self._named("bos_token", processor.bos_id()), self._named("eos_token", processor.eos_id())
        ids = (processor.pad_id(), processor.unk_id(), bos if has_bos else -1, eos)
        self.special = SpecialIds(*(token if token >= 0 else None for token in ids))

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any] | None = None) -> SentencePiece:
        try:
            return cls(read_bytes(path), settings)
        except RuntimeError:
            raise InputError(f"{path}: truncated, or not a SentencePiece model; copy it again") from None
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None

    @cached_property
    def controls(self) -> Mapping[str, int]:
        own = {self.piece(token): token for token in range(self._size) if self._processor.is_control(token)}
        return own | {text: token for token, text in self._specials.items()}

    def encode(self, text: str) -> list[int]:
        return self.encode_parts([text]) if self._words else list(self._processor.encode(self._cased(text)))

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode a prompt that is given as plain texts and ids from `controls`."""
        ids: list[int] = []
        for part in self._stripped([each for given in parts for each in self._split(given)]):
            # transformers puts a space before the first text only, unless the settings ask for its legacy behaviour.
            processor = self._without_prefix if ids and not self.settings.get("legacy") else self._processor
            ids += processor.encode(self._cased(part)) if isinstance(part, str) else [part]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        kept = (token for token in ids if token < self._size or token not in self._specials)
        text = ""
        for is_added, group in groupby(kept, lambda token: token >= self._size):
            run = list(group)
            processor = self._without_prefix if text and not self.settings.get("legacy") else self._processor
            text += "".join(map(self.piece, run)) if is_added else processor.decode(run)
        return text

    def piece(self, token: int) -> str:
        if token >= self._size:
            return str(self._added.get(token, {}).get("content", ""))
        return str(self._processor.id_to_piece(token))

    def unknown(self, text: str) -> str:
        """Give the characters of the normalized text that have no token."""
        texts = [self._cased(part) for part in self._split(text) if isinstance(part, str)]
        pieces = (piece for part in texts for piece in self._processor.encode(part, out_type=str))
        return "".join(piece for piece in pieces if self._processor.piece_to_id(piece) == self.special.unk)

    def as_run(self) -> Any:
        """Give the `ModelProto` that `encode` runs, as the settings changed it."""
        return ModelProto.FromString(self._processor.serialized_model_proto())

    def added_words(self) -> list[dict[str, Any]]:
        """List the added tokens that text can encode to, each with its `id` and its options."""
        return [{**self._added[token], "id": token} for token in self._words.values()]

    def _named(self, key: str, own: int) -> int:
        """Find the token that the settings name in place of the model's own."""
        if (text := named_token(self.settings, key)) is None or (own >= 0 and text == self.piece(own)):
            return own
        token = self.controls.get(text, self._words.get(text, self._processor.piece_to_id(text)))
        if self.piece(token) != text and own >= 0:
            raise InputError(f"has no token {text!r}, which {SETTINGS} names as its {key}; correct the name")
        return int(token) if self.piece(token) == text else own

    def _cased(self, text: str) -> str:
        # Letter by letter, as transformers did: a final sigma stays a plain one.
        return "".join(map(str.lower, text)) if self.settings.get("do_lower_case") else text

    def _split(self, part: str | int) -> Sequence[str | int]:
        if isinstance(part, int):
            return [part]
        return [self._words[text] if at % 2 else text for at, text in enumerate(self._word.split(part)) if text]

    def _stripped(self, parts: Sequence[str | int]) -> Iterator[str | int]:
        """An added token may take the spaces on either side of it."""
        for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
            if isinstance(part, str) and isinstance(before, int) and self._added.get(before, {}).get("rstrip"):
                part = part.lstrip()
            if isinstance(part, str) and isinstance(after, int) and self._added.get(after, {}).get("lstrip"):
                part = part.rstrip()
            yield part

    @cached_property
    def _without_prefix(self) -> SentencePieceProcessor:
        return self._edited(prefix=False)

    def _edited(self, prefix: bool) -> SentencePieceProcessor:
        """Load the model with the special tokens as control symbols, which no text encodes to."""
        model = ModelProto.FromString(self.files["tokenizer.model"])
        kind = model.SentencePiece
        model.normalizer_spec.add_dummy_prefix &= prefix
        for piece in (model.pieces[token] for token in self._specials if token < self._size):
            piece.type = kind.CONTROL if piece.type in (kind.NORMAL, kind.USER_DEFINED) else piece.type
        return SentencePieceProcessor(model_proto=model.SerializeToString())


def _added_tokens(settings: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    listed = settings.get(ADDED)
    entries = listed.items() if isinstance(listed, dict) else ()
    return {
        int(key): entry
        for key, entry in entries
        if key.isdecimal() and isinstance(entry, dict) and isinstance(entry.get("content"), str) and entry["content"]
    }


def train_pieces(sentences: Iterable[str], **options: Any) -> bytes:
    """Train a model with byte fallback and no normalization, and return its bytes. `options` go to the trainer."""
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
        pad_id=0,
        unk_id=1,
        bos_id=2,
        eos_id=3,
        **options,
    )
    return model.getvalue()
