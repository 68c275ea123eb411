"""A size budget that cannot be met, found out before the long work."""

from collections.abc import Collection, Iterable

from vpack.compression.auto import candidates
from vpack.compression.layout import fitted, stored_bytes
from vpack.contracts.recipe import MIN_ELEMENTS
from vpack.errors import InputError
from vpack.gates.size import oversize_gate
from vpack.pipeline.inputs import Inputs
from vpack.release.report import Gate

# More than a function's program takes for each layer, and for what lies outside the layers.
_PROGRAM_BYTES = 45_000


def failure_from_weights(inputs: Inputs, budget: int, distinct: Collection[str], functions: int) -> Gate | None:
    """Judge by the weights alone, before anything is converted. `auto` is refused, as its budget is an input.

    `distinct` names each different tensor once, and `functions` is the most that one package has.
    """
    weights, config = inputs.bundle.weights, inputs.bundle.config
    if inputs.bundle.forward is not None:  # its program need not hold every weight
        return None
    matrices = (name for name in distinct if weights[name].ndim == 2 and weights[name].size > MIN_ELEMENTS)
    least = sum(weights[name].nbytes for name in distinct) - _most_saved(inputs, matrices)
    if inputs.recipe.format is None and least > budget:
        tables = 4 * config.vocab_size + 8 * config.context_length * config.head_dim * bool(config.rotary)
        enough = least + tables + functions * (config.n_layers + 1) * _PROGRAM_BYTES
        raise InputError(
            f"--max-size is {budget:,} bytes, but the smallest possible package with the recipe auto is over "
            f"{least:,} bytes; raise --max-size to {-(-enough // 10_000) / 100:.2f}MB"
        )
    return oversize_gate(least, budget) if least > budget else None


def failure_from_packages(inputs: Inputs, budget: int, selected: Collection[str], fp32_size: int) -> Gate | None:
    """Judge by the largest FP32 package, before any gate runs it."""
    least = fp32_size - _most_saved(inputs, selected)
    return oversize_gate(least, budget) if least > budget else None


def _most_saved(inputs: Inputs, names: Iterable[str]) -> int:
    saved = 0
    for name in names:
        weight, asked = inputs.bundle.weights[name], inputs.recipe.override(name) or inputs.recipe.format
        smallest = fitted(asked, weight.shape) if asked else candidates(weight.shape)[0]
        saved += max(0, weight.nbytes - stored_bytes(smallest, weight.shape))
    return saved
