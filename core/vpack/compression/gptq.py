"""GPTQ quantization: each weight's rounding error is compensated by the weights that are not yet rounded.

The loss of an error matrix E is taken to be trace(G E H Eᵀ) / 2. Feedback along a row, through H, is GPTQ
(Frantar et al., 2022). Feedback from row to row, through G, is as in YAQA (Tseng et al., 2025), but between bands
of rows, so that a band can be rounded a whole column at a time.
"""

from dataclasses import dataclass

import numpy as np
import torch

from vpack.compression.grid import Grid, Rounder
from vpack.types import Array

_BANDS, _MIN_BAND_ROWS, _MAX_BAND_ROWS = 12, 16, 4096
_COLUMNS_AT_ONCE = 64  # feedback between such runs is one matrix product
_DAMPING = 0.01


@dataclass(frozen=True)
class HessianFactor:
    """The Hessian of the loss along one axis of a matrix, Cholesky-factored for rounding in a fixed order."""

    order: Array
    """The most sensitive indices come first, while the most weights are left to compensate (GPTQ's act-order)."""
    costs: Array
    """For each index, what a squared error there still costs once the later ones have compensated."""
    feedback: Array | None = None
    """Unit lower triangular, in that order: how much of each earlier error goes into an index's target."""

    @classmethod
    def of(cls, hessian: torch.Tensor, shrinkage: float) -> "HessianFactor":
        """Factor a Hessian [N, N], which is overwritten to save memory, or only its diagonal [N].

        The off-diagonal entries are multiplied by 1 − `shrinkage`.
        """
        diagonal = (hessian if hessian.dim() == 1 else hessian.diagonal()).double()
        # Damp by the median: a few massive activations can put the mean far above every ordinary channel.
        diagonal = diagonal + max(_DAMPING * float(diagonal.median()), 1e-6 * float(diagonal.mean()), 1e-30)
        order = torch.argsort(diagonal, descending=True, stable=True)
        if hessian.dim() == 1:
            return cls(order.numpy(), diagonal.float().numpy())
        backwards = order.flip(0)
        matrix = hessian[backwards][:, backwards].double() * (1 - shrinkage)
        matrix.diagonal().copy_(diagonal[backwards])
        factor = torch.linalg.cholesky((matrix + matrix.T) / 2).flip(0, 1).T
        costs = (factor.diagonal() ** 2)[torch.argsort(order)]
        feedback = hessian.copy_(factor / factor.diagonal()[:, None])
        return cls(order.numpy(), costs.float().numpy(), feedback.numpy())


def gptq_round(weight: Array, grid: Grid, outputs: HessianFactor, inputs: HessianFactor) -> Array:
    """Quantize a weight [out, in], and return the index of each element's level in the grid."""
    height = len(weight)
    codes = np.empty(weight.shape, np.uint8)
    if outputs.feedback is None:
        for start in range(0, height, _MAX_BAND_ROWS):
            rows = np.arange(start, min(start + _MAX_BAND_ROWS, height))
            codes[rows] = _round_band(weight[rows], Rounder(grid, rows), inputs)[0]
        return codes
    errors = np.empty_like(weight)  # rows in the order of rounding
    step = max(_MIN_BAND_ROWS, -(-height // _BANDS))
    for start in range(0, height, step):
        band = slice(start, start + step)
        rows = outputs.order[band]
        propagated = torch.from_numpy(outputs.feedback[band, :start] @ errors[:start])
        shift = torch.linalg.solve_triangular(torch.from_numpy(outputs.feedback[band, band]), propagated, upper=False)
        codes[rows], values = _round_band(weight[rows] + shift.numpy(), Rounder(grid, rows), inputs)
        errors[band] = weight[rows] - values
    return codes


def _round_band(band: Array, rounder: Rounder, inputs: HessianFactor) -> tuple[Array, Array]:
    """Quantize some rows, column by column. Return their codes and the dequantized values."""
    all_columns = np.arange(band.shape[1])
    if inputs.feedback is None:
        codes = rounder.codes(band.T, all_columns)
        return codes.T, rounder.values(codes, all_columns).T
    wanted, order = band.T[inputs.order], inputs.order.tolist()
    codes, errors = np.empty(wanted.shape, np.uint8), np.empty(wanted.shape, np.float32)
    for start in range(0, len(order), _COLUMNS_AT_ONCE):
        run = slice(start, start + _COLUMNS_AT_ONCE)
        targets = wanted[run] + inputs.feedback[run, :start] @ errors[:start]
        for at, (column, target) in enumerate(zip(order[run], targets, strict=True), start):
            codes[column] = chosen = rounder.codes(target + inputs.feedback[at, start:at] @ errors[start:at], column)
            errors[at] = wanted[at] - rounder.values(chosen, column)
    return codes.T, rounder.values(codes, all_columns).T
