"""Measure a release on readings: how often it converts them right, beside its dictionary alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from vpack.cases.conversions import Accuracy, accuracy, convert_cases
from vpack.evaluation.grouped import GroupedEvaluation, Outcomes
from vpack.evaluation.result import CONVERSION_FORMAT, CONVERSION_VERSION
from vpack.inference.converter import ConversionWeights
from vpack.release.folder import Release
from vpack.types import Case

_SIDES = ("model", "dictionary")


@dataclass(frozen=True)
class ConversionMetrics:
    cases: int
    model: Accuracy
    """As the release converts."""
    dictionary: Accuracy
    """With no weight for the model."""


@dataclass(frozen=True, kw_only=True)
class ConversionEvaluation(GroupedEvaluation[ConversionMetrics]):
    format: str = CONVERSION_FORMAT
    format_version: int = CONVERSION_VERSION
    metrics: Mapping[str, ConversionMetrics]
    baseline_metrics: Mapping[str, ConversionMetrics] | None = None

    KIND = "reading"
    HEADING = ("cases", "top-1", "top-5", "CER", "dictionary alone: top-1", "top-5", "CER")

    @staticmethod
    def _graph(release: Release, wanted: str | None) -> str:
        return release.converter(wanted).engine.runner.graph

    @staticmethod
    def _identity(case: Case) -> list[object]:
        return [case.context, case.reading]

    @staticmethod
    def _outcomes(release: Release, graph: str, read: Callable[[], Iterable[Case]]) -> Outcomes:
        runs = (
            convert_cases(partial(release.converter, graph, weights=each), read())
            for each in (None, ConversionWeights())
        )
        for case, *found in zip(read(), *runs, strict=False):
            row = {key: getattr(case, key) for key in ("id", "context", "reading", "answers", "groups")}
            sums: dict[str, float] = {"cases": 1}
            for side, texts in zip(_SIDES, found, strict=True):
                row[side] = [each.text for each in texts[:5]]
                sums |= {f"{side} {name}": value for name, value in vars(accuracy(texts, case)).items()}
            yield row, sums

    @staticmethod
    def _figures(sums: Mapping[str, Any]) -> ConversionMetrics:
        means = (
            Accuracy(*(sums[f"{side} {each.name}"] / sums["cases"] for each in fields(Accuracy))) for side in _SIDES
        )
        return ConversionMetrics(sums["cases"], *means)

    @staticmethod
    def _cells(figures: ConversionMetrics) -> Iterator[str]:
        yield f"{figures.cases:,}"
        yield from (f"{value:.1%}" for side in (figures.model, figures.dictionary) for value in vars(side).values())
