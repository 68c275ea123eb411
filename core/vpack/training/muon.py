"""The Muon optimizer, for the matrices of the blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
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
