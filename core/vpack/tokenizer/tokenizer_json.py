"""Hugging Face's tokenizer.json as a tokenizer, on the `tokenizers` library alone."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from vpack.errors import InputError
from vpack.io.text import decode_text, read_bytes
from vpack.tokenizer.settings import SETTINGS, named_token, settings_bytes
from vpack.types import SpecialIds

# WordPiece puts a space between all words, and each of these characters is a word of its own.
_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uff65\U00020000-\U0003ffff"
_ADDED_SPACE = re.compile(f" (?=[{_UNSPACED}])|(?<=[{_UNSPACED}]) ")


class TokenizerJson:
    """Control tokens get random aliases inside the `tokenizers` library, so that no input text can encode to one.

    The library's own switch for this leaves a Unigram model free to match them as ordinary pieces, and cannot
    encode a chat prompt, in which the template's control tokens count and the user's do not.
    """

    def __init__(self, definition: str, shipped: bytes, settings: Mapping[str, Any], default_eos: int | None) -> None:
        self._definition, document = definition, json.loads(definition)
        self.controls: Mapping[str, int] = {
            token["content"]: token["id"] for token in document.get("added_tokens") or () if token["special"]
        }
        secret = secrets.token_hex(16)
        self._aliases = {token: f"<{secret}:{token}>" for token in self.controls.values()}
        self._spellings = {token: text for text, token in self.controls.items()}
        self._is_word_piece = (document.get("decoder") or {}).get("type") == "WordPiece"
        self._normalizes_controls = bool(document.get("normalizer")) and any(
            token["special"] and token.get("normalized") for token in document.get("added_tokens") or ()
        )
        self._engine = engine = _engine(self._with_aliases(document))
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
        with naming(path):
            try:
                return cls(definition, shipped, settings, default_eos)
            except InputError:
                raise
            except Exception as error:  # the library raises a bare Exception
                raise InputError(f"truncated, or not a tokenizer.json ({error!r}); copy it again") from None

    def encode(self, text: str) -> list[int]:
        try:
            return list(self._engine.encode(text, add_special_tokens=False).ids)
        except Exception:  # a bare Exception, if the text needs an unknown token and the model has none
            if not (unknown := set(self.unknown(text))):
                raise
            return self.encode("".join(character for character in text if character not in unknown))

    def encode_parts(self, parts: Sequence[str | int]) -> list[int]:
        """Encode a prompt that is given as plain texts and ids from `controls`."""
        texts = [part for part in parts if isinstance(part, str)]
        # Where a normalizer runs first, the text around a control token decides how it is read.
        if self._normalizes_controls and not any(control in text for control in self.controls for text in texts):
            whole = "".join(part if isinstance(part, str) else self._spellings[part] for part in parts)
            ids: list[int] = self._unaliased.encode(whole, add_special_tokens=False).ids
            if all(ids.count(token) <= parts.count(token) for token in self._spellings.keys() - {self.special.unk}):
                return ids
        return self.encode("".join(part if isinstance(part, str) else self._aliases[part] for part in parts))

    def decode(self, ids: Sequence[int]) -> str:
        text = str(self._engine.decode(list(ids), skip_special_tokens=True))
        return _ADDED_SPACE.sub("", text) if self._is_word_piece else text

    def unknown(self, text: str) -> str:
        """Give the characters of the text that have no token, even after normalization."""
        # WordPiece loses a whole word for one character. If each has a token alone, the word is all there is to name.
        return "".join("".join(filter(self._unknown_runs, run)) or run for run in self._unknown_runs(text))

    def as_run(self) -> tokenizers.Tokenizer:
        """Give the tokenizer that `encode` runs, in which each control token has a random text."""
        return self._engine

    def _unknown_runs(self, text: str) -> list[str]:
        engine, unknown = self._with_unknown
        found = engine.encode(text, add_special_tokens=False)
        spans = (span for token, span in zip(found.ids, found.offsets, strict=True) if token == unknown)
        return [text[start:end] for start, end in dict.fromkeys(spans)]

    @cached_property
    def _unaliased(self) -> tokenizers.Tokenizer:
        return _engine(json.loads(self._definition))

    @cached_property
    def _with_unknown(self) -> tuple[tokenizers.Tokenizer, int]:
        """Give the tokenizer an unknown token if it has none, as BPE then drops what it lacks without a trace."""
        document = self._with_aliases(json.loads(self._definition) | {"post_processor": None})
        model: dict[str, Any] = document["model"]
        own = secrets.token_hex(16)
        if isinstance(vocabulary := model["vocab"], list):
            if model.get("unk_id") is None:
                model["unk_id"] = len(vocabulary)
                vocabulary.append([own, 0.0])
            return _engine(document), model["unk_id"]
        if model.get("unk_token") not in vocabulary:
            model["unk_token"], vocabulary[own] = own, max(vocabulary.values()) + 1
        return _engine(document), vocabulary[model["unk_token"]]

    def _with_aliases(self, document: dict[str, Any]) -> dict[str, Any]:
        _rename_tokens(document, {text: self._aliases[token] for text, token in self.controls.items()})
        return document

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
        self._require_ids(sample.ids[:lead], "post_processor")
        return int(sample.ids[0]) if lead else None

    def check_ids(self, path: Path) -> None:
        """Refuse any id left over from another vocabulary. For new sources: only a stray BOS stops one from loading."""
        with naming(path):
            sample = self._engine.encode("a", add_special_tokens=True)
            self._require_ids(sample.ids, "post_processor")
            for text, token in zip(sample.tokens, sample.ids, strict=True):
                if (own := self.controls.get(text, self._engine.token_to_id(text))) not in (None, token):
                    raise InputError(
                        f"its post_processor has the id {token} for {text}, whose id is {own}; "
                        "correct that id in post_processor"
                    )
            self._require_ids(self.controls.values(), "added_tokens")

    def _require_ids(self, ids: Iterable[int], part: str) -> None:
        if (token := max(ids, default=0)) >= self.vocab_size:
            raise InputError(
                f"its {part} has the id {token}, but only ids below {self.vocab_size} have a token and a row; "
                f"correct that id in {part}, or use the tokenizer that the model was trained with"
            )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _engine(document: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Load a tokenizer.json without the settings of training."""
    plain = {"truncation": None, "padding": None, "model": {**document["model"], "dropout": None}}
    return tokenizers.Tokenizer.from_str(json.dumps({**document, **plain}))


def _rename_tokens(document: dict[str, Any], names: Mapping[str, str]) -> None:
    """Give tokens other texts throughout a tokenizer.json, keeping their ids."""
    for token in document.get("added_tokens") or ():
        if token["content"] in names:  # the alias must always match, or it would be tokenized as plain text
            token |= {"content": names[token["content"]], "normalized": False, "single_word": False}
    model = document["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = [[names.get(text, text), score] for text, score in model["vocab"]]
    else:
        for text in names.keys() & model["vocab"].keys():
            model["vocab"][names[text]] = model["vocab"].pop(text)
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        pairs = map(merge_pair, model["merges"])
        model["merges"] = [pair for pair in pairs if names.keys().isdisjoint((*pair, "".join(pair)))]


def merge_pair(merge: str | Sequence[str]) -> Sequence[str]:
    return merge.split(" ") if isinstance(merge, str) else merge


def flat_steps(step: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yield a normalizer or a pre-tokenizer, or each one inside it if it is a sequence."""
    if step and step["type"] == "Sequence":
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from flat_steps(inner)
    elif step:
        yield step
