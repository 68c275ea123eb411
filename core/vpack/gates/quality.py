"""The quality gate: what compression cost, against the FP32 packages on the language's texts."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vpack.gates.results import SavedPackages, SavedToShip
from vpack.graphs.checks.tolerance import Agreement, compare
from vpack.graphs.engine import engine_for
from vpack.inference.encoder import TextEncoder
from vpack.inference.generator import Generator, Sampling
from vpack.inference.scorer import Scorer
from vpack.model.tokens import Ids, log_softmax
from vpack.parallel import map_threads
from vpack.release.report import Check, Gate
from vpack.types import Array, Encoded, Pool

# Only KL has a default limit, as near-ties flip the likeliest token.
# Correct INT8 gives about 0.002 nats on most models, and a few times that on GPT-2.
MEAN_KL_FOR_8_BITS, MEAN_KL_FOR_FEWER = 0.01, 0.25
_SAMPLED_PROMPTS, _GREEDY = 4, Sampling(temperature=0, max_new_tokens=8)
_TOKENS_AT_ONCE = 192  # short windows run side by side, so that each weight is read once for them all
_ROWS = 8  # of logits at a time, to stay in the CPU cache
_MAX_EXPONENT = 700  # beyond which a float overflows
_AFTER_READINGS = "mean_kl after readings"
_HISTOGRAM_EDGES = 10 ** (np.arange(-16, 5) / 2)


@dataclass(frozen=True)
class _WindowFigures:
    """The figures for one sequence, with a value for each position."""

    kl: Array
    same_top1: Array
    loss: Array
    """Minus the FP32 log-probability of the text's next token."""
    extra_loss: Array
    """How much more that is once compressed."""
    strict: Agreement


def quality_gate(shipped: SavedToShip) -> Gate:
    fp32, compressed, encoder, texts = shipped.fp32, shipped.packages, shipped.plan.encoder, shipped.plan.texts
    both = (fp32, compressed)
    windows = [ids for passage in texts.quality for ids in encoder.windows(passage) if len(ids) > 1]
    # Passages are short, so they are also run joined: otherwise late position embeddings would go untested.
    if len(joined := encoder.windows(" ".join(texts.quality))[0]) > max(map(len, windows)):
        windows.append(joined)
    conversions = shipped.plan.conversions
    groups = _grouped(windows) + (_grouped([prompt + output for prompt, output in conversions]) if conversions else [])
    pools = [replace(pool, reading=None) for pool in texts.scoring] + [pool for pool in texts.scoring if pool.reading]
    tasks: list[Any] = [partial(_orders, saved, encoder, pools) for saved in both]
    tasks += [partial(_sample, saved, encoder, texts.prompts[:_SAMPLED_PROMPTS]) for saved in both]
    tasks += [partial(_measure, fp32, compressed, group) for group in groups]
    old_orders, new_orders, old_texts, new_texts, *parts = map_threads(lambda task: task(), tasks)
    every: list[_WindowFigures] = [window for part in parts for window in part]
    measured, prompted = every[: len(windows)], every[len(windows) :]

    kl = np.concatenate([window.kl for window in measured])
    extra_loss = np.concatenate([window.extra_loss for window in measured])
    changes = _ranking_changes(pools, old_orders, new_orders)
    strict = sum((window.strict for window in measured), Agreement())
    figures: dict[str, Any] = {
        "tokens": len(kl),
        "mean_kl": float(kl.mean()),
        "mean_kl_interval": _bootstrap_interval([window.kl for window in measured]),
        "p99_kl": float(np.percentile(kl, 99)),
        "top1_agreement": float(np.concatenate([window.same_top1 for window in measured]).mean()),
        "fp32_loss": float(np.concatenate([window.loss for window in measured]).mean()),
        "perplexity_ratio": math.exp(min(extra_loss.mean(), _MAX_EXPONENT)),
        "pools": len(pools),
        "changed_rankings": len(changes),
        "strict_fp32": {"passed": strict.passed, **strict.figures()},
        "kl_histogram": {
            "edges": _HISTOGRAM_EDGES.tolist(),
            "counts": np.histogram(kl.clip(*_HISTOGRAM_EDGES[[0, -1]]), _HISTOGRAM_EDGES)[0].tolist(),
        },
        "ranking_changes": changes,
        "samples": [
            {"prompt": prompt, "fp32": old, "compressed": new}
            for prompt, old, new in zip(texts.prompts, old_texts, new_texts, strict=False)
        ],
    }
    fewest_bits = min((each.bits for each in shipped.compression.encoded.values()), default=32)
    default = MEAN_KL_FOR_8_BITS if fewest_bits >= 8 else MEAN_KL_FOR_FEWER
    bounds = {"mean_kl": default} | shipped.plan.settings.limits.model_dump(exclude_none=True)
    checks = [_limit_check(name, figures[name], bound) for name, bound in bounds.items() if name in figures]
    summary = f"mean KL {figures['mean_kl']:.2g}"
    if conversions:
        # On the outputs alone, and apart from the passages, whose many tokens would hide a loss here.
        after = np.concatenate([w.kl[-len(each.output) :] for w, each in zip(prompted, conversions, strict=True)])
        figures["readings"] = {"tokens": len(after), "mean_kl": float(after.mean())}
        checks.append(replace(_limit_check("mean_kl", float(after.mean()), bounds["mean_kl"]), case=_AFTER_READINGS))
        summary += f", {after.mean():.2g} after readings"
    return Gate(
        name="quality",
        summary=f"{summary} (limit {bounds['mean_kl']:g}), "
        f"top-1 agreement {figures['top1_agreement']:.1%}, {len(changes)} of {len(pools)} rankings changed",
        runtime=compressed.runtime,
        packages=compressed.hashes,
        checks=tuple(checks),
        figures=figures,
    )


