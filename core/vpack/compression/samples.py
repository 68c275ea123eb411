"""Seeded samples of the model itself: calibration text that needs no set-up."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from vpack.contracts.bundle import Bundle
from vpack.contracts.model import ModelConfig
from vpack.model.decoder import Decoder
from vpack.model.views import HIDDEN, Segment


class _Rows:
    """A cache for rows that grow by one token a step, and that can each begin a new passage."""

    def __init__(self, config: ModelConfig, rows: int, length: int) -> None:
        self._cache = Segment(*(torch.empty(config.cache_shape(length, rows)) for _ in range(2)))
        self._positions = torch.empty(rows, 1, length, dtype=torch.int64)
        self._filled = 0
        self.key_positions: Sequence[Tensor] = []

    def advance(self, positions: Tensor) -> None:
        self._positions[positions == 0] = HIDDEN
        self._positions[:, 0, self._filled] = positions
        self._filled += 1
        self.key_positions = [self._positions[:, :, : self._filled]]

    def segments(self, layer: int, new: Segment) -> Sequence[Segment]:
        for cache, part in zip(self._cache, new, strict=True):
            cache[layer, :, :, self._filled - 1] = part[:, :, 0]
        return [Segment(*(cache[layer, :, :, : self._filled] for cache in self._cache))]


@torch.inference_mode()
def sample_passages(bundle: Bundle, rows: int, length: int, seed: int) -> list[list[int]]:
    """About rows × length tokens, drawn at temperature 1. Passages hold no BOS or EOS."""
    torch.set_flush_denormal(True)
    decoder, view = Decoder(bundle.config, bundle.weights), _Rows(bundle.config, rows, length)
    special, size = bundle.tokenizer.special, bundle.tokenizer.vocab_size
    generator = torch.Generator().manual_seed(seed)
    barred = {*bundle.rules.forbidden_ids, special.pad, special.unk, special.bos, special.eos}
    ends = special.eos if special.bos is not None else None  # without a BOS there is no way to begin again
    allowed = torch.zeros(bundle.config.vocab_size, dtype=torch.bool)
    allowed[:size] = True
    allowed[[token for token in barred if token is not None]] = False
    if special.bos is None:
        # Vocabularies put common tokens first.
        common = allowed.nonzero()[: max(256, size // 8), 0]
        tokens = common[torch.randint(len(common), (rows,), generator=generator)]
    else:
        tokens = torch.full((rows,), special.bos)
    if ends is not None:
        allowed[ends] = True

    positions, drawn = torch.zeros(rows, dtype=torch.int64), [tokens]
    for _ in range(length - 1):
        view.advance(positions)
        logits = decoder.logits(decoder.states(tokens[:, None], positions[:, None], view, rows))[:, 0]
        cumulative = logits.masked_fill_(~allowed, -torch.inf).softmax(-1).cumsum(-1)
        draws = (1 - torch.rand(rows, 1, generator=generator)) * cumulative[:, -1:]
        tokens, positions = torch.searchsorted(cumulative, draws)[:, 0].clamp(max=size - 1), positions + 1
        if ends is not None and special.bos is not None:
            positions[tokens == ends] = 0
            tokens[tokens == ends] = special.bos
        drawn.append(tokens)
    return [passage for row in torch.stack(drawn, dim=1).tolist() for passage in _split(row, special.bos)]


def _split(row: list[int], bos: int | None) -> list[list[int]]:
    cuts = [-1, *(index for index, token in enumerate(row) if token == bos), len(row)]
    return [row[start + 1 : end] for start, end in pairwise(cuts) if end > start + 1]
