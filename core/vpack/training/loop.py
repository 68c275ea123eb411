"""Train vpack's decoder on a CPU.

Most steps use a sampled softmax, as the full head costs twice the rest of the model. Each batch is cut into a fixed
number of parts that run side by side, so the result does not depend on the number of cores.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vpack.compression.calibration import passage_view
from vpack.messages import Progress, Step
from vpack.model.decoder import Decoder
from vpack.parallel import map_threads
from vpack.tokenizer.sentence_piece import BOS, EOS
from vpack.training.batches import Batch, training_batches
from vpack.training.muon import Muon
from vpack.types import Array, ModelConfig

BATCH_TOKENS = 2048
_PARTS = 2
_FULL_SOFTMAX_SHARE = 0.04
"""The share of the steps, at the end, that use the whole vocabulary."""
_NEGATIVE_SHARE = 0.03
"""The share of the vocabulary, drawn evenly, that joins a batch's own targets in the sampled softmax."""
_MEASUREMENTS = 10


def fit(
    config: ModelConfig,
    passages: Sequence[Sequence[int]],
    held_out: Sequence[Sequence[int]],
    steps: int,
    seed: int,
    progress: Progress,
) -> tuple[Decoder, dict[int, float]]:
    """Give the model, rounded to FP16, and its held-out loss by step. Call this inside `single_threaded`."""
    random = np.random.default_rng(seed)
    model = Decoder(config, _initial_weights(config, random)).requires_grad_(True)
    parameters, (optimizers, schedules) = list(model.parameters()), _optimizers(model, steps)
    counts = np.bincount(
        np.fromiter(chain.from_iterable((*ids, EOS) for ids in passages), int), minlength=config.vocab_size
    )
    # Each token's probability of being in a part's sampled softmax, as a target or as a negative.
    inclusion = 1 - (1 - _NEGATIVE_SHARE) * np.exp(-BATCH_TOKENS / _PARTS * counts / counts.sum())
    corrections = torch.from_numpy(-np.log(inclusion)).float()

    def gradients(negatives: Tensor | None, part: Batch) -> Sequence[Tensor]:
        torch.set_flush_denormal(True)  # for this thread only
        return torch.autograd.grad(_loss(model, part, negatives, corrections) / _PARTS, parameters)

    losses = {0: held_out_loss(model, held_out)}
    for step, batch in zip(
        range(1, steps + 1), training_batches(passages, BATCH_TOKENS, config.context_length, random), strict=False
    ):
        progress(Step("Training", step - 1, steps, _latest(losses)))
        is_sampled = step <= steps * (1 - _FULL_SOFTMAX_SHARE)
        negatives = (
            torch.from_numpy(np.flatnonzero(random.random(config.vocab_size) < _NEGATIVE_SHARE)) if is_sampled else None
        )
        for parameter, *found in zip(
            parameters, *map_threads(partial(gradients, negatives), _parts(batch)), strict=True
        ):
            parameter.grad = torch.add(*found)  # _PARTS is 2
        map_threads(_step, optimizers)
        for schedule in schedules:
            schedule.step()
        if step < steps and step % max(1, steps // _MEASUREMENTS) == 0:
            losses[step] = held_out_loss(model, held_out)
    model = model.requires_grad_(False).half().float()
    losses[steps] = held_out_loss(model, held_out)
    progress(Step("Training", steps, steps, _latest(losses)))
    return model, losses


def held_out_loss(model: Decoder, passages: Sequence[Sequence[int]]) -> float:
    """Give the mean loss in nats of each token and EOS, over the whole vocabulary, as far as the context reaches."""

    @torch.no_grad()
    def losses(ids: Sequence[int]) -> Tensor:
        row = torch.tensor([BOS, *ids, EOS][: model.config.context_length + 1])
        return functional.cross_entropy(model(row[None, :-1])[0], row[1:], reduction="none")

    return float(torch.cat(map_threads(losses, passages)).mean())


def _latest(losses: dict[int, float]) -> str:
    return f"held-out loss {losses[max(losses)]:.3f} at step {max(losses):,}"


def _parts(batch: Batch) -> Iterator[Batch]:
    return (Batch(*part) for part in zip(*(tensor.chunk(_PARTS) for tensor in batch), strict=True))


def _step(optimizer: torch.optim.Optimizer) -> None:
    torch.set_flush_denormal(True)
    optimizer.step()


def _loss(model: Decoder, batch: Batch, negatives: Tensor | None, corrections: Tensor) -> Tensor:
    """Cross-entropy over the whole vocabulary, or over the batch's targets and the `negatives`."""
    states = model.states(batch.ids, batch.positions, passage_view(batch.positions), len(batch.ids)).flatten(0, 1)
    targets = batch.targets.flatten()
    if negatives is None:
        return functional.cross_entropy(model.logits(states), targets)
    sample, places = torch.cat([targets, negatives]).unique(return_inverse=True)
    places = places[: len(targets), None]
    # The log-Q correction: each logit gets -log(inclusion), except a row's own target, which is always included.
    weights = corrections[sample]
    logits = functional.linear(model.final_norm(states), model.head(sample), weights)
    return functional.cross_entropy(logits.scatter_add_(1, places, -weights[places]), places[:, 0])


def _initial_weights(config: ModelConfig, random: np.random.Generator) -> dict[str, Array]:
    def initial(name: str, shape: tuple[int, ...]) -> Array:
        if len(shape) == 1:
            return np.ones(shape)
        if name.endswith(("projection.weight", "down.weight")):
            return np.zeros(shape)  # each block starts as the identity
        return random.normal(0, 0.03 if "embedding" in name else 0.6 / shape[1] ** 0.5, shape)

    return {name: initial(name, shape).astype(np.float32) for name, shape in config.weight_shapes().items()}


def _optimizers(
    model: Decoder, steps: int
) -> tuple[list[torch.optim.Optimizer], list[torch.optim.lr_scheduler.LambdaLR]]:
    tables = [model.token_embedding.weight, model.position_embedding.weight]
    matrices = [weight for weight in model.blocks.parameters() if weight.dim() == 2]
    gains = [weight for weight in model.parameters() if weight.dim() == 1]
    groups = [{"params": tables, "weight_decay": 0.1}, {"params": gains, "weight_decay": 0.0}]
    optimizers = [torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99), fused=True), Muon(matrices, 0.012, 0.1)]
    warmup = min(30, 1 + steps // 5)

    def rate(step: int) -> float:
        """Warm up, stay at the full rate, and decay linearly over the last 80% of the steps."""
        return min((step + 1) / warmup, 1, (1 - step / steps) / 0.8)

    return optimizers, [torch.optim.lr_scheduler.LambdaLR(optimizer, rate) for optimizer in optimizers]
