"""Where expected logits come from: a forward pass, the stateless package, or a frozen reference."""

from dataclasses import dataclass
from typing import Protocol

from vpack.contracts.arrays import Array, Forward, Weights
from vpack.contracts.bundle import Bundle, Reference
from vpack.gates.cases import SHORT, Observed, steps_case
from vpack.inference.tokens import Ids


class Oracle(Protocol):
    @property
    def name(self) -> str: ...

    def logits(self, observed: Observed) -> Array | None:
        """The logits [len(ids), V] of the observed sequence, or None if this oracle does not know them."""


class ForwardOracle:
    """A causal model gives a sequence's prefixes for free, so most cases share one pass over the long one."""

    def __init__(self, name: str, forward: Forward, long: Ids) -> None:
        self.name, self._forward = name, forward
        self._known = {long: forward(long)}

    def logits(self, observed: Observed) -> Array:
        ids = observed.ids
        for known, logits in list(self._known.items()):
            if known[: len(ids)] == ids:
                return logits[: len(ids)]
        logits = self._forward(ids)
        if len(ids) <= SHORT:
            self._known[ids] = logits
        return logits


@dataclass(frozen=True)
class FrozenOracle:
    reference: Reference
    name: str = "the frozen reference"

    def logits(self, observed: Observed) -> Array | None:
        steps = {steps_case(name): case for name, case in self.reference.steps.items()}
        case = self.reference.cases.get(observed.case) or steps.get(observed.case)
        return None if case is None else case.logits[: len(observed.ids)]


def plain_forward(bundle: Bundle, weights: Weights) -> Forward:
    """The bundle's architecture on the given weights, with no cache, trace or conversion."""
    if bundle.forward:
        return bundle.forward(weights)
    from vpack.model.decoder import Decoder

    return Decoder(bundle.config, weights).sequence_logits


def source_oracle(bundle: Bundle, long: Ids) -> ForwardOracle:
    """What FP32 packages are held to: the model's original implementation, where there is one."""
    if bundle.original:
        return ForwardOracle(bundle.original.name, bundle.original.load(), long)
    return ForwardOracle("the plain forward pass", plain_forward(bundle, bundle.weights), long)
