"""Seeded samples of a model at temperature 1: free passages, or its answers to prompts."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

import torch
from torch import Tensor

from vpack.model.attention import HIDDEN, Segment
from vpack.model.decoder import Decoder
from vpack.model.tokens import Ids
from vpack.types import Bundle, ModelConfig


class _SamplingCache:
    """A KV cache for sampling: each row grows by one token a step, and may start a new passage at any step."""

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


class _Sampler:
    """Draws the next token of each row. Of the special and forbidden tokens, only `ends` are drawn."""

    def __init__(self, bundle: Bundle, rows: int, length: int, seed: int, ends: Iterable[int]) -> None:
        torch.set_flush_denormal(True)
        self._decoder, self._view = Decoder(bundle.config, bundle.weights), _SamplingCache(bundle.config, rows, length)
        self._size, special = bundle.tokenizer.vocab_size, bundle.tokenizer.special
        self.generator = torch.Generator().manual_seed(seed)
        forbidden = {*bundle.rules.forbidden_ids, special.pad, special.unk, special.bos, special.eos}.difference(ends)
        self.allowed = torch.arange(bundle.config.vocab_size) < self._size
        self.allowed[[token for token in forbidden if token is not None]] = False

    def draw_next(self, tokens: Tensor, positions: Tensor) -> Tensor:
        self._view.advance(positions)
        states = self._decoder.states(tokens[:, None], positions[:, None], self._view, len(tokens))
        cumulative = self._decoder.logits(states)[:, 0].masked_fill_(~self.allowed, -torch.inf).softmax(-1).cumsum(-1)
        draws = (1 - torch.rand(len(tokens), 1, generator=self.generator)) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, draws)[:, 0].clamp(max=self._size - 1)


@torch.inference_mode()
def sample_passages(bundle: Bundle, rows: int, length: int, seed: int) -> list[list[int]]:
    """Sample about rows × length tokens. The passages contain no BOS or EOS."""
    special = bundle.tokenizer.special
    ends = special.eos if special.bos is not None else None  # without a BOS there is no way to begin again
    sampler = _Sampler(bundle, rows, length, seed, () if ends is None else (ends,))
    if special.bos is None:
        # Vocabularies put common tokens first.
        common = sampler.allowed.nonzero()[: max(256, bundle.tokenizer.vocab_size // 8), 0]
        tokens = common[torch.randint(len(common), (rows,), generator=sampler.generator)]
    else:
        tokens = torch.full((rows,), special.bos)

    positions, drawn = torch.zeros(rows, dtype=torch.int64), [tokens]
    for _ in range(length - 1):
        tokens, positions = sampler.draw_next(tokens, positions), positions + 1
        if ends is not None and special.bos is not None:
            positions[tokens == ends] = 0
            tokens[tokens == ends] = special.bos
        drawn.append(tokens)
    return [passage for row in torch.stack(drawn, dim=1).tolist() for passage in _split(row, special.bos)]


@torch.inference_mode()
def sample_answers(bundle: Bundle, prompts: Sequence[Ids], max_tokens: int, ends: Ids, seed: int) -> list[Ids]:
    """Continue each prompt by up to `max_tokens`, stopping before one of `ends`. The result has the prompts too."""
    length = min(max(map(len, prompts)) + max_tokens, bundle.config.context_length)
    sampler = _Sampler(bundle, len(prompts), length, seed, ends)
    rows = torch.tensor([prompt + (-1,) * (length - len(prompt)) for prompt in prompts])
    for at in range(1, length):
        drawn = sampler.draw_next(rows[:, at - 1], torch.full((len(prompts),), at - 1))
        rows[:, at] = torch.where(rows[:, at] < 0, drawn, rows[:, at])
    return [
        (*prompt, *takewhile(lambda token: token not in ends, row[len(prompt) :][:max_tokens]))
        for prompt, row in zip(prompts, rows.tolist(), strict=True)
    ]


def _split(row: list[int], bos: int | None) -> list[list[int]]:
    cuts = [-1, *(index for index, token in enumerate(row) if token == bos), len(row)]
    return [row[start + 1 : end] for start, end in pairwise(cuts) if end > start + 1]
