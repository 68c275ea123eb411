"""The folder that an evaluation writes, which a later one can take as its baseline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.cases.outcomes import ByReading, Fallback, Outcome, answer_rank
from vpack.errors import InputError
from vpack.evaluation.result import FORMAT, METRICS, SCORES, SUMMARY, VERSION, Subject
from vpack.io.fields import read_tables
from vpack.io.folders import MANIFEST
from vpack.io.hashes import FileRecord, check_file, inventory
from vpack.io.records import Record, parse_record, require_format
from vpack.io.text import json_bytes, read_json, to_plain
from vpack.messages import printable
from vpack.types import Case

_Scores = tuple[float | None, ...]


def score_row(outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    ranks = {"rank": outcome.rank, "pool_rank": answer_rank(case.candidates, case.answers)}
    given = to_plain(case)
    del given["line"], given["typed"], given["converts"]  # one varies by file format, and no ranking case has the rest
    if case.reading is None:
        del given["reading"]
    if parts := outcome.by_reading:
        given |= {"gen_score": parts.gen_scores, "lm_score": parts.lm_scores, "final_score": outcome.scores}
    return {**given, "scores": outcome.scores, "order": outcome.order, **ranks, "fallback": outcome.fallback}


def finish_folder(folder: Path, evaluation: object, summary: Iterable[str], *keys: str) -> None:
    """Write the figures, their summary, and the manifest, which repeats the evaluation's `keys`."""
    (folder / METRICS).write_bytes(json_bytes(evaluation))
    (folder / SUMMARY).write_text("\n".join(map(printable, summary)) + "\n", encoding="utf-8")
    head = {key: getattr(evaluation, key) for key in ("format", "format_version", "release", *keys)}
    (folder / MANIFEST).write_bytes(json_bytes(head | {"files": inventory(folder)}))


def saved_subject(folder: Path, kind: str, version: int) -> Subject:
    document = read_json(origin := folder / MANIFEST)
    require_format(document, kind, version, origin)
    return parse_record(Subject, document.get("release"), origin)


def saved_evaluation(folder: Path, kind: type[Record]) -> Record:
    return parse_record(kind, read_json(path := _checked_file(folder, METRICS)), path)


def _checked_file(folder: Path, name: str) -> Path:
    listed = parse_record(dict[str, FileRecord], read_json(origin := folder / MANIFEST).get("files"), origin)
    if name not in listed:
        raise InputError(f"{origin}: does not list {name}; restore the file")
    check_file(folder / name, listed[name].sha256, MANIFEST)
    return folder / name


@dataclass(frozen=True)
class SavedScores:
    path: Path
    subject: Subject

    @classmethod
    def open(cls, folder: Path) -> SavedScores:
        subject = saved_subject(folder, FORMAT, VERSION)
        return cls(_checked_file(folder, SCORES), subject)

    def outcomes(self) -> Iterator[Outcome]:
        for row in read_tables(self.path):
            case = Case(
                id=row.get("id", str),
                context=row.get("context", str),
                candidates=tuple(row.list_of("candidates", str)),
                answers=tuple(row.list_of("answers", str)),
                reading=row.optional("reading", str),
            )
            if row.optional("fallback", dict):
                yield Outcome(case, None, Fallback(row.get("fallback.reason", str), row.get("fallback.message", str)))
            elif len(scores := parse_record(_Scores, row.get("scores", list), row.origin)) == len(case.candidates):
                by_reading = None if case.reading is None else ByReading(tuple(row.list_of("order", str)))
                yield Outcome(case, scores, by_reading=by_reading)
            else:
                raise row.error(f"has {len(scores)} scores for {len(case.candidates)} candidates")

    def require_cases(self, cases: Iterator[Case], count: int) -> None:
        remedy = "evaluate the baseline on these cases again"
        number = 0
        for number, saved in enumerate(self.outcomes(), 1):
            case = next(cases, saved.case)
            for key in ("id", "context", "reading", "candidates", "answers"):
                if getattr(case, key) != getattr(saved.case, key):
                    raise InputError(
                        f"{self.path}: holds scores for other cases: case {number:,} ({case.id!r}) differs in its "
                        f"{key}; {remedy}"
                    )
        if number != count:
            raise InputError(f"{self.path}: holds scores for {number:,} cases, not for these {count:,}; {remedy}")
