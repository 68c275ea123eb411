"""A model's own rounding noise, and the wider tolerance of a model that no FP32 program can compute strictly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vpack.graphs.tolerance import ATOL, compare
from vpack.model.tokens import Ids, log_softmax
from vpack.release.manifest import MAX_SCALE
from vpack.types import Array, Bundle, Forward

NOISY = 0.5
"""From this share of the strict tolerance on, two correct programs can differ by all of it."""
MULTIPLE = 3
_SEQUENCES = 4


@dataclass(frozen=True)
class Noise:
    share: float
    """The largest difference between the source in FP32 and in FP64, as a share of the strict tolerance."""

    @property
    def scale(self) -> float:
        """What the strict tolerance is multiplied by."""
        return round(MULTIPLE * self.share, 1) if NOISY < self.share <= MAX_SCALE / MULTIPLE else 1.0

    @property
    def note(self) -> str | None:
        if self.share <= NOISY:
            return None
        found = f"The source's own rounding noise, FP32 against FP64, is {self.share:.1f} times the strict tolerance."
        if self.scale == 1:
            return f"{found} That is too much to allow for, so the model cannot be proved."
        return (
            f"{found} So the gates and probes allow {MULTIPLE} times that noise: "
            f"{self.scale:g} times the strict tolerance, or {self.scale * ATOL:.1e} · (1 + |expected|)."
        )


def measure_noise(bundle: Bundle, sequences: Sequence[Ids], fp32: Forward | None = None) -> Noise | None:
    """Run the source in both precisions on the longest sequences. None if it cannot run in FP64.

    Both sides are one implementation, and neither is a package, so no fault of vpack's can pass for noise.
    `fp32` is the original, if it is loaded already.
    """
    if bundle.original and bundle.original.load_fp64:
        passes = fp32 or bundle.original.load(), bundle.original.load_fp64()
    elif bundle.forward is None:
        from vpack.model.decoder import Decoder  # loads torch, which `vpack verify` must not

        config = (
            replace(bundle.config, context_length=max(map(len, sequences))) if bundle.config.rotary else bundle.config
        )
        passes = (
            Decoder(config, bundle.weights).sequence_logits,
            Decoder(config, bundle.weights).double().sequence_logits,
        )
    else:
        return None

    def as_compared(logits: Array) -> Array:
        return logits if bundle.compared == "logits" else log_softmax(logits)

    longest = sorted(sequences, key=len, reverse=True)[:_SEQUENCES]
    return Noise(max(compare(*(as_compared(run(ids)) for run in passes[::-1])).tolerance_used for ids in longest))
