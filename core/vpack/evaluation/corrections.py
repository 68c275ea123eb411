"""Measure a release on typed words: the typos that it fixes, and the right words that it leaves alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vpack.cases.spelling import folded
from vpack.errors import InputError
from vpack.evaluation.grouped import GroupedEvaluation, Outcomes
from vpack.evaluation.result import CORRECTION_FORMAT, CORRECTION_VERSION
from vpack.inference.completer import Completer
from vpack.release.folder import Release
from vpack.types import Case


@dataclass(frozen=True, kw_only=True)
class CorrectionCounts:
    typos: int = 0
    fixed: int = 0
    """By `correction`."""
    miscorrected: int = 0
    """Changed to another word than the answer."""
    suggested: int = 0
    """Fixed, or with the answer among three suggestions."""
    right_words: int = 0
    kept: int = 0


@dataclass(frozen=True, kw_only=True)
class CorrectionEvaluation(GroupedEvaluation[CorrectionCounts]):
    format: str = CORRECTION_FORMAT
    format_version: int = CORRECTION_VERSION
    metrics: Mapping[str, CorrectionCounts]
    baseline_metrics: Mapping[str, CorrectionCounts] | None = None

    KIND = "typed"
    HEADING = ("typos", "fixed", "changed wrongly", "fixed or suggested", "right words", "kept")

    @staticmethod
    def _graph(release: Release, wanted: str | None) -> str:
        graph = release.completer(wanted).engine.runner.graph
        if not release.lexicon.has_words:
            raise InputError(f"{release.root}: has no word list, so it corrects nothing; build it with --lexicon")
        return graph

    @staticmethod
    def _identity(case: Case) -> list[object]:
        return [_typed_text(case)]

    @staticmethod
    def _outcomes(release: Release, graph: str, read: Callable[[], Iterable[Case]]) -> Outcomes:
        completer = release.completer(graph)
        return (_outcome(completer, case) for case in read())

    @staticmethod
    def _figures(sums: Mapping[str, Any]) -> CorrectionCounts:
        return CorrectionCounts(**sums)

    @staticmethod
    def _cells(figures: CorrectionCounts) -> Iterator[str]:
        typos = (figures.typos, figures.fixed, figures.miscorrected, figures.suggested)
        for whole, *parts in (typos, (figures.right_words, figures.kept)):
            yield f"{whole:,}"
            yield from (f"{part / whole:.1%}" if whole else "-" for part in parts)


def _typed_text(case: Case) -> str:
    """A spreadsheet drops the space at a context's end."""
    return case.context + " " * bool(case.context[-1:].strip()) + (case.typed or "")


def _outcome(completer: Completer, case: Case) -> tuple[dict[str, object], Mapping[str, float]]:
    """Give the case's row of scores.jsonl, and the counts that it adds to. Letter case makes no answer wrong."""
    found, answers = completer.complete(_typed_text(case)), set(map(folded, case.answers))
    typed, suggestions = case.typed or "", [each.text for each in found]

    def is_right(word: str) -> bool:
        return folded(typed.removesuffix(found.typed) + word) in answers

    is_changed = found.correction is not None
    if is_right(found.typed):
        counts = {"right_words": True, "kept": not is_changed}
    else:
        is_fixed = is_right(found.correction or found.typed)
        counts = {"typos": True, "fixed": is_fixed, "miscorrected": is_changed and not is_fixed}
        counts["suggested"] = is_fixed or any(map(is_right, suggestions))
    given = {key: getattr(case, key) for key in ("id", "context", "typed", "answers", "groups")}
    row = given | {"correction": found.correction, "suggestions": suggestions}
    return row, {name: int(holds) for name, holds in counts.items()}
