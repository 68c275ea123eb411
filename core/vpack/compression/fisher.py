"""Each matrix's Fisher information, which approximates the Hessian of the KL divergence, in two Kronecker factors.

For an error E in a matrix [out, in], the mean KL divergence is about trace(G E H Eᵀ) / 2. H [in, in] comes from the
matrix's inputs, and G [out, out] from the gradients at its outputs. One forward and one backward pass over the
calibration text give them all.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor, nn

from vpack.compression.calibration import Windows
from vpack.compression.gptq import HessianFactor
from vpack.errors import InputError
from vpack.messages import Progress, Step
from vpack.model.attention import passage_view
from vpack.model.decoder import Decoder, Table
from vpack.parallel import map_threads
from vpack.types import Bundle

# Not the number of cores: these decide the order of floating-point sums, which must be the same on every machine.
_TASKS, _TOKENS_PER_TASK = 2, 128
# The text is short, so the off-diagonal entries are noisy and are shrunk by this share.
_INPUT_SHRINKAGE, _OUTPUT_SHRINKAGE = 0.1, 0.35
# These layers have many outputs that are hardly correlated, so only G's diagonal is worth its memory.
_DIAGONAL_ONLY = ("ffn.gate.weight", "ffn.up.weight")
# Added to each token's importance, as a share of the mean, so that tokens that the text lacks still count.
_TOKEN_SMOOTHING = 0.1


@dataclass
class FisherSums:
    """Sums over the text so far. `outputs` is G up to a factor, or only its diagonal; `inputs` is H."""

    outputs: Tensor
    inputs: Tensor
    is_table: bool
    tokens: int = 0

    def factors(self) -> tuple[HessianFactor, HessianFactor]:
        """Factor G and H, scaled so that their costs multiply to nats per token. This overwrites the sums."""
        outputs = self.outputs + _TOKEN_SMOOTHING * self.outputs.mean() if self.is_table else self.outputs
        total = float((outputs if outputs.dim() == 1 else outputs.diagonal()).sum()) or 1.0
        inputs = self.inputs.div_(2 * self.tokens)
        return HessianFactor.of(outputs.div_(total), _OUTPUT_SHRINKAGE), HessianFactor.of(inputs, _INPUT_SHRINKAGE)


_Update: TypeAlias = tuple[str, Callable[[FisherSums], None]]
"""A matrix's name, and a function that adds one batch's statistics to its sums."""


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
    for name, matrix_sums in sums.items():
        matrix_sums.tokens = windows.ids.size
        if not math.isfinite(matrix_sums.inputs.trace() + matrix_sums.outputs.sum()):
            raise InputError(f"{name}: the model overflows on the calibration text; check the source's weights")
    return sums


def _module(decoder: Decoder, name: str) -> nn.Module:
    return decoder.get_submodule(name.removesuffix(".weight"))


def _empty(decoder: Decoder, name: str) -> FisherSums:
    rows, columns = decoder.get_parameter(name).shape
    is_table = isinstance(_module(decoder, name), Table)
    outputs = torch.zeros(rows) if is_table or name.endswith(_DIAGONAL_ONLY) else torch.zeros(rows, rows)
    return FisherSums(outputs, torch.zeros(columns, columns), is_table)


def _observe(decoder: Decoder, names: Sequence[str], ids: Tensor, positions: Tensor, seed: int) -> list[_Update]:
    torch.set_flush_denormal(True)  # for this thread only; the denormals of unlikely tokens slow every product
    calls: dict[str, tuple[Tensor, Tensor]] = {}

    def record(name: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        calls[name] = (inputs[0].detach(), output.requires_grad_())

    modules = {name: _module(decoder, name) for name in names}
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        states = decoder.final_norm(decoder.states(ids, positions, passage_view(positions), len(ids)))
    gradient, by_token, by_state = _head_gradient(states.detach().flatten(0, 1), decoder.head.weight, seed)
    outputs = [output for _, output in calls.values()]
    gradients = torch.autograd.grad(states, outputs, gradient.view_as(states)) if outputs else ()

    updates: list[_Update] = [
        (name, partial(_add_lookup if isinstance(modules[name], Table) else _add_linear, inputs, gradient))
        for (name, (inputs, _)), gradient in zip(calls.items(), gradients, strict=True)
    ]
    head = partial(_add_head, states.detach().flatten(0, 1), by_token, by_state)
    return updates + [(name, head) for name, module in modules.items() if module is decoder.head]


def _head_gradient(states: Tensor, head: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sample a gradient [N, D] for the states, and sum the variances p(1 − p) by token id [V] and by state [N, 1].

    p is the softmax. The logits' gradient has the covariance diag(p) − p pᵀ, as with a sampled label, but no outliers.
    """
    probabilities = (states @ head.T).softmax(-1)
    signs = torch.randint(0, 2, probabilities.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.int8)
    noise = probabilities.sqrt().mul_(signs * 2 - 1)
    noise.addcmul_(probabilities, noise.sum(-1, keepdim=True), value=-1)
    variances = probabilities.addcmul_(probabilities, probabilities, value=-1)
    return noise @ head, variances.sum(0), variances.sum(1, keepdim=True)


def _add_linear(inputs: Tensor, gradients: Tensor, sums: FisherSums) -> None:
    """For each window, add G += Dᵀ D and H += Xᵀ (D Dᵀ + diag(s · mean(s))) X / 2.

    X [T, in] is the inputs, D [T, out] the gradients at the outputs, and s [T] the norms of D's rows, with the mean
    over the batch. The first term of H is exact: it is ∇Wᵀ ∇W for the weight's gradient ∇W = Dᵀ X, in which tokens add
    up or cancel through attention. The second lowers the variance: it weights each token alone, and by s, not s².
    """
    products = gradients @ gradients.mT
    norms = products.diagonal(dim1=1, dim2=2).sqrt()
    kernel = products + torch.diag_embed(norms * norms.mean())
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


def _add_head(states: Tensor, by_token: Tensor, by_state: Tensor, sums: FisherSums) -> None:
    sums.inputs.addmm_(states.T, states * by_state)
    sums.outputs += by_token * states.square().sum(1).mean()
