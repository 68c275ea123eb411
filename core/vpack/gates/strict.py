"""The strict gates: saved packages compute what a plain forward pass computes on the same weights.

The FP32 and the compressed packages have one program, so only those that ship run every call.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vpack.errors import PackageError, RunError
from vpack.gates.comparisons import STATELESS, Comparisons, GraphCalls, all_calls, app_calls, compare_calls
from vpack.gates.expected import ForwardPass, FrozenLogits, logits_only, plain_reader, with_caches
from vpack.gates.noise import NOISE_MULTIPLE, NOISY, NOT_MEASURED, Noise, measure_noise
from vpack.gates.results import SavedFp32, SavedPackages, SavedToShip, UnderTest
from vpack.graphs import GRAPHS
from vpack.graphs.checks.base import CallGroup, Observed
from vpack.graphs.checks.tolerance import ATOL, RTOL, compare
from vpack.io.text import to_plain
from vpack.messages import counted
from vpack.model.tokens import Ids, log_softmax
from vpack.parallel import map_threads
from vpack.release.report import Check, Gate
from vpack.types import STRICT, Array, Compared, Encoded, Forward, FrozenOutputs

_SEQUENCES = "the texts of the covering calls"
_FROZEN = "the original's frozen outputs"
# FP32 rounds the quotient that picks a code, and the product that decodes it, each by up to 128 · 2^-24 steps.
_STEP_ROUNDING = 2**-15


def fp32_gates(fp32: SavedFp32) -> list[Gate]:
    """Give the gate `fp32` and, from the same calls, `reference` where the author's outputs were frozen."""
    saved, model, forward = fp32.packages, fp32.model, fp32.forward
    bundle, stored = model.bundle, model.stored
    frozen = [FrozenLogits(bundle.reference)] if bundle.reference else []
    if fp32.plan.recipe.is_lossless:
        expected = with_caches(forward, bundle, model.texts.long) if _has_caches(saved) else forward
        calls = all_calls(saved, model, expected)
    else:
        calls = _calls_for_the_source(saved, model)
    results = compare_calls(calls, [forward, *frozen], bundle.compared)
    if bundle.frozen:
        _compare_frozen(saved, bundle.frozen, results)
    noise = _noise(results, saved, model, lambda ids: forward.read(tuple(ids))[0])
    checks, names = results.checks(noise.allowance), {_FROZEN, *(other.name for other in frozen)}
    own = [check for check in checks if check.against not in names]
    read_back, _ = _read_back(saved, stored, lambda name: bundle.weights[name], "the source")
    own += [read_back, *_constants_checks(saved, model)]
    gates = [_gate("fp32", saved, own, bundle.compared, noise)]
    if frozen or bundle.frozen:
        against_author = [_with_remedy(check) for check in checks if check.against in names]
        gates.append(_gate("reference", saved, against_author, bundle.compared, noise))
    return gates


def _calls_for_the_source(saved: SavedPackages, model: UnderTest) -> list[GraphCalls]:
    """Choose the calls for FP32 packages that do not ship: those whose expected values `compressed` cannot have.

    Each graph also reads the whole context, so that a gross fault stops the build before a long calibration.
    """
    calls = [each for each in app_calls(saved, model) if model.bundle.reference or each[1].name == "long"]

    def read(ids: Ids) -> Iterator[Observed]:
        yield Observed(_SEQUENCES, ids, 0, len(ids), _stateless_logits(saved, ids))

    sequences = model.calls.sequences if model.bundle.original else ()
    return calls + [("stateless", CallGroup(_SEQUENCES, partial(read, ids), len(ids))) for ids in sequences]


def _stateless_logits(saved: SavedPackages, ids: Sequence[int]) -> Array:
    logits: Array = saved.runners["stateless"].run("main", {"input_ids": [ids]})["logits"][0]
    return logits


def _noise(results: Comparisons, saved: SavedPackages, model: UnderTest, source: Forward | None = None) -> Noise:
    """Measure the source's noise only if the results call for it, as that takes a second copy of the model, in FP64."""
    if model.noise != NOT_MEASURED or results.tolerance_used <= NOISY:
        return model.noise
    return measure_noise(model.bundle, model.calls.sequences, _has_caches(saved), source)


