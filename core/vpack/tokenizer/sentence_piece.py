"""A SentencePiece model as a tokenizer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from vpack.contracts.text import SpecialIds
from vpack.errors import InputError
from vpack.files.text import read_bytes


class SentencePiece:
    def __init__(self, model: bytes) -> None:
        self._processor = processor = SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        ids = (processor.pad_id(), processor.unk_id(), processor.bos_id(), processor.eos_id())
        self.files: Mapping[str, bytes] = {"tokenizer.model": model}
        self.vocab_size: int = processor.vocab_size()
        self.special = SpecialIds(*(token if token >= 0 else None for token in ids))

    @classmethod
    def read(cls, path: Path) -> SentencePiece:
        try:
            return cls(read_bytes(path))
        except RuntimeError:
            raise InputError(f"{path}: truncated, or not a SentencePiece model; copy it again") from None

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode(list(ids)))

    def piece(self, token: int) -> str:
        return str(self._processor.id_to_piece(token))
