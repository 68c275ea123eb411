"""Measure a release on typed words: the typos that it fixes, and the right words that it leaves alone."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vpack.cases.metrics import ALL
from vpack.cases.outcomes import count_cases
from vpack.cases.spelling import folded, trimmed
from vpack.errors import InputError
from vpack.evaluation.baseline import open_baseline, output_folder
from vpack.evaluation.result import CORRECTION_FORMAT, CORRECTION_VERSION, METRICS, SCORES, Subject, subject_of
from vpack.evaluation.saved import checked_file, finish_folder
from vpack.evaluation.summary import described, table
from vpack.inference.completer import Completer
from vpack.io.hashes import sha256_json
from vpack.io.records import parse_record
from vpack.io.stamps import require_unchanged, stamps_of
from vpack.io.text import json_text, read_json
from vpack.messages import Progress, Step, shortened
from vpack.plugins.language import Language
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
class CorrectionEvaluation:
    format: str = CORRECTION_FORMAT
    format_version: int = CORRECTION_VERSION
    release: Subject
    cases: int
    cases_sha256: str
    metrics: Mapping[str, CorrectionCounts]
    """By group: `all`, and the cases' own."""
    baseline: Subject | None = None
    baseline_metrics: Mapping[str, CorrectionCounts] | None = None


def evaluate_corrections(
    release: Release,
    path: Path,
    baseline: Path | str | None,
    output: Path | str | None,
    force: bool,
    graph: str | None,
    language: Language,
    progress: Progress,
) -> CorrectionEvaluation:
    read, before = partial(language.load_cases, path), stamps_of([path])
    count, digest = count_cases(read(), path, are_typed=True), ""
    for case in read():
        digest = sha256_json([digest, _typed_text(case), case.answers, case.groups])
    graph = release.completer(graph).engine.runner.graph
    if not release.lexicon.has_words:
        raise InputError(f"{release.root}: has no word list, so it corrects nothing; build it with --lexicon")

    def measure(each: Release, stage: str, write: Callable[[str], object]) -> CorrectionEvaluation:
        completer = each.completer(graph if graph in each.manifest.graphs and each.runner(graph).gives_logits else None)
        sums = defaultdict[str, Counter[str]](Counter)
        for done, case in enumerate(read(), 1):
            row, outcomes = _outcomes(completer, case)
            write(json_text(row, indent=None) + "\n")
            for group in dict.fromkeys((ALL, *filter(None, map(trimmed, case.groups)))):
                sums[group].update(outcomes)
            progress(Step(stage, done, count))
        metrics = {group: CorrectionCounts(**counts) for group, counts in sums.items()}
        subject = subject_of(each, completer.engine.runner.graph)
        return CorrectionEvaluation(release=subject, cases=count, cases_sha256=digest, metrics=metrics)

    with ExitStack() as stack:
        staging, old = output_folder(stack, output, force, release, [path, baseline], CORRECTION_FORMAT), None
        if baseline is not None:
            other = open_baseline(stack, baseline, release, graph, lambda: language, CORRECTION_FORMAT, progress)
            old = measure(other, "Typing on the baseline", len) if isinstance(other, Release) else _read_saved(other)
            if old.cases_sha256 != digest:
                raise InputError(f"{baseline}: holds figures for other cases; evaluate the baseline on these again")
        with (staging / SCORES if staging else Path(os.devnull)).open("w", encoding="utf-8") as rows:
            evaluation = measure(release, "Typing the cases", rows.write)
        if old:
            evaluation = replace(evaluation, baseline=old.release, baseline_metrics=old.metrics)
        require_unchanged(before)
        if staging:
            finish_folder(staging, evaluation, summary_lines(evaluation), "cases")
        return evaluation


def _typed_text(case: Case) -> str:
    """A spreadsheet drops the space at a context's end."""
    return case.context + " " * bool(case.context[-1:].strip()) + (case.typed or "")


def _outcomes(completer: Completer, case: Case) -> tuple[dict[str, object], list[str]]:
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
    return row, [name for name, holds in counts.items() if holds]


def _read_saved(folder: Path) -> CorrectionEvaluation:
    path = checked_file(folder, METRICS)
    return parse_record(CorrectionEvaluation, read_json(path), path)


def summary_lines(evaluation: CorrectionEvaluation) -> Iterator[str]:
    def lines(subject: Subject, metrics: Mapping[str, CorrectionCounts], title: str) -> Iterable[str]:
        heading = ("group", "typos", "fixed", "changed wrongly", "fixed or suggested", "right words", "kept")
        rows = ((shortened(name), *_figures(counts)) for name, counts in metrics.items())
        return (title + described(subject), "", *table([heading, *rows]))

    yield from lines(evaluation.release, evaluation.metrics, "")
    if evaluation.baseline and evaluation.baseline_metrics:
        yield from ("", *lines(evaluation.baseline, evaluation.baseline_metrics, "Baseline: "))


def _figures(counts: CorrectionCounts) -> Iterator[str]:
    typos = (counts.typos, counts.fixed, counts.miscorrected, counts.suggested)
    for whole, *parts in (typos, (counts.right_words, counts.kept)):
        yield f"{whole:,}"
        yield from (f"{part / whole:.1%}" if whole else "-" for part in parts)
