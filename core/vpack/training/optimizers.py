"""The optimizers, and their learning rates."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from vpack.model.decoder import Decoder


class Muon(Optimizer):
    """Momentum, orthogonalized by Newton-Schulz steps. torch's own does those in BF16, which is slow on most CPUs."""

    def __init__(self, matrices: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)  # Nesterov momentum of 0.95
            tall = matrix.shape[0] > matrix.shape[1]
            update = (update.T if tall else update) / (update.norm() + 1e-12)
            for _ in range(5):  # X ← a X + (b A + c A²) X, with A = X Xᵀ and Muon's usual a, b and c
                gram = update @ update.T
                update = torch.addmm(
                    update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            update = update.T * (matrix.shape[0] / matrix.shape[1]) ** 0.5 if tall else update
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def from_scratch(model: Decoder, steps: int) -> list[Optimizer]:
    """Muon for the blocks' matrices, and AdamW for the rest. A wider model and a longer run take smaller steps."""
    scale = (128 / model.config.d_model) ** 0.5 * min(1, 1500 / steps) ** 0.25
    tables = [model.token_embedding.weight, model.position_embedding.weight]
    matrices = [weight for weight in model.blocks.parameters() if weight.dim() == 2]
    gains = [weight for weight in model.parameters() if weight.dim() == 1]
    groups = [{"params": tables, "weight_decay": 0.1}, {"params": gains, "weight_decay": 0.0}]
    return [AdamW(groups, 0.01 * scale, (0.9, 0.99), fused=True), Muon(matrices, 0.012 * scale, 0.1)]


def for_adapting(model: Decoder) -> list[Optimizer]:
    """Step in proportion to each tensor's own size, as models from elsewhere differ tenfold in that."""
    groups = [
        {"params": [weight], "lr": 0.004 * max(float(weight.detach().std()), 0.01)} for weight in model.parameters()
    ]
    return [AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)]


def set_rates(optimizers: Sequence[Optimizer], step: int, steps: int) -> None:
    """Warm up, stay at the full rate, and decay linearly over the last 80% of the steps. `step` counts from 0."""
    share = min((step + 1) / min(30 + steps // 100, 1 + steps // 5), 1, (1 - step / steps) / 0.8)
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        group["lr"] = share * group.setdefault("initial_lr", group["lr"])
