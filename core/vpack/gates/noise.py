"""A model's own rounding noise, and the allowance for a model that no FP32 program can compute strictly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from vpack.gates.expected import Reader, logits_only
from vpack.graphs.checks.tolerance import comparable_outputs, compare
from vpack.model.tokens import Ids
from vpack.parallel import map_threads
from vpack.types import MAX_ALLOWANCE, STRICT, Allowance, Bundle, Compared, Forward

NOISY = 0.5
"""With noise over this share of the strict tolerance, two correct programs can differ by more than the tolerance."""
NOISE_MULTIPLE = 3


@dataclass(frozen=True)
class Noise:
    """The largest differences between a model in FP32 and in FP64, as shares of the strict tolerance."""

    predictions: float = 0.0
    caches: float = 0.0

    @property
    def allowance(self) -> Allowance:
        shares = (self.predictions, self.caches)
        if NOISE_MULTIPLE * max(shares) > MAX_ALLOWANCE:
            return STRICT
        return Allowance(*(round(NOISE_MULTIPLE * share, 1) if share > NOISY else 1.0 for share in shares))

    @property
    def note(self) -> str | None:
        if max(self.predictions, self.caches) <= NOISY:
            return None
        found = (
            f"The source's own rounding noise, FP32 against FP64, is {self.predictions:.1f} times the strict tolerance"
        )
        found += f", and {self.caches:.1f} times in its keys and values." if self.caches else "."
        if self.allowance == STRICT:
            return f"{found} That is too much to allow for, so the strict rule stays."
        return (
            f"{found} The gates and probes allow {NOISE_MULTIPLE} times that noise, and no less than the strict rule."
        )


NOT_MEASURED = Noise()


def measure_noise(bundle: Bundle, sequences: Sequence[Ids], with_caches: bool, fp32: Forward | None = None) -> Noise:
    """Run the source in both precisions. An architecture that cannot run in FP64 shows no noise.

    Both sides are one implementation, and neither is a package, so no fault of conversion can pass for noise.
    `fp32` is the original, if it is loaded already. An original gives no caches, so the decoder's are measured.
    """
    noise, load_fp64 = Noise(), bundle.original and bundle.original.load_fp64
    if bundle.forward is None and (with_caches or not load_fp64):
        from vpack.model.decoder import Decoder, logits_and_caches  # loads torch, which `vpack verify` must not

        config = bundle.config
        config = replace(config, context_length=max(map(len, sequences))) if config.rotary else config
        single, double = Decoder(config, bundle.weights), Decoder(config, bundle.weights).double()
        readers = (partial(logits_and_caches, single), partial(logits_and_caches, double))
        noise = _between(*readers, sequences, bundle.compared)
        del double, readers
    if bundle.original and load_fp64:
        own = _between(
            logits_only(fp32 or bundle.original.load()), logits_only(load_fp64()), sequences, bundle.compared
        )
        noise = replace(noise, predictions=own.predictions)
    return noise if with_caches else Noise(noise.predictions)


def _between(single: Reader, double: Reader, sequences: Sequence[Ids], compared: Compared) -> Noise:
    def shares(ids: Ids) -> list[float]:
        named = (zip(("logits", "new_caches"), read(ids), strict=True) for read in (double, single))
        exact, rounded = (comparable_outputs({k: v for k, v in each if v is not None}, compared) for each in named)
        return [compare(exact[name], rounded[name]).tolerance_used for name in exact]

    return Noise(*map(max, zip(*map_threads(shares, sequences), strict=True)))
