"""The token that goes before every text: the one that a config names, the model's BOS, or else the likeliest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vpack.errors import InputError, suggest
from vpack.model.tokens import Ids, target_log_probabilities
from vpack.parallel import map_threads, single_threaded
from vpack.tokenizer.settings import named_token
from vpack.types import Array, Bundle, FixtureTexts

# A start token matters most to a text's first tokens.
_OPENINGS, _OPENING_TOKENS = 24, 12
_MAX_CANDIDATES = 8
_CHANCE = 0.98
"""If the best loss is over this share of a uniform guess's, the differences between start tokens are noise."""


def with_start_token(bundle: Bundle, texts: FixtureTexts, wanted: str | int | None) -> Bundle:
    """Apply the `start_token` setting, `wanted`. Without it, choose for a model with no BOS, and note the choice."""
    if wanted is not None:
        return _starting_with(bundle, _named_token(bundle, wanted))
    if bundle.rules.start_ids or bundle.tokenizer.special.bos is not None:
        return bundle
    size = min(_OPENING_TOKENS, bundle.config.context_length)
    passages = (*texts.quality, *texts.prompts, *(pool.context + pool.candidates[0] for pool in texts.scoring))
    openings = [tuple(ids[:size]) for ids in map(bundle.tokenizer.encode, passages[:_OPENINGS]) if ids]
    candidates = _candidates(bundle, texts)
    with single_threaded(load_torch=True):
        losses = map_threads(lambda token: _loss(bundle, token, openings), candidates)
    (loss, best), *others = sorted(zip(losses, candidates, strict=True))
    why = "the token under which the language's texts are likeliest"
    why += f", ahead of {_shown(bundle, others[0][1])}" if others else ""
    if loss > _CHANCE * sum(map(len, openings)) * math.log(bundle.config.vocab_size):
        best, why = candidates[0], "the usual choice, since no token makes the language's texts likelier than chance"
    note = (
        f"The tokenizer adds no BOS, so every text starts with {_shown(bundle, best)}, {why}. "
        "The Swift library adds it, and an app that makes its own calls must too; start_token sets another."
    )
    return replace(_starting_with(bundle, best), notes=(*bundle.notes, note))


def _starting_with(bundle: Bundle, token: int) -> Bundle:
    return replace(bundle, rules=replace(bundle.rules, start_ids=(token,)))


def _shown(bundle: Bundle, token: int) -> str:
    return f"{bundle.tokenizer.decode([token]) or bundle.tokenizer.piece(token)!r} (id {token})"


def _named_token(bundle: Bundle, wanted: str | int) -> int:
    tokenizer = bundle.tokenizer
    if isinstance(wanted, int):
        if wanted >= tokenizer.vocab_size:
            raise InputError(f"start_token is {wanted}, but the tokenizer's ids end at {tokenizer.vocab_size - 1}")
        return wanted
    controls: dict[str, int] = getattr(tokenizer, "controls", {})
    spelled = (token for token in range(tokenizer.vocab_size) if tokenizer.piece(token) == wanted)
    if (token := controls.get(wanted, next(spelled, None))) is not None:
        return token
    if len(ids := tokenizer.encode(wanted)) == 1 and ids[0] != tokenizer.special.unk:
        return ids[0]
    advice = suggest(wanted, list(controls)[:_MAX_CANDIDATES])
    raise InputError(f"start_token is {wanted!r}, which is not one token of this model; give an id, or {advice}")


def _candidates(bundle: Bundle, texts: FixtureTexts) -> list[int]:
    """List what can stand between two texts in training: the special tokens, the named ones first, and a new line."""
    tokenizer, special = bundle.tokenizer, bundle.tokenizer.special
    controls: dict[str, int] = getattr(tokenizer, "controls", {})
    named = (named_token(getattr(tokenizer, "settings", {}), key) for key in ("bos_token", "cls_token"))
    line = [token for token in tokenizer.encode("\n")[-1:] if tokenizer.decode([token]) == "\n"]
    others = (token for token in controls.values() if token != special.unk)
    found = (*(controls.get(str(text)) for text in named), special.eos, *bundle.rules.stop_ids, *line, *others)
    tokens = list(dict.fromkeys(token for token in found if token is not None and token < bundle.config.vocab_size))
    # With none of those, texts followed each other directly.
    endings = (ids[-1] for ids in map(tokenizer.encode, texts.quality) if ids)
    return (tokens or list(dict.fromkeys(endings)))[:_MAX_CANDIDATES]


def _loss(bundle: Bundle, start: int, openings: Sequence[Ids]) -> float:
    rows = [(start, *ids[:-1]) for ids in openings]
    pairs = zip(_logits(bundle, rows), openings, strict=True)
    return -sum(float(target_log_probabilities(logits[: len(ids)], ids).sum(dtype=np.float64)) for logits, ids in pairs)


def _logits(bundle: Bundle, rows: Sequence[Ids]) -> Sequence[Array]:
    if bundle.forward:
        return list(map(bundle.forward(bundle.weights), rows))
    import torch

    from vpack.model.decoder import Decoder

    width = max(map(len, rows))
    with torch.inference_mode():  # in one batch, so that each weight is read once
        padded = torch.tensor([row + row[:1] * (width - len(row)) for row in rows])
        return list(Decoder(bundle.config, bundle.weights)(padded).numpy())
