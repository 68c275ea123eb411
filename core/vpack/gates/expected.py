"""Where expected logits come from: a forward pass, the stateless package, or a frozen reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from vpack.graphs.checks.base import SHORT, Observed, steps_case
from vpack.model.tokens import Ids
from vpack.types import Array, Bundle, Forward, Reference, Weights

Reader: TypeAlias = Callable[[Sequence[int]], tuple[Array, Array | None]]
"""From token ids to their logits [T, V], and their keys and values [2, L, H, T, E] where those are known."""


class ExpectedLogits(Protocol):
    @property
    def name(self) -> str: ...

    def logits(self, observed: Observed) -> Array | None:
        """Return the logits [len(ids), V] of the observed sequence, or None if they are not known here."""


class ForwardPass:
    """Logits from a forward pass. The model is causal, so one pass over the long sequence serves all its prefixes."""

    def __init__(self, name: str, reader: Reader, long: Ids) -> None:
        self.name, self._reader, self._long = name, reader, long
        self._known = {long: reader(long)}

    def read(self, ids: Ids) -> tuple[Array, Array | None]:
        # No other sequence serves its prefixes: they would round by whichever one a thread happened to read first.
        if self._long[: len(ids)] == ids:
            logits, caches = self._known[self._long]
            return logits[: len(ids)], None if caches is None else caches[..., : len(ids), :]
        return self._known.get(ids) or self._reader(ids)

    def logits(self, observed: Observed) -> Array:
        forward_pass = self.read(observed.ids)
        if len(observed.ids) <= SHORT:
            self._known.setdefault(observed.ids, forward_pass)
        return forward_pass[0]


@dataclass(frozen=True)
class FrozenLogits:
    reference: Reference
    name: str = "the frozen reference"

    def logits(self, observed: Observed) -> Array | None:
        steps = {steps_case(name): case for name, case in self.reference.steps.items()}
        case = self.reference.cases.get(observed.case) or steps.get(observed.case)
        return None if case is None else case.logits[: len(observed.ids)]


def logits_only(forward: Forward) -> Reader:
    return lambda ids: (forward(ids), None)


def plain_reader(bundle: Bundle, weights: Weights) -> Reader:
    """Run the bundle's architecture on the given weights, with no cache, trace or conversion."""
    if bundle.forward:
        return logits_only(bundle.forward(weights))
    from vpack.model.decoder import Decoder, logits_and_caches  # loads torch, which `vpack verify` must not

    return partial(logits_and_caches, Decoder(bundle.config, weights))


def source_forward(bundle: Bundle, long: Ids) -> ForwardPass:
    """Make the forward pass that the FP32 packages must match: the model's original implementation, if it has one."""
    if bundle.original is None:
        return ForwardPass("the plain forward pass", plain_reader(bundle, bundle.weights), long)
    return ForwardPass(bundle.original.name, logits_only(bundle.original.load()), long)


def with_caches(source: ForwardPass, bundle: Bundle, long: Ids) -> ForwardPass:
    """Add the decoder's keys and values to an original, which gives only logits."""
    if bundle.original is None or bundle.forward:
        return source
    plain = plain_reader(bundle, bundle.weights)
    return ForwardPass(source.name, lambda ids: (source.read(tuple(ids))[0], plain(ids)[1]), long)
