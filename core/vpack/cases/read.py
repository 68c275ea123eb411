"""Reading cases: JSON Lines, a JSON array of the same rows, or CSV or TSV as spreadsheets save them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vpack.cases.sheet import LAYOUT, find_sheet, kind_of, read_sheet
from vpack.errors import InputError
from vpack.io.fields import Fields, Row, read_rows, row_fields
from vpack.io.text import require_file, require_no_workbook, text_start
from vpack.types import Case

MAX_ANSWER_CHARACTERS = 2_000
_KEYS = ("id", "context", "reading", "typed", "candidates", "answer", "answers", "groups")
_JSON_START = re.compile(r"[\s\ufeff]*+(?:\{|\[\s*+[{\]]|$)")
_REMEDY = 'write each row as {"context": "...", "candidates": ["...", "..."], "answer": "..."}'


def read_cases(path: Path) -> Iterator[Case]:
    """Yield each case. The first bad row raises, with its line number; a case without an id gets its number."""
    rows, remedy = _rows(path)
    for number, read in enumerate(rows, 1):
        row = _known_keys(given := replace(row_fields(read, path), remedy=remedy))
        kind = kind_of(row.values)
        if remedy == _REMEDY and kind != "candidates":
            row = replace(row, remedy=f'write each row as {{"context": "...", "{kind}": "...", "answer": "..."}}')
        name = row.values.get("id")
        reading = _reading(row.values.get("reading"))
        if kind == "reading" and not reading:
            raise row.error("has no candidates, and no reading to convert")
        if "context" not in row.values and kind == "candidates":
            given.refuse_wrapper("context")
            raise row.error("context is missing")
        yield Case(
            id=str(number) if name is None else str(name) if type(name) is int else row.get("id", str),
            context=row.optional("context", str) or "",
            candidates=_candidates(row) if kind == "candidates" else (),
            typed=_typed(row) if kind == "typed" else None,
            converts=kind == "reading",
            answers=_answers(row),
            groups=_texts(row, "groups"),
            reading=reading,
            line=read.line,
        )


def _rows(path: Path) -> tuple[Iterator[Row], str]:
    """Return the rows, and the remedy for a bad one. The content decides the format, as Excel saves TSV as .txt."""
    require_no_workbook(path)
    if path.is_dir():
        raise InputError(
            f"{path}: a folder, but not a benchmark that this language's plugin reads; give a JSON Lines or CSV file "
            "of cases, or the top folder of a benchmark in the release's own language"
        )
    require_file(path)
    is_json = _JSON_START.match(text_start(path))
    if not is_json and (sheet := find_sheet(path)):
        return read_sheet(sheet), "correct that row"
    if is_json or path.suffix.lower().startswith(".json"):
        return read_rows(path), _REMEDY
    raise InputError(f"{path}: is not JSON Lines, and has no header row of a table; {LAYOUT}")


def _known_keys(row: Fields) -> Fields:
    values = {}
    for key, value in row.values.items():
        if (name := key.strip().lower()) in values:
            raise row.error(f"{name} is given twice, in different spellings")
        if name in _KEYS:
            values[name] = value
    return replace(row, values=values)


def _typed(row: Fields) -> str:
    if not (typed := row.get("typed", str).strip()):
        raise row.error("typed is empty")
    return typed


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


def _reading(value: object) -> str | None:
    """Join a list of syllables. Any other kind of value is the user's own, like an unknown key."""
    parts = value if isinstance(value, list) else [value]
    return ("".join(map(str, parts)).strip() or None) if all(isinstance(part, str) for part in parts) else None


def _texts(row: Fields, key: str) -> tuple[str, ...]:
    if isinstance(row.values.get(key), list):
        return tuple(row.list_of(key, str))
    return () if (text := row.optional(key, str)) is None else (text,)
