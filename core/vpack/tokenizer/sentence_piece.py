"""A SentencePiece model as a tokenizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from vpack.contracts.text import SpecialIds
from vpack.errors import InputError
from vpack.files.text import read_bytes
from vpack.tokenizer.settings import SETTINGS, settings_bytes


class SentencePiece:
    def __init__(self, model: bytes, settings: Mapping[str, Any] | None = None) -> None:
        self._processor = processor = SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self.settings: Mapping[str, Any] = settings or {}
        bos = -1 if self.settings.get("add_bos_token") is False else processor.bos_id()
        ids = (processor.pad_id(), processor.unk_id(), bos, processor.eos_id())
        self.files: Mapping[str, bytes] = {"tokenizer.model": model} | (
            {SETTINGS: settings_bytes(settings)} if settings else {}
        )
        self.vocab_size: int = processor.vocab_size()
        self.special = SpecialIds(*(token if token >= 0 else None for token in ids))

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any] | None = None) -> SentencePiece:
        try:
            tokenizer = cls(read_bytes(path), settings)
        except RuntimeError:
            raise InputError(f"{path}: truncated, or not a SentencePiece model; copy it again") from None
        added = tokenizer.settings.get("added_tokens_decoder")
        for token in added if isinstance(added, dict) else ():
            if token.isdecimal() and int(token) >= tokenizer.vocab_size:
                raise InputError(
                    f"{path}: lacks the token {token}, which {SETTINGS} adds; "
                    "load the tokenizer with transformers and save it again, which writes a tokenizer.json"
                )
        return tokenizer

    @cached_property
    def controls(self) -> Mapping[str, int]:
        return {self.piece(token): token for token in range(self.vocab_size) if self._processor.is_control(token)}

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """The ids of a prompt that is given as plain texts and ids from `controls`."""
        return [token for part in parts for token in (self.encode(part) if isinstance(part, str) else [part])]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([token for token in ids if token < self.vocab_size]))

    def piece(self, token: int) -> str:
        return str(self._processor.id_to_piece(token)) if token < self.vocab_size else ""
