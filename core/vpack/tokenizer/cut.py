"""Cut a tokenizer to the tokens that a text needs most. Whatever it could encode, it still can."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from vpack.errors import InputError
from vpack.tokenizer.sentence_piece import SentencePiece
from vpack.tokenizer.settings import ADDED
from vpack.tokenizer.spelling import BYTE_PIECE
from vpack.tokenizer.tokenizer_json import TokenizerJson, merge_pair

_PRIOR_TOKENS = 100_000
"""A tokenizer lists its commonest tokens first. That order weighs as much as this many tokens of the text."""
_RESERVED = re.compile(r"<unused\d+>")
"""Gemma has thousands of these. Every other added token stays."""
_SPACES = ("▁", " ")


class _Pieces(NamedTuple):
    ids: Mapping[str, int]
    parts: Mapping[str, Sequence[str]]
    """For a piece, the shorter ones without which it should not be kept."""
    required: Collection[int]


def needed_tokens(
    tokenizer: SentencePiece | TokenizerJson, texts: Iterable[str], size: int, required: Iterable[int] = ()
) -> list[int]:
    """Choose `size` ids, in their order. A BPE token counts each time that it is used or merged into a longer one."""
    pieces = _sentence_pieces(tokenizer) if isinstance(tokenizer, SentencePiece) else _json_pieces(tokenizer)
    special = (token for token in astuple(tokenizer.special) if token is not None)
    fixed = (token for token in pieces.required if not _RESERVED.fullmatch(tokenizer.piece(token)))
    kept = {*required, *special, *tokenizer.controls.values(), *fixed}
    if len(kept) > size:
        raise InputError(
            f"--vocabulary is {size:,}, but this model needs {len(kept):,} tokens for its single characters and its "
            "special tokens; give more than that"
        )
    counts = Counter(token for text in texts for token in tokenizer.encode(text))
    zipf = _PRIOR_TOKENS / math.log(tokenizer.vocab_size)
    need = [counts[token] + zipf / (token + 1) for token in range(tokenizer.vocab_size)]
    for piece in sorted(pieces.parts, key=len, reverse=True):  # so a part is always needed more than its whole
        for part in pieces.parts[piece]:
            need[pieces.ids[part]] += need[pieces.ids[piece]]
    others = sorted((token for token in pieces.ids.values() if token not in kept), key=lambda token: -need[token])
    return sorted([*kept, *others[: size - len(kept)]])


def cut_tokenizer(tokenizer: SentencePiece | TokenizerJson, kept: Sequence[int]) -> SentencePiece | TokenizerJson:
    """Keep these ids, numbered anew from 0."""
    new = {token: place for place, token in enumerate(kept)}
    settings = dict(tokenizer.settings)
    if isinstance(added := settings.get(ADDED), dict):
        settings[ADDED] = {str(new[int(key)]): added[key] for key in added if key.isdecimal() and int(key) in new}
    if isinstance(tokenizer, SentencePiece):
        return SentencePiece(_cut_model(tokenizer.files["tokenizer.model"], new), settings)
    definition = json.dumps(_cut_document(json.loads(tokenizer.files["tokenizer.json"]), new), ensure_ascii=False)
    return TokenizerJson(definition, definition.encode(), settings, None)


def _sentence_pieces(tokenizer: SentencePiece) -> _Pieces:
    model = ModelProto.FromString(tokenizer.files["tokenizer.model"])
    spec, kinds = model.trainer_spec, model.SentencePiece
    ids = {each.piece: token for token, each in enumerate(model.pieces) if each.type == kinds.NORMAL}
    fixed = {token for token, each in enumerate(model.pieces) if each.type not in (kinds.NORMAL, kinds.UNUSED)}
    fixed |= {word["id"] for word in tokenizer.added_words()} | _alphabet(ids, spec.byte_fallback)
    splits = ((piece[:at], piece[at:]) for piece in ids for at in range(1, len(piece)))
    return _Pieces(ids, _merged_from(splits, ids) if spec.model_type == spec.BPE else _characters(ids), fixed)


def _json_pieces(tokenizer: TokenizerJson) -> _Pieces:
    document = json.loads(tokenizer.files["tokenizer.json"])
    model, added = document["model"], [token["id"] for token in document.get("added_tokens") or ()]
    listed, inner = model["vocab"], model.get("continuing_subword_prefix") or ""
    if model.get("type") == "WordLevel" or model.get("end_of_word_suffix") or (inner and "merges" in model):
        raise InputError("vpack cannot cut a tokenizer of whole words, or BPE that marks them; leave out --vocabulary")
    ids = {piece: token for token, (piece, _) in enumerate(listed)} if isinstance(listed, list) else listed
    bytes_ = {token for piece, token in ids.items() if model.get("byte_fallback") and BYTE_PIECE.fullmatch(piece)}
    has_bytes = len(bytes_) == 256 and "ByteFallback" in str(document.get("decoder"))
    named = (model.get("unk_id"), ids.get(model.get("unk_token")), *tokenizer.as_run().encode("").ids)
    fixed = {*bytes_, *added, *_alphabet(ids, has_bytes, inner), *(each for each in named if each is not None)}
    parts = _merged_from(map(merge_pair, model["merges"]), ids) if "merges" in model else _characters(ids)
    return _Pieces(ids, parts, fixed)


def _alphabet(ids: Mapping[str, int], has_bytes: bool, inner_prefix: str = "") -> set[int]:
    """Find the single characters that must stay. Bytes can spell any of them but the mark for a space."""
    single = (piece for piece in ids if len(piece.removeprefix(inner_prefix)) <= 1)
    return {ids[piece] for piece in single if piece in _SPACES or not has_bytes}


def _characters(ids: Mapping[str, int]) -> dict[str, Sequence[str]]:
    return {
        piece: [each for each in piece if each in ids] for piece in ids if piece[1:] and not BYTE_PIECE.match(piece)
    }


def _merged_from(pairs: Iterable[Sequence[str]], ids: Mapping[str, int]) -> dict[str, Sequence[str]]:
    """Of the pairs that make a piece, take the one whose halves are made first."""
    ways = defaultdict[str, list[Sequence[str]]](list)
    for left, right in pairs:
        if left in ids and right in ids and left + right in ids:
            ways[left + right].append((left, right))
    return {
        piece: min(found, key=lambda pair: max(ids[half] if half[1:] else 0 for half in pair))
        for piece, found in ways.items()
    }


def _cut_model(content: bytes, new: Mapping[int, int]) -> bytes:
    model = ModelProto.FromString(content)
    pieces, spec = [each for token, each in enumerate(model.pieces) if token in new], model.trainer_spec
    model.ClearField("pieces")
    model.pieces.extend(pieces)
    spec.vocab_size = len(pieces)
    for name in ("unk_id", "bos_id", "eos_id", "pad_id"):
        setattr(spec, name, new.get(getattr(spec, name), -1))
    return bytes(model.SerializeToString())


def _cut_document(document: dict[str, Any], new: Mapping[int, int]) -> dict[str, Any]:
    model = document["model"]
    if isinstance(model["vocab"], list):
        model["vocab"] = [entry for token, entry in enumerate(model["vocab"]) if token in new]
        model["unk_id"] = new.get(model.get("unk_id"))
    else:
        model["vocab"] = ids = {piece: new[token] for piece, token in model["vocab"].items() if token in new}
    if "merges" in model:
        model["merges"] = [
            each for each in model["merges"] if {*merge_pair(each), "".join(merge_pair(each))} <= ids.keys()
        ]
    added = [token | {"id": new[token["id"]]} for token in document.get("added_tokens") or () if token["id"] in new]
    return document | {
        "added_tokens": added,
        "padding": None,
        "post_processor": _renumbered(document.get("post_processor"), new),
    }


def _renumbered(step: dict[str, Any] | None, new: Mapping[int, int]) -> dict[str, Any] | None:
    """Give the new ids to the tokens that a post-processor adds."""
    if not step:
        return None
    for inner in step.get("processors", ()):
        _renumbered(inner, new)
    for token in step.get("special_tokens", {}).values():
        token["ids"] = [new[each] for each in token["ids"]]
    for text_and_id in (step[name] for name in ("sep", "cls") if name in step):
        text_and_id[1] = new[text_and_id[1]]
    return step
