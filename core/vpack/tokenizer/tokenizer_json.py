"""Hugging Face's tokenizer.json as a tokenizer, on the `tokenizers` library alone."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from vpack.errors import InputError
from vpack.io.text import decode_text, read_bytes
from vpack.tokenizer.settings import SETTINGS, named_token, settings_bytes
from vpack.types import SpecialIds


class TokenizerJson:
    """Control tokens get random aliases inside the `tokenizers` library, so that no input text can encode to one.

    The library's own switch for this leaves a Unigram model free to match them as ordinary pieces, and cannot
    encode a chat prompt, in which the template's control tokens count and the user's do not.
    """

    def __init__(self, definition: str, shipped: bytes, settings: Mapping[str, Any], default_eos: int | None) -> None:
        document = json.loads(definition)
        self.controls: Mapping[str, int] = {
            token["content"]: token["id"] for token in document.get("added_tokens") or () if token["special"]
        }
        secret = secrets.token_hex(16)
        self._aliases = {token: f"<{secret}:{token}>" for token in self.controls.values()}
        self._spellings = {token: text for text, token in self.controls.items()}
        _rename_tokens(document, {text: self._aliases[token] for text, token in self.controls.items()})
        self._engine = engine = tokenizers.Tokenizer.from_str(json.dumps(document))
        engine.no_truncation()
        engine.no_padding()
        self.vocab_size: int = max(engine.get_vocab().values()) + 1

        settings = dict(settings)
        if not named_token(settings, "eos_token") and default_eos in self._spellings:
            settings["eos_token"] = self._spellings[default_eos]
        # swift-transformers picks its model by this name, and does not know transformers 5's generic one.
        if settings.get("tokenizer_class") in (None, "TokenizersBackend"):
            settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        self.settings: Mapping[str, Any] = settings
        self.files: Mapping[str, bytes] = {"tokenizer.json": shipped, SETTINGS: settings_bytes(settings)}
        pad, unk, eos = (self._named(f"{role}_token") for role in ("pad", "unk", "eos"))
        self.special = SpecialIds(pad, unk, self._detect_bos(), eos)

    @classmethod
    def read(cls, path: Path, settings: Mapping[str, Any], default_eos: int | None = None) -> TokenizerJson:
        definition = decode_text(saved := read_bytes(path), path)
        # These bytes go into the model's hash: UTF-8 ships without its byte order mark, and UTF-16 as it was saved.
        shipped = utf8 if saved.endswith(utf8 := definition.encode()) else saved
        try:
            return cls(definition, shipped, settings, default_eos)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception as error:  # the library raises a bare Exception
            raise InputError(f"{path}: truncated, or not a tokenizer.json ({error!r}); copy it again") from None

    def encode(self, text: str) -> list[int]:
        return list(self._engine.encode(text, add_special_tokens=False).ids)

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode a prompt that is given as plain texts and ids from `controls`."""
        return self.encode("".join(part if isinstance(part, str) else self._aliases[part] for part in parts))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._engine.decode(list(ids), skip_special_tokens=True))

    def piece(self, token: int) -> str:
        return self._spellings.get(token) or self._engine.id_to_token(token) or ""

    def _named(self, key: str) -> int | None:
        if (text := named_token(self.settings, key)) is None:
            return None
        token: int | None = self.controls.get(text, self._engine.token_to_id(text))
        return token

    def _detect_bos(self) -> int | None:
        """Find the BOS by encoding a sample, since many tokenizers name a BOS that they never add."""
        sample = self._engine.encode("a", add_special_tokens=True)
        lead = [*sample.special_tokens_mask, 0].index(0)
        if lead > 1:
            raise InputError(f"puts {lead} tokens before every text; vpack supports one, the BOS, or none")
        return int(sample.ids[0]) if lead else None


def _rename_tokens(document: dict[str, Any], names: Mapping[str, str]) -> None:
    """Give tokens other texts throughout a tokenizer.json, keeping their ids."""
    for token in document.get("added_tokens") or ():
        token["content"] = names.get(token["content"], token["content"])
    model = document["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(text, text), score] for text, score in model["vocab"]]
    else:
        for text in names.keys() & model["vocab"].keys():
            model["vocab"][names[text]] = model["vocab"].pop(text)
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [pair for pair in pairs if names.keys().isdisjoint((*pair, "".join(pair)))]
        model["dropout"] = None  # a setting of training: it makes the ids random
