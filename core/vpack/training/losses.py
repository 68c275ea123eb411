"""What training minimises, and the loss on held-out text."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpack.model.attention import Causal, passage_view
from vpack.model.decoder import Decoder
from vpack.parallel import map_threads
from vpack.training.batches import Batch

_NEGATIVE_SHARE = 0.03
"""The share of the vocabulary, drawn evenly, that joins a part's own targets in the sampled softmax."""


def _states(model: Decoder, batch: Batch) -> Tensor:
    return model.states(batch.ids, batch.positions, passage_view(batch.positions), len(batch.ids)).flatten(0, 1)


def full_loss(model: Decoder, batch: Batch) -> Tensor:
    return functional.cross_entropy(model.logits(_states(model, batch)), batch.targets.flatten())


class SampledLoss:
    """Cross-entropy over a batch's own targets and some other tokens. The whole head costs more than a small model."""

    def __init__(self, sequences: Sequence[Sequence[int]], vocab_size: int, tokens: int, seed: int) -> None:
        counts = np.bincount([*chain.from_iterable(ids[1:] for ids in sequences)], minlength=vocab_size)
        # Each token's probability of being in the softmax of so many tokens, as a target or as a negative.
        inclusion = 1 - (1 - _NEGATIVE_SHARE) * np.exp(-tokens * counts / counts.sum())
        self._corrections, self._seed = torch.from_numpy(-np.log(inclusion)).float(), seed

    def __call__(self, model: Decoder, batch: Batch, draw: Sequence[int]) -> Tensor:
        """The same `draw` gives the same negatives."""
        chances = np.random.default_rng([self._seed, *draw]).random(len(self._corrections))
        targets, negatives = batch.targets.flatten(), torch.from_numpy(np.flatnonzero(chances < _NEGATIVE_SHARE))
        sample, places = torch.cat([targets, negatives]).unique(return_inverse=True)
        places = places[: len(targets), None]
        # The log-Q correction: each logit gets -log(inclusion), except a row's own target, which is always included.
        weights = self._corrections[sample]
        logits = functional.linear(model.final_norm(_states(model, batch)), model.head(sample)).float() + weights
        return functional.cross_entropy(logits.scatter_add_(1, places, -weights[places]), places[:, 0])


def held_out_loss(model: Decoder, sequences: Sequence[Sequence[int]]) -> float:
    """Give the mean loss in nats of each token after the first, in FP32, as far as the context reaches."""
    device = model.head.weight.device

    @torch.no_grad()
    def losses(ids: Sequence[int]) -> Tensor:
        row = torch.tensor(ids[: model.config.context_length + 1], device=device)
        positions = torch.arange(len(row) - 1, device=device)[None]
        logits = model.logits(model.states(row[None, :-1], positions, Causal(positions)))
        return functional.cross_entropy(logits[0], row[1:], reduction="none")

    return float(
        torch.cat(map_threads(losses, sequences) if device.type == "cpu" else [*map(losses, sequences)]).mean()
    )
