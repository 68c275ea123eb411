"""The parts of a tokenizer's table that SentencePiece and tokenizer.json have in common."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vpack.clients.swift.characters import scalar_map, scalar_set
from vpack.io.table import Content, int32s, trie
from vpack.types import Array

_OPTIONS = ("lstrip", "rstrip", "single_word")


def piece_trie(ids: Mapping[str, int]) -> Content:
    return trie({text.encode(): token for text, token in ids.items()})


def added_tokens(tokens: Sequence[Mapping[str, Any]], spaces: Array, word_characters: Array) -> Content:
    """Each token has `content` and `id`, and may have the options of Hugging Face's `AddedToken`."""
    options = [sum(bool(token.get(name)) << bit for bit, name in enumerate(_OPTIONS)) for token in tokens]
    return {
        "texts": piece_trie({token["content"]: place for place, token in enumerate(tokens)}),
        "ids": int32s(token["id"] for token in tokens),
        "options": np.array(options, np.uint8),
        "spaces": spaces,
        "word_characters": word_characters,
    }


def character_step(changed: Mapping[str, str]) -> Content:
    """Make the normalizer that replaces each of these characters. Two common kinds of change are stored as ranges."""
    removed, padded = (
        {old for old, new in changed.items() if not new},
        {old for old, new in changed.items() if new == f" {old} "},
    )
    replaced = {old: new for old, new in changed.items() if old not in removed and old not in padded}
    return {
        "characters": {"removed": scalar_set(removed), "padded": scalar_set(padded), "replaced": scalar_map(replaced)}
    }


def chars_map(precompiled: bytes) -> Content:
    """Split SentencePiece's `precompiled_charsmap`: the length of its trie, that trie, and the replacements."""
    end = 4 + struct.unpack_from("<I", precompiled)[0] if precompiled else 0
    return {
        "units": np.frombuffer(precompiled[4:end], "<u4"),
        "replacements": np.frombuffer(precompiled[end:], np.uint8),
    }


def fallback(ids: Mapping[str, int], unknown: int | None, has_bytes: bool) -> Content:
    return {"unknown": unknown, "bytes": int32s(ids.get(f"<0x{byte:02X}>", -1) for byte in range(256 * has_bytes))}