def _has_caches(saved: SavedPackages) -> bool:
    return any(GRAPHS[graph].keeps_cache for graph in saved.runners)


def noise_of(gates: Sequence[Gate]) -> Noise:
    """Give the noise that a gate measured. None did for a model well within the strict rule."""
    return Noise(**next(filter(None, (gate.figures.get("rounding_noise") for gate in gates)), {}))


def _compare_frozen(saved: SavedPackages, frozen: FrozenOutputs, results: Comparisons) -> None:
    """Add one comparison to the results. One graph is enough, as all are compared with the same decoder."""
    kept = frozen.positions < saved.runners["stateless"].config.context_length
    ids = frozen.ids[: frozen.positions[kept].max() + 1].tolist()
    try:
        logits = _stateless_logits(saved, ids)[frozen.positions[kept]]
        agreement = compare(frozen.log_probabilities[kept], log_softmax(logits)[:, frozen.tokens])
        results.found["long", "stateless", _FROZEN] = [(None, agreement)]
    except (RunError, PackageError) as error:
        results.broken.append(Check("long", "stateless", _FROZEN, str(error)))


def _with_remedy(check: Check) -> Check:
    remedy = "the bundle's config does not describe that model: check its heads, activation, norm and positions"
    return replace(check, error=f"{check.error}; {remedy}") if check.error and check.against == _FROZEN else check


def compressed_gate(shipped: SavedToShip) -> Gate:
    """Compare the compressed packages with a forward pass on their own weights, so quantization loss cannot fail it."""
    saved, model, encoded = shipped.packages, shipped.model, shipped.compression.encoded
    bundle, stored = model.bundle, model.stored
    plainly_rounded = [name for name in encoded if shipped.compression.tensor_choices[name].plain]

    def chosen(name: str) -> Array:
        return encoded[name].decode() if name in encoded else bundle.weights[name]

    try:
        read_back, weights = _read_back(saved, stored, chosen, "the compressor's choice")
    except PackageError as error:
        return _gate("compressed", saved, [Check("weights read back", error=str(error))], bundle.compared)
    if read_back.error:
        return _gate("compressed", saved, [read_back], bundle.compared)
    # A weight with the same values as another is stored as that one, and so is compressed with it.
    for name, source in bundle.weights.items():
        if name not in weights:
            twin = next((other for other in encoded if np.array_equal(bundle.weights[other], source)), None)
            weights[name] = source if twin is None else weights[twin]

    def measure(name: str) -> tuple[float, float]:
        return _rounding_error(bundle.weights[name], weights[name], encoded[name] if name in plainly_rounded else None)

    errors = dict(zip(encoded, map_threads(measure, encoded), strict=True))
    checks = [read_back, *_constants_checks(saved, model)]
    if plainly_rounded:
        worst = max(plainly_rounded, key=lambda name: errors[name][1])
        steps = errors[worst][1]
        error_text = f"{worst} is {steps:.3f} steps from the source" if steps > 0.5 + _STEP_ROUNDING else None
        checks.append(Check("within half a step", against="the source", error=error_text, figures={"steps": steps}))

    readers = {"the plain forward pass on the weights read back": plain_reader(bundle, weights)}
    readers |= {STATELESS: logits_only(partial(_stateless_logits, saved))} if len(saved.runners) > 1 else {}
    noise = model.noise
    try:
        sources = map_threads(lambda name: ForwardPass(name, readers[name], model.texts.long), readers)
        results = compare_calls(all_calls(saved, model, sources[0]), sources, bundle.compared)
        noise = _noise(results, saved, model)
        checks += results.checks(noise.allowance)
    except (RunError, PackageError) as error:
        checks.append(Check("long", "stateless", error=str(error)))
    tensor_errors = {name: relative for name, (relative, _) in errors.items()}
    return _gate("compressed", saved, checks, bundle.compared, noise, tensor_errors=tensor_errors)


