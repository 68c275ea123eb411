"""Ranking cases in vpack's own format: JSON Lines, or a JSON array of the same rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vpack.contracts.cases import Case
from vpack.errors import InputError
from vpack.files.fields import Fields, read_tables

MAX_ANSWER_CHARACTERS = 2_000
_KEYS = ("id", "context", "candidates", "answer", "answers", "groups")
_REMEDY = 'write each row as {"context": "...", "candidates": ["...", "..."], "answer": "..."}'


def read_cases(path: Path) -> Iterator[Case]:
    """Each case in turn. The first bad row is refused, by its line; a case without an id is given its number."""
    if path.is_dir():
        raise InputError(
            f"{path}: a folder, but not a benchmark that this language's plugin reads; give a JSON Lines file of "
            "cases, or the top folder of a benchmark in the release's own language"
        )
    for number, table in enumerate(read_tables(path), 1):
        row = _known_keys(replace(table, remedy=_REMEDY))
        name = row.values.get("id")
        if "context" not in row.values:
            raise row.error("context is missing")
        yield Case(
            id=str(number) if name is None else str(name) if type(name) is int else row.get("id", str),
            context=row.optional("context", str) or "",
            candidates=_candidates(row),
            answers=_answers(row),
            groups=_texts(row, "groups"),
        )


def _known_keys(row: Fields) -> Fields:
    """Whatever their letter case. Other keys are the user's own."""
    values = {}
    for key, value in row.values.items():
        if (name := key.strip().lower()) in values:
            raise row.error(f"{name} is given twice, in different spellings")
        if name in _KEYS:
            values[name] = value
    return replace(row, values=values)


def _candidates(row: Fields) -> tuple[str, ...]:
    pool = row.get("candidates", list)
    if pool and all(isinstance(item, dict) for item in pool):
        return tuple(item.get("text", str) for item in row.tables("candidates"))
    return tuple(row.list_of("candidates", str))


def _answers(row: Fields) -> tuple[str, ...]:
    answers = _texts(row, "answer") + _texts(row, "answers")
    if not answers:
        raise row.error("there is no answer")
    if not all(answers):
        raise row.error("an answer is empty")
    if (longest := max(map(len, answers))) > MAX_ANSWER_CHARACTERS:
        raise row.error(f"an answer has {longest:,} characters, over the limit of {MAX_ANSWER_CHARACTERS:,}")
    return tuple(dict.fromkeys(answers))


def _texts(row: Fields, key: str) -> tuple[str, ...]:
    """One text, a list of them, or none."""
    if isinstance(row.values.get(key), list):
        return tuple(row.list_of(key, str))
    return () if (text := row.optional(key, str)) is None else (text,)
