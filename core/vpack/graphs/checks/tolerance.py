"""The strict rule: the numerical tolerance within which two computations of the same values must agree."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vpack.errors import RunError
from vpack.model.tokens import log_softmax
from vpack.types import Array, Compared

ATOL = RTOL = 3e-4
_MAX_RMS = {"logits": 4, "log_probabilities": 1}  # a key or value vector with a larger RMS is scaled down
_CHUNK = 1 << 15  # small enough to stay in the CPU cache


@dataclass(frozen=True)
class Agreement:
    """How far values are from what was expected. Adding two gives the figures of both together."""

    values: int = 0
    outside_tolerance: int = 0
    max_abs: float = 0.0
    tolerance_used: float = 0.0
    """The largest error as a share of its own tolerance: over 1 fails."""
    sum_abs: float = 0.0
    sum_squares: float = 0.0

    def __add__(self, other: Agreement) -> Agreement:
        return Agreement(
            self.values + other.values,
            self.outside_tolerance + other.outside_tolerance,
            max(self.max_abs, other.max_abs),
            max(self.tolerance_used, other.tolerance_used),
            self.sum_abs + other.sum_abs,
            self.sum_squares + other.sum_squares,
        )

    @property
    def passed(self) -> bool:
        return self.values > 0 and self.outside_tolerance == 0

    def widened(self, scale: float) -> Agreement:
        """Judge by `scale` times the strict tolerance. A failure still counts the values outside the strict one."""
        used = self.tolerance_used / scale
        return replace(self, tolerance_used=used, outside_tolerance=self.outside_tolerance if used > 1 else 0)

    def figures(self) -> dict[str, float]:
        return {
            "values": self.values,
            "outside_tolerance": self.outside_tolerance,
            "max_abs": self.max_abs,
            "mean_abs": self.sum_abs / max(self.values, 1),
            "rmse": math.sqrt(self.sum_squares / max(self.values, 1)),
            "tolerance_used": self.tolerance_used,
        }

    def __str__(self) -> str:
        return (
            f"{self.outside_tolerance:,} of {self.values:,} values are outside the tolerance; the largest error is "
            f"{self.max_abs:.3g}, and the worst is {self.tolerance_used:,.1f} times what is allowed"
        )


def compare(expected: Array, actual: Array) -> Agreement:
    """Apply |expected − actual| <= ATOL + RTOL·|expected| to each value, in float64."""
    if expected.shape != actual.shape:
        raise RunError(f"the result has the shape {list(actual.shape)}, not {list(expected.shape)}")
    expected, actual, total = expected.reshape(-1), actual.reshape(-1), Agreement()
    for start in range(0, expected.size, _CHUNK):
        wanted = expected[start : start + _CHUNK].astype(np.float64)
        with np.errstate(invalid="ignore"):
            error = np.abs(wanted - actual[start : start + _CHUNK])
        if not math.isfinite(largest := float(error.max())):
            raise RunError(f"the {'result' if np.isfinite(wanted).all() else 'expected value'} is not finite")
        share = error / (ATOL + RTOL * np.abs(wanted))
        worst = float(share.max())
        outside = int((share > 1).sum()) if worst > 1 else 0
        total += Agreement(error.size, outside, largest, worst, float(error.sum()), float(error @ error))
    return total


def comparable_outputs(outputs: Mapping[str, Array], compared: Compared) -> dict[str, Array]:
    """Normalize a call's outputs for `compare`.

    The rounding error of a key or value grows with its whole vector, whose scale the model is free to choose. So a
    large vector is scaled down to a fixed root mean square, and each vector's original RMS is appended to it.
    "log_probabilities" is for a model on whose large logits two correct implementations can differ.
    """
    values = dict(outputs)
    if "allowed_logits" in values:
        values["allowed_logprobs"] = values["allowed_logits"] - values["logsumexp"][:, None]
    for name, value in values.items():
        if name.startswith("new_"):
            size = np.sqrt(np.square(value).mean(-1, keepdims=True))
            values[name] = np.concatenate([value / np.maximum(size / _MAX_RMS[compared], 1), size], axis=-1)
    if compared == "logits":
        return values
    if "logits" in values:
        logits = values["logits"]
        values["logits"] = logits - values["logsumexp"][:, None] if "logsumexp" in values else log_softmax(logits)
    return {name: value for name, value in values.items() if name not in ("allowed_logits", "logsumexp")}
