"""A SentencePiece model as a tokenizer, and training one that gives any text back unchanged."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from vpack.errors import InputError
from vpack.io.text import read_bytes
from vpack.tokenizer.settings import SETTINGS, named_token, settings_bytes
from vpack.types import SpecialIds

_USUAL_IDS = SpecialIds(pad=0, unk=1, bos=2, eos=3)


class SentencePiece:
    def __init__(self, model: bytes, settings: Mapping[str, Any] | None = None) -> None:
        self._processor = processor = SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self.settings: Mapping[str, Any] = settings or {}
        bos = -1 if self.settings.get("add_bos_token") is False else processor.bos_id()
        ids = (processor.pad_id(), processor.unk_id(), bos, processor.eos_id())
        settings_file = {SETTINGS: settings_bytes(settings)} if settings else {}
        self.files: Mapping[str, bytes] = {"tokenizer.model": model} | settings_file
        self.vocab_size: int = processor.vocab_size()
        self.special = SpecialIds(*(token if token >= 0 else None for token in ids))

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any] | None = None) -> SentencePiece:
        try:
            tokenizer = cls(read_bytes(path), settings)
        except RuntimeError:
            raise InputError(f"{path}: truncated, or not a SentencePiece model; copy it again") from None
        if conflict := next(tokenizer._conflicts(), None):
            raise InputError(
                f"{path}: {conflict}; "
                "load the tokenizer with transformers and save it again, which writes a tokenizer.json"
            )
        return tokenizer

    def _conflicts(self) -> Iterator[str]:
        """Yield each thing that Hugging Face's settings ask for and the SentencePiece model does not do."""
        added = self.settings.get("added_tokens_decoder")
        for key, options in added.items() if isinstance(added, dict) else ():
            if not key.isdecimal():
                continue
            if (token := int(key)) >= self.vocab_size:
                yield f"lacks the token {token}, which {SETTINGS} adds"
            elif isinstance(options, dict) and options.get("special") and self._is_text(token):
                yield f"reads {self.piece(token)!r} out of text, though {SETTINGS} makes it a special token"
        for role, own in (("bos", self.special.bos), ("eos", self.special.eos)):
            if (named := named_token(self.settings, f"{role}_token")) and own is not None and named != self.piece(own):
                yield f"its {role}_token is {self.piece(own)!r}, but {SETTINGS} names {named!r}"
        if self.settings.get("add_prefix_space") is False and self.encode("a") != self._without_prefix.encode("a"):
            yield f"puts a space before each text, which {SETTINGS} turns off"

    def _is_text(self, token: int) -> bool:
        return not (self._processor.is_control(token) or self._processor.is_unknown(token))

    @cached_property
    def _without_prefix(self) -> SentencePieceProcessor:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model = ModelProto.FromString(self.files["tokenizer.model"])
        model.normalizer_spec.add_dummy_prefix = False
        return SentencePieceProcessor(model_proto=model.SerializeToString())

    @cached_property
    def controls(self) -> Mapping[str, int]:
        return {self.piece(token): token for token in range(self.vocab_size) if self._processor.is_control(token)}

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode a prompt that is given as plain texts and ids from `controls`."""
        # transformers puts a space before the first text only, unless the settings ask for its legacy behaviour.
        later = self._processor if self.settings.get("legacy") else self._without_prefix
        ids: list[int] = []
        for part in parts:
            ids += (later if ids else self._processor).encode(part) if isinstance(part, str) else [part]
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([token for token in ids if token < self.vocab_size]))

    def piece(self, token: int) -> str:
        return str(self._processor.id_to_piece(token)) if token < self.vocab_size else ""


def train_pieces(sentences: Iterable[str], special: SpecialIds = _USUAL_IDS, **options: Any) -> bytes:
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
        **{f"{name}_id": token for name, token in asdict(special).items()},
        **options,
    )
    return model.getvalue()
