"""The stages of a SentencePiece model, with what Hugging Face's settings add to it."""

import math
from typing import Any

import numpy as np

from vpack.clients.swift.characters import changes, scalar_set, white_space
from vpack.clients.swift.stages import added_tokens, character_step, chars_map, fallback, piece_trie
from vpack.errors import InputError
from vpack.io.table import Content, int32s
from vpack.tokenizer.loss import SPACE_MARK
from vpack.tokenizer.sentence_piece import SentencePiece

UNKNOWN_PENALTY = 10
"""How far below the worst piece an unknown character scores, in both libraries."""


def sentence_piece_stages(tokenizer: SentencePiece) -> Content:
    model = tokenizer.as_run()
    spec, kinds = model.normalizer_spec, model.SentencePiece
    user_symbols = piece_trie({each.piece: 0 for each in model.pieces if each.type == kinds.USER_DEFINED})
    rules = {
        "map": chars_map(spec.precompiled_charsmap),
        "user_symbols": user_symbols,
        "space": list((SPACE_MARK if spec.escape_whitespaces else " ").encode()),
        "adds_space": spec.add_dummy_prefix,
        "adds_space_after_token": spec.add_dummy_prefix and bool(tokenizer.settings.get("legacy")),
        "space_is_suffix": model.trainer_spec.treat_whitespace_as_suffix,
        "squeezes_spaces": spec.remove_extra_whitespaces,
    }
    lower_case = [character_step(changes(str.lower))] if tokenizer.settings.get("do_lower_case") else []
    words = [word | {"single_word": False} for word in tokenizer.added_words()]  # Python does not follow that option
    return {
        "raw_tokens": added_tokens(words, scalar_set(white_space()), scalar_set("")) if words else None,
        "normalizers": [*lower_case, {"sentence_piece": {"rules": rules}}],
        "pre_tokenizers": [],
        "model": _subword_model(model, user_symbols, tokenizer.special.unk),
    }


def _subword_model(model: Any, user_symbols: Content, unknown: int | None) -> Content:
    pieces, kinds, spec = model.pieces, model.SentencePiece, model.trainer_spec
    usable = {each.piece: token for token, each in enumerate(pieces) if each.type in (kinds.NORMAL, kinds.USER_DEFINED)}
    common = {
        "pieces": piece_trie(usable),
        "fallback": fallback({each.piece: token for token, each in enumerate(pieces)}, unknown, spec.byte_fallback),
    }
    if spec.model_type == spec.UNIGRAM:
        # A user's symbol scores above any way to spell it.
        scores = [
            0.1 * (len(each.piece.encode()) - 1) if each.type == kinds.USER_DEFINED else each.score for each in pieces
        ]
        least = np.float32(min((each.score for each in pieces if each.type == kinds.NORMAL), default=0))
        own = {"single_scores": np.array(scores, np.float32), "unknown_score": float(least - UNKNOWN_PENALTY)}
        return {"unigram": {"model": common | own}}
    if spec.model_type != spec.BPE:
        raise InputError(f"the SentencePiece model type {spec.ModelType.Name(spec.model_type).lower()}")
    if any(each.type == kinds.UNUSED for each in pieces):
        raise InputError("BPE pieces that are marked as unused")
    places = [(-each.score, -math.copysign(1, each.score)) for each in pieces]  # it ranks 0.0 above -0.0
    ranks = {place: rank for rank, place in enumerate(sorted(set(places)))}
    own = {"ranks": int32s(map(ranks.__getitem__, places)), "user_symbols": user_symbols}
    return {"sentence_piece_byte_pairs": {"model": common | own}}
