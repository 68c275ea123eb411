"""Fit how much the model counts in conversion, and check that it does no harm."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from statistics import fmean
from typing import TypeVar

import numpy as np

from vpack.cases.conversions import accuracy, convert_cases
from vpack.cases.spelling import correct_candidates
from vpack.inference.candidates import Conversion
from vpack.inference.converter import ConversionWeights
from vpack.messages import Progress, Step, counted
from vpack.release.folder import Release
from vpack.release.plan import BuildPlan
from vpack.types import Case

STAGE = "Fitting the conversion"
MAX_CLAUSES, MAX_CASES = 64, 1000
"""So many of the held-out text's clauses, or of the user's cases, are used."""
_WITHOUT_RANK = (
    "Conversion takes several calls for a key, as there is no rank graph. Add that to --graphs, or give "
    "--lexicon none if your app converts for itself."
)
_MODEL_WEIGHTS, _PROMPT_WEIGHTS = (0, *(step / 20 for step in range(3, 17))), (0, 0.125, 0.25, 0.5, 1, 2, 4)
"""The weights to try. A model's weight under 0.15 would not be worth its calls."""
_INVERSE_TEMPERATURES = np.geomspace(0.25, 2, 7)
_PRIOR_WEIGHT, _PRIOR_STRENGTH = 0.65, 10
"""A few cases say little, so a weight costs the strength times the square of its distance from the prior."""
_Item = TypeVar("_Item")


def fit_weights(release: Release, plan: BuildPlan, progress: Progress) -> tuple[ConversionWeights, list[str]]:
    """Give the weights, and notes on how they did."""
    has_rank, clauses = "rank" in plan.graphs, plan.lexicon.cases if plan.lexicon else ()
    cases = plan.conversion_cases or spread(clauses, len(clauses), MAX_CLAUSES if has_rank else MAX_CLAUSES // 4)
    weights, note = _fit(release, cases, "of --cases" if plan.conversion_cases else "from the gates' text", progress)
    return weights, [note] if has_rank or not weights.model else [note, _WITHOUT_RANK]


def _fit(release: Release, cases: Sequence[Case], origin: str, progress: Progress) -> tuple[ConversionWeights, str]:
    if not cases:
        return ConversionWeights(), (
            "Conversion uses the dictionary alone, as that spells none of the gates' text; "
            "give --cases with readings to fit the model's weight."
        )

    def convert(weights: ConversionWeights, count: int = 8) -> list[list[Conversion]]:
        found = []
        for each in convert_cases(partial(release.converter, weights=weights), cases, count):
            found.append(each)
            progress(Step(STAGE, len(found), len(cases)))
        return found

    def merit(found: Sequence[list[Conversion]]) -> tuple[float, float]:
        figures = list(map(accuracy, found, cases))
        return fmean(each.top1 for each in figures), -fmean(each.cer for each in figures)

    pools, measured = convert(ConversionWeights(), 20), f"{counted(len(cases), 'case')} {origin}"
    alone, best = merit(pools), _likeliest_weights(release, cases, pools)
    for weights in (best, ConversionWeights(best.model / 2, best.prompt / 2)) if best != ConversionWeights() else ():
        if (helped := merit(convert(weights))) >= alone:
            prompt = f", and adds the reading's prompt by {weights.prompt:g}" * bool(weights.prompt)
            return weights, (
                f"Conversion weighs the model by {weights.model:g} and the dictionary by {1 - weights.model:g}"
                f"{prompt}. That was fitted on {measured}, "
                f"where top-1 is {helped[0]:.0%}, and {alone[0]:.0%} with the dictionary alone."
            )
    return ConversionWeights(), f"Conversion uses the dictionary alone, as the model did not help on {measured}."


def spread(items: Iterable[_Item], count: int, most: int) -> tuple[_Item, ...]:
    """Take at most so many of `count` items, evenly."""
    return tuple(item for at, item in enumerate(items) if at * most % count < most)


def _likeliest_weights(release: Release, cases: Sequence[Case], pools: Sequence[list[Conversion]]) -> ConversionWeights:
    """Find the weights that make the answers likeliest among the dictionary's best texts.

    That takes one call for each case, where a search takes one for each key and weight. It is also steadier than top-1.
    """
    scorer, has_prompt = release.scorer(), release.encoder.rules.reading_prompt is not None
    grid = list(product(_MODEL_WEIGHTS, _PROMPT_WEIGHTS if has_prompt else [0]))
    factors = np.array([(1 - model, model, prompt) for model, prompt in grid])
    losses = np.tile(_PRIOR_STRENGTH * (factors[:, 1] - _PRIOR_WEIGHT) ** 2, (len(_INVERSE_TEMPERATURES), 1))
    for case, pool in zip(cases, pools, strict=True):
        own = {each.text: each.score for each in pool if each.score is not None}
        plain = scorer.score(case.context, list(own)).candidates
        prompted = scorer.score(case.context, list(own), reading=case.reading).candidates if has_prompt else plain
        rows = {
            each.text: (own[each.text], each.lm_score, other.gen_score or 0)
            for each, other in zip(plain, prompted, strict=True)
            if not (each.problem or other.problem)
        }
        if right := correct_candidates(case.answers, list(rows)):
            scores = _INVERSE_TEMPERATURES[:, None, None] * (factors @ np.array(list(rows.values())).T)
            is_right = [text in right for text in rows]
            losses += np.logaddexp.reduce(scores, -1) - np.logaddexp.reduce(scores[..., is_right], -1)
    return ConversionWeights(*grid[int(losses.min(0).argmin())])