def _rounding_error(source: Array, decoded: Array, grid: Encoded | None) -> tuple[float, float]:
    """Return the error's norm relative to the matrix's, and on a uniform grid the largest error in steps."""
    error = decoded - source
    relative = float(np.linalg.norm(error) / max(float(np.linalg.norm(source)), 1e-30))
    if grid is None or grid.scales is None:
        return relative, 0.0
    steps = np.maximum(np.abs(grid.scales), np.finfo(np.float32).tiny)[:, None, :, None]
    blocks = error.reshape(steps.shape[0], -1, steps.shape[2], error.shape[1] // steps.shape[2])
    blocks /= steps
    return relative, float(max(blocks.max(), -blocks.min()))


def _read_back(
    saved: SavedPackages, stored: Collection[str], expected: Callable[[str], Array], against: str
) -> tuple[Check, dict[str, Array]]:
    """Compare every stored weight exactly, as a changed one may not affect the few cases that run."""

    def read(name: str) -> tuple[Array, str | None]:
        copies, wanted = saved.read_back(name), expected(name)
        for package, copy in {id(copy): (package, copy) for package, copy in copies.items()}.values():
            if not np.array_equal(copy, wanted):
                count = int((copy != wanted).sum()) if copy.shape == wanted.shape else wanted.size
                return copy, f"{name} in {package} differs in {count:,} of {wanted.size:,} values"
        return next(iter(copies.values()), wanted), None if copies else f"no package holds {name}"

    results = dict(zip(stored, map_threads(read, stored), strict=True))
    error = next((error for _, error in results.values() if error), None)
    check = Check("weights read back", against=against, error=error, figures={"tensors": len(results)})
    return check, {name: value for name, (value, _) in results.items()}


def _constants_checks(saved: SavedPackages, model: UnderTest) -> list[Check]:
    """Compare each norm's epsilon and each attention factor with the config, unless a plugin traced the graphs.

    A wrong constant can stay within the tolerance on the calls that are tried, and exceed it on other inputs.
    """
    if model.traced_by_plugin:
        return []
    from vpack.model.attention import MASKED_SCORE  # loads torch, which `vpack verify` must not

    config, wrong, count = model.bundle.config, [], 0
    factors = [config.score_scale, MASKED_SCORE, *{config.embedding_scale} - {1}]
    for graph, runner in saved.runners.items():
        for role, function in runner.functions.items():
            for what, found, allowed in saved.backend.scalars(runner.program, function, config.norm_eps, factors):
                count += 1
                if np.float32(found) not in np.array(allowed, np.float32):
                    wrong.append(f"{what} in {graph}/{role} is {found:g}, not {allowed[0]:g}")
    return [Check("constants read back", None, "the config", next(iter(wrong), None), {"constants": count})]


def _gate(
    name: str,
    saved: SavedPackages,
    checks: Sequence[Check],
    compared: Compared,
    noise: Noise = NOT_MEASURED,
    **extra: Any,
) -> Gate:
    allowance = noise.allowance

    def over(key: str) -> list[float]:
        return [check.figures[key] for check in checks if key in check.figures] or [0]

    figures = {
        "compared": compared,
        "atol": ATOL * allowance.predictions,
        "rtol": RTOL * allowance.predictions,
        "values": sum(over("values")),
        "outside_tolerance": sum(over("outside_tolerance")),
        "max_abs": max(over("max_abs")),
        "tolerance_used": max(over("tolerance_used")),
    }
    summary = f"{counted(len(checks), 'check')}, max error {figures['max_abs']:.1e}, "
    summary += f"{figures['tolerance_used']:.0%} of tolerance"
    if allowance != STRICT:
        figures["allowance"] = to_plain(allowance)
        summary += f" ({NOISE_MULTIPLE} times the source's own rounding noise, not the strict rule)"
    return Gate(
        name=name,
        summary=summary,
        runtime=saved.runtime,
        packages=saved.hashes,
        checks=tuple(checks),
        figures=figures | extra | ({"rounding_noise": to_plain(noise)} if noise != NOT_MEASURED else {}),
    )
