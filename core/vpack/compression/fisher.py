"""How much the model's output changes with each matrix: its Fisher information, as a product of two factors.

For an error E in a matrix, the mean KL divergence is about trace(G E H Eᵀ) / 2. H describes the matrix's inputs,
and G the gradients at its outputs. One forward and one backward pass over the calibration text give them all.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor, nn

from vpack.compression.calibration import Windows, passage_view
from vpack.compression.gptq import HessianFactor
from vpack.errors import InputError
from vpack.messages import Progress, Step
from vpack.model.decoder import Decoder, Table
from vpack.parallel import map_threads
from vpack.types import Bundle

# Fixed, not the number of cores: they decide the order of the sums.
_TASKS, _TOKENS_PER_TASK = 2, 128
# The text is short, so correlations are trusted only in part.
_INPUT_SHRINKAGE, _OUTPUT_SHRINKAGE = 0.1, 0.35
# Their outputs are many and hardly correlated, so only G's diagonal is worth its memory.
_HIDDEN_UNITS = ("ffn.gate.weight", "ffn.up.weight")
# A token that the text never makes likely still counts this much, relative to the average one.
_UNSEEN = 0.1


@dataclass
class FisherSums:
    """Sums over the text so far. `outputs` is G up to a factor, or only its diagonal; `inputs` is H."""

    outputs: Tensor
    inputs: Tensor
    is_table: bool
    tokens: int = 0

    def sides(self) -> tuple[HessianFactor, HessianFactor]:
        """The output and input sides, scaled so that their costs multiply to nats a token. It uses up the sums."""
        outputs = self.outputs + _UNSEEN * self.outputs.mean() if self.is_table else self.outputs
        total = float((outputs if outputs.dim() == 1 else outputs.diagonal()).sum()) or 1.0
        inputs = self.inputs.div_(2 * self.tokens)
        return HessianFactor.of(outputs.div_(total), _OUTPUT_SHRINKAGE), HessianFactor.of(inputs, _INPUT_SHRINKAGE)


_Update: TypeAlias = tuple[str, Callable[[FisherSums], None]]
"""A matrix's name, and a function that adds what one batch showed of it to its sums."""


def measure_fisher(bundle: Bundle, names: Sequence[str], windows: Windows, progress: Progress) -> dict[str, FisherSums]:
    decoders = [Decoder(bundle.config, bundle.weights) for _ in range(_TASKS)]
    sums = {name: _empty(decoders[0], name) for name in names}
    count, length = windows.ids.shape
    step = max(1, _TOKENS_PER_TASK // length)
    starts = range(0, count, step)

    def observe(task: tuple[Decoder, int]) -> list[_Update]:
        decoder, start = task
        ids, positions = (torch.from_numpy(part[start : start + step]) for part in windows)
        return _observe(decoder, names, ids, positions, seed=start)

    def add(updates: list[_Update], name: str) -> None:
        torch.set_flush_denormal(True)
        for target, update in updates:
            if target == name:
                update(sums[name])

    for at in range(0, len(starts), _TASKS):
        progress(Step("Measuring sensitivity", starts[at], count))
        batches = map_threads(observe, zip(decoders, starts[at : at + _TASKS], strict=False))
        map_threads(partial(add, [update for batch in batches for update in batch]), names)
        del batches
    for name, curvature in sums.items():
        curvature.tokens = windows.ids.size
        if not math.isfinite(curvature.inputs.trace() + curvature.outputs.sum()):
            raise InputError(f"{name}: the model overflows on the calibration text; check the source's weights")
    return sums


def _module(decoder: Decoder, name: str) -> nn.Module:
    return decoder.get_submodule(name.removesuffix(".weight"))


def _empty(decoder: Decoder, name: str) -> FisherSums:
    rows, columns = decoder.get_parameter(name).shape
    is_table = isinstance(_module(decoder, name), Table)
    outputs = torch.zeros(rows) if is_table or name.endswith(_HIDDEN_UNITS) else torch.zeros(rows, rows)
    return FisherSums(outputs, torch.zeros(columns, columns), is_table)


def _observe(decoder: Decoder, names: Sequence[str], ids: Tensor, positions: Tensor, seed: int) -> list[_Update]:
    torch.set_flush_denormal(True)  # for this worker thread only; unlikely tokens would slow every product
    calls: dict[str, tuple[Tensor, Tensor]] = {}

    def record(name: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        calls[name] = (inputs[0].detach(), output.requires_grad_())

    modules = {name: _module(decoder, name) for name in names}
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        states = decoder.final_norm(decoder.states(ids, positions, passage_view(positions), len(ids)))
    gradient, variances, spread = _through_head(states.detach().flatten(0, 1), decoder.head.weight, seed)
    outputs = [output for _, output in calls.values()]
    gradients = torch.autograd.grad(states, outputs, gradient.view_as(states)) if outputs else ()

    updates: list[_Update] = [
        (name, partial(_add_lookup if isinstance(modules[name], Table) else _add_linear, inputs, gradient))
        for (name, (inputs, _)), gradient in zip(calls.items(), gradients, strict=True)
    ]
    head = partial(_add_head, states.detach().flatten(0, 1), variances, spread)
    return updates + [(name, head) for name, module in modules.items() if module is decoder.head]


def _through_head(states: Tensor, head: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """A random gradient for the states, and the variances p(1 − p) summed for each token id and for each state.

    The logits' gradient has the covariance diag(p) − p pᵀ, as with a sampled label, but no rare huge values.
    """
    probabilities = (states @ head.T).softmax(-1)
    signs = torch.randint(0, 2, probabilities.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.int8)
    noise = probabilities.sqrt().mul_(signs * 2 - 1)
    noise.addcmul_(probabilities, noise.sum(-1, keepdim=True), value=-1)
    variances = probabilities.addcmul_(probabilities, probabilities, value=-1)
    return noise @ head, variances.sum(0), variances.sum(1, keepdim=True)


def _add_linear(inputs: Tensor, gradients: Tensor, sums: FisherSums) -> None:
    # Half is exact: tokens count by the products of their gradients, which add up or cancel through attention.
    # The other half steadies it, counting each token alone and more evenly.
    products = gradients @ gradients.mT
    sizes = products.diagonal(dim1=1, dim2=2).sqrt()
    kernel = products + torch.diag_embed(sizes * sizes.mean())
    sums.inputs.addmm_(inputs.flatten(0, 1).T, (kernel @ inputs).flatten(0, 1), alpha=0.5)
    gradients = gradients.flatten(0, 1)
    if sums.outputs.dim() == 1:
        sums.outputs += gradients.square().sum(0)
    else:
        sums.outputs.addmm_(gradients.T, gradients)


def _add_lookup(ids: Tensor, gradients: Tensor, sums: FisherSums) -> None:
    gradients = gradients.flatten(0, 1)
    sums.inputs.addmm_(gradients.T, gradients)
    sums.outputs.index_add_(0, ids.flatten(), gradients.square().sum(1))


def _add_head(states: Tensor, variances: Tensor, spread: Tensor, sums: FisherSums) -> None:
    sums.inputs.addmm_(states.T, states * spread)
    sums.outputs += variances * states.square().sum(1).mean()
