"""An evaluation that sums some figures for each group of cases: of typed words, or of readings."""

import os
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from vpack.cases.metrics import ALL
from vpack.cases.outcomes import count_cases
from vpack.cases.spelling import trimmed
from vpack.errors import InputError
from vpack.evaluation.baseline import open_baseline, output_folder
from vpack.evaluation.result import SCORES, Subject, subject_of
from vpack.evaluation.saved import finish_folder, saved_evaluation
from vpack.evaluation.summary import described, table
from vpack.io.hashes import sha256_json
from vpack.io.stamps import require_unchanged, stamps_of
from vpack.io.text import json_text
from vpack.messages import Progress, Step, shortened
from vpack.parallel import single_threaded
from vpack.plugins.language import Language
from vpack.release.folder import Release
from vpack.types import Case

Figures = TypeVar("Figures")
Outcomes = Iterator[tuple[dict[str, object], Mapping[str, float]]]
"""For each case, its row of scores.jsonl and what it adds to the sums."""


@dataclass(frozen=True, kw_only=True)
class GroupedEvaluation(ABC, Generic[Figures]):
    format: str = ""
    format_version: int = 0
    release: Subject
    cases: int
    cases_sha256: str
    metrics: Mapping[str, Figures]
    """By group: `all`, and the cases' own. Each kind states the type again, which reading a saved one needs."""
    baseline: Subject | None = None
    baseline_metrics: Mapping[str, Figures] | None = None

    KIND: ClassVar[str]
    HEADING: ClassVar[Sequence[str]]

    @staticmethod
    @abstractmethod
    def _graph(release: Release, wanted: str | None) -> str:
        """Name the graph to run, or refuse a release that cannot be measured."""

    @staticmethod
    @abstractmethod
    def _identity(case: Case) -> list[object]: ...

    @staticmethod
    @abstractmethod
    def _outcomes(release: Release, graph: str, read: Callable[[], Iterable[Case]]) -> Outcomes: ...

    @staticmethod
    @abstractmethod
    def _figures(sums: Mapping[str, Any]) -> Figures: ...

    @staticmethod
    @abstractmethod
    def _cells(figures: Figures) -> Iterable[str]: ...

    @classmethod
    def measure(
        cls,
        release: Release,
        path: Path,
        baseline: Path | str | None,
        output: Path | str | None,
        force: bool,
        graph: str | None,
        language: Language,
        progress: Progress,
    ) -> Self:
        read, before = partial(language.load_cases, path), stamps_of([path] if path.is_file() else [])
        count, digest = count_cases(read(), path, cls.KIND), ""
        for case in read():
            digest = sha256_json([digest, *cls._identity(case), case.answers, case.groups])
        graph = cls._graph(release, graph)

        def run(each: Release, on: str, stage: str, write: Callable[[str], object]) -> Any:
            sums = defaultdict[str, Counter[str]](Counter)
            for done, (case, (row, figures)) in enumerate(zip(read(), cls._outcomes(each, on, read), strict=False), 1):
                write(json_text(row, indent=None) + "\n")
                for group in dict.fromkeys((ALL, *filter(None, map(trimmed, case.groups)))):
                    sums[group].update(figures)
                progress(Step(stage, done, count))
            metrics = {group: cls._figures(found) for group, found in sums.items()}
            return cls(release=subject_of(each, on), cases=count, cases_sha256=digest, metrics=metrics)

        with ExitStack() as stack:
            staging, old = output_folder(stack, output, force, release, [path, baseline], cls.format), None
            other = (
                None
                if baseline is None
                else open_baseline(stack, baseline, release, graph, lambda: language, cls.format, progress)
            )
            stack.enter_context(single_threaded())
            if isinstance(other, Release):
                has_graph = graph in other.manifest.graphs and other.runner(graph).gives_logits
                old = run(other, cls._graph(other, graph if has_graph else None), "Typing on the baseline", len)
            elif other:
                old = saved_evaluation(other, cls)
            if old and old.cases_sha256 != digest:
                raise InputError(f"{baseline}: holds figures for other cases; evaluate the baseline on these again")
            with (staging / SCORES if staging else Path(os.devnull)).open("w", encoding="utf-8") as rows:
                evaluation: Self = run(release, graph, "Typing the cases", rows.write)
            if old:
                evaluation = replace(evaluation, baseline=old.release, baseline_metrics=old.metrics)
            require_unchanged(before)
            if staging:
                finish_folder(staging, evaluation, evaluation.summary_lines(), "cases")
            return evaluation

    def summary_lines(self) -> Iterator[str]:
        def lines(subject: Subject, metrics: Mapping[str, Figures], title: str) -> Iterable[str]:
            rows = ((shortened(name), *self._cells(figures)) for name, figures in metrics.items())
            return (title + described(subject), "", *table([("group", *self.HEADING), *rows]))

        yield from lines(self.release, self.metrics, "")
        if self.baseline and self.baseline_metrics:
            yield from ("", *lines(self.baseline, self.baseline_metrics, "Baseline: "))