def unusual_loss(mean_kl: float, encoded: Collection[Encoded]) -> str | None:
    """Give a warning where the loss is far more than the tensors' average bits lead one to expect.

    The default limit follows the tensor with the fewest bits, so one small override would hide that.
    """
    average_bits = sum(each.bits * each.codes.size for each in encoded) / sum(each.codes.size for each in encoded)
    share = min(max((8 - average_bits) / 4, 0), 1)
    usual = MEAN_KL_FOR_8_BITS * (MEAN_KL_FOR_FEWER / MEAN_KL_FOR_8_BITS) ** share
    if mean_kl <= usual:
        return None
    return (
        f"Warning: the mean KL of {mean_kl:.2g} is high for {average_bits:.1f} bits a weight on average, where up to "
        f"{usual:.2g} is usual. Give more bits to the tensors that have the fewest, or set limits.mean_kl to accept it."
    )


def guessing_warning(fp32_loss: float, vocab_size: int) -> str | None:
    """This cannot fail a build, as an untrained model is a fair way to try a size."""
    if fp32_loss < math.log(vocab_size):
        return None
    return (
        "Warning: the model predicts the gates' text no better than a guess. "
        "Unless it is untrained, check that the tokenizer is the one that it was trained with."
    )


def _limit_check(name: str, value: float, limit: float) -> Check:
    is_floor = name == "top1_agreement"
    error = None
    if not (value >= limit if is_floor else value <= limit):
        error = (
            f"{value:.4g} is {'under' if is_floor else 'over'} the limit of {limit:g}; "
            f"choose a recipe with more bits, or set limits.{name} in a config"
        )
    return Check(name, against="FP32", error=error, figures={"value": value, "limit": limit})


def _grouped(windows: Sequence[Ids]) -> list[list[Ids]]:
    groups: list[list[Ids]] = [[]]
    for ids in windows:
        if groups[-1] and sum(map(len, groups[-1])) + len(ids) > _TOKENS_AT_ONCE:
            groups.append([])
        groups[-1].append(ids)
    return groups


def _measure(fp32: SavedPackages, compressed: SavedPackages, windows: Sequence[Ids]) -> list[_WindowFigures]:
    calls = [{"input_ids": [ids[:-1]]} for ids in windows]
    outputs = (saved.runners["stateless"].run_many("main", calls) for saved in (fp32, compressed))
    measured: list[_WindowFigures] = []
    for ids, old, new in zip(windows, *outputs, strict=True):
        before, after = old["logits"][0], new["logits"][0]
        kl, loss, extra = np.empty((3, len(before)))
        for start in range(0, len(before), _ROWS):
            rows = slice(start, start + _ROWS)
            expected = log_softmax(before[rows])
            gap = expected - log_softmax(after[rows])
            kl[rows] = np.einsum("ij,ij->i", np.exp(expected), gap)
            targets = np.arange(len(gap)), list(ids[1:][rows])
            loss[rows], extra[rows] = -expected[targets], gap[targets]
        # One value outside the tolerance settles the strict rule; only a pass needs them all.
        strict = Agreement() if any(window.strict.outside_tolerance for window in measured) else compare(before, after)
        measured.append(_WindowFigures(kl.clip(min=0), before.argmax(-1) == after.argmax(-1), loss, extra, strict))
    return measured


def _bootstrap_interval(windows: Sequence[Array]) -> list[float] | None:
    """Estimate 95% bounds on the mean. Whole windows are resampled, as the tokens of one are not independent."""
    if len(windows) < 2:
        return None
    sums, counts = np.array([[kl.sum(), len(kl)] for kl in windows]).T
    picks = np.random.default_rng(0).integers(len(windows), size=(1000, len(windows)))
    return [float(bound) for bound in np.percentile(sums[picks].sum(1) / counts[picks].sum(1), [2.5, 97.5])]


def _orders(saved: SavedPackages, encoder: TextEncoder, pools: Sequence[Pool]) -> list[list[str]]:
    # Avoid the graphs made for generating: copying their KV cache costs more than recomputing a few tokens.
    graph = "rank" if "rank" in saved.runners else "stateless"
    scorer = Scorer(engine_for(saved.runners[graph]), encoder)
    scores = (scorer.score(pool.context, pool.candidates, reading=pool.reading) for pool in pools)
    return [[candidate.text for candidate in each.ranked()] for each in scores]


def _sample(saved: SavedPackages, encoder: TextEncoder, prompts: Sequence[str]) -> list[str]:
    generator = Generator(engine_for(saved.runners["stateless"]), encoder)
    return [generation.text for generation in generator.generate_many(prompts, _GREEDY)]


def _ranking_changes(
    pools: Sequence[Pool], before: Sequence[list[str]], after: Sequence[list[str]]
) -> list[dict[str, Any]]:
    return [
        {"context": pool.context, "fp32": old, "compressed": new, "top1_changed": old[0] != new[0]}
        | ({"reading": pool.reading} if pool.reading else {})
        for pool, old, new in zip(pools, before, after, strict=True)
        if old != new
    ]
