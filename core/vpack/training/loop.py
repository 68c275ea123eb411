"""The training loop, for every device.

On a CPU each batch is cut into parts of a fixed size that run side by side, each on one thread. Their gradients are
added in order, so the result does not depend on the number of cores.
"""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from vpack.errors import InputError
from vpack.messages import Progress, Step
from vpack.model.decoder import Decoder
from vpack.parallel import map_threads, worker_count
from vpack.training.batches import Batch, Batches
from vpack.training.devices import mixed_precision
from vpack.training.losses import SampledLoss, full_loss, held_out_loss
from vpack.training.optimizers import set_rates

CPU_PART_TOKENS, _GPU_PART_TOKENS = 1024, 8192
_FULL_SOFTMAX_SHARE = 0.04
"""The share of the steps, at the end, that use the whole vocabulary even where the rest are sampled."""
_MEASUREMENTS, _FEWEST_STEPS_BETWEEN = 10, 50
_SAVE_SECONDS, _SAVE_SHARE = 10, 0.02
"""Checkpoints are at least this far apart, and take at most this share of the time."""


class Trainer:
    """Trains a model where its weights are. Use it inside `single_threaded`."""

    def __init__(
        self, model: Decoder, optimizers: Sequence[Optimizer], batches: Batches, steps: int, sampled: SampledLoss | None
    ) -> None:
        self.model, self._optimizers, self.batches = model.requires_grad_(True), optimizers, batches
        self.steps, self._sampled, self._device = steps, sampled, model.head.weight.device
        self._held_out = [*map(batches.sequence, batches.corpus.held_out)]
        self.step, self._place, self._updating = 0, 0, threading.Lock()
        self.losses: dict[int, float] = {}
        """The held-out loss by step."""

    def state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self._optimizers]
        position = {"step": self.step, "place": self._place, "losses": self.losses}
        return {"weights": self.model.state_dict(), "optimizers": optimizers, **position}

    def resume(self, state: Mapping[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        for optimizer, saved in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.step, self._place, self.losses = state["step"], state["place"], state["losses"]

    def run(self, save: Callable[[], None], progress: Progress) -> float:
        """Take the steps that are left, and round the weights to FP16. Give the tokens a second."""
        first, started, speed = self.step, time.monotonic(), 0.0
        save_at, between = started + _SAVE_SECONDS, max(_FEWEST_STEPS_BETWEEN, self.steps // _MEASUREMENTS)
        try:
            while self.step < self.steps:
                if self.step % between == 0:
                    self._measure()
                    started = started if self.step > first else time.monotonic()
                progress(self._progress(speed))
                batch, place = self.batches.batch(self.step + 1, self._place)
                self.backward(batch)
                map_threads(self._advance, [place])  # in a thread, so that Ctrl-C cannot leave half an update
                speed = (self.step - first) * self.batches.tokens / ((now := time.monotonic()) - started)
                if now > save_at or self.step == self.steps:
                    save()
                    save_at = now + max(_SAVE_SECONDS, (time.monotonic() - now) / _SAVE_SHARE)
        except KeyboardInterrupt:
            with self._updating:
                if self.step > first:
                    save()
            raise
        self.model.zero_grad()
        self.model.requires_grad_(False)
        for weight in self.model.parameters():
            weight.copy_(weight.half())
        self._measure()
        progress(self._progress(speed))
        return speed

    def backward(self, batch: Batch) -> None:
        """Set each weight's gradient to that of the batch's mean loss."""
        self.model.zero_grad()
        parts = [*enumerate(batch.parts(CPU_PART_TOKENS if self._device.type == "cpu" else _GPU_PART_TOKENS))]
        at_once = worker_count() if self._device.type == "cpu" else 1
        for first in range(0, len(parts), at_once):
            for gradients in self._each(partial(self._gradients, len(batch.ids)), parts[first : first + at_once]):
                for weight, gradient in zip(self.model.parameters(), gradients, strict=True):
                    weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)

    def _gradients(self, rows: int, numbered: tuple[int, Batch]) -> Sequence[Tensor]:
        number, part = numbered
        with mixed_precision(self._device):
            if self._sampled and self.step < self.steps * (1 - _FULL_SOFTMAX_SHARE):
                loss = self._sampled(self.model, part, (self.step, number))
            else:
                loss = full_loss(self.model, Batch(*(tensor.to(self._device) for tensor in part)))
        return torch.autograd.grad(loss * len(part.ids) / rows, [*self.model.parameters()])

    def _advance(self, place: int) -> None:
        with self._updating:
            set_rates(self._optimizers, self.step, self.steps)
            self._each(self._update, self._optimizers)
            self.step, self._place = self.step + 1, place

    def _update(self, optimizer: Optimizer) -> None:
        with mixed_precision(self._device):
            optimizer.step()

    def _each(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def flushing_denormals(item: Any) -> Any:
            torch.set_flush_denormal(True)  # they are slow; this holds for one thread only
            return function(item)

        return map_threads(flushing_denormals, items) if self._device.type == "cpu" else [*map(function, items)]

    def _measure(self) -> None:
        self.losses[self.step] = loss = held_out_loss(self.model, self._held_out)
        if not math.isfinite(loss):
            remedy = "start again with another --seed" if self.step else "check the model in --from"
            raise InputError(f"the held-out loss is {loss} at step {self.step:,}; {remedy}")

    def _progress(self, speed: float) -> Step:
        detail = f"held-out loss {self.losses[max(self.losses)]:.3f}"
        if speed:
            left = timedelta(seconds=round((self.steps - self.step) * self.batches.tokens / speed))
            detail = f"{speed:,.0f} tokens/s, {left} left, {detail}"
        return Step("Training", self.step, self.steps, detail)
