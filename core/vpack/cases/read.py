"""Reading ranking cases: JSON Lines, a JSON array of the same rows, or CSV or TSV as spreadsheets save them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from vpack.cases.spelling import correct_candidates, folded, trimmed
from vpack.errors import InputError
from vpack.io.fields import Fields, Row, read_rows, row_fields
from vpack.io.text import read_lines, require_file, text_problem, text_start
from vpack.types import Case

MAX_ANSWER_CHARACTERS = 2_000
MAX_COLUMNS = 16_384  # as in Excel
_KEYS = ("id", "context", "reading", "candidates", "answer", "answers", "groups")
_JSON_START = re.compile(r"[\s\ufeff]*+(?:\{|\[\s*+[{\]]|$)")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_REMEDY = 'write each row as {"context": "...", "candidates": ["...", "..."], "answer": "..."}'
LAYOUT = "name the columns context, candidates and answer in the first row, and put | between the candidates"
_OR_COLUMNS = "or give each candidate a column: candidate 1, candidate 2"
_HEADER_LINES = 20  # a title may stand above the header
_COLUMN = re.compile(r"(id|context|reading)|(candidate|answer|group)s?[ _.#-]*\d*")
_OTHER_SEPARATOR = r"""[\s,;/、，；｜\[\]'"]"""


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]
    padded: bool
    """Whether a space follows each delimiter, as people type it."""


def read_cases(path: Path) -> Iterator[Case]:
    """Yield each case. The first bad row raises, with its line number; a case without an id gets its number."""
    rows, remedy = _rows(path)
    for number, read in enumerate(rows, 1):
        row = _known_keys(replace(row_fields(read, path), remedy=remedy))
        name = row.values.get("id")
        if "context" not in row.values:
            raise row.error("context is missing")
        yield Case(
            id=str(number) if name is None else str(name) if type(name) is int else row.get("id", str),
            context=row.optional("context", str) or "",
            candidates=_candidates(row),
            answers=_answers(row),
            groups=_texts(row, "groups"),
            reading=_reading(row.values.get("reading")),
            line=read.line,
        )


def _rows(path: Path) -> tuple[Iterator[Row], str]:
    """Return the rows, and the remedy for a bad one. The content decides the format, as Excel saves TSV as .txt."""
    if (suffix := path.suffix.lower()) in _WORKBOOKS:
        raise InputError(f"{path}: a workbook, which vpack does not read; save or export the sheet as CSV, in UTF-8")
    if path.is_dir():
        raise InputError(
            f"{path}: a folder, but not a benchmark that this language's plugin reads; give a JSON Lines or CSV file "
            "of cases, or the top folder of a benchmark in the release's own language"
        )
    require_file(path)
    is_json = _JSON_START.match(text_start(path))
    if not is_json and (header := find_header(path)):
        return read_sheet(path, header), "correct that row"
    if is_json or suffix.startswith(".json"):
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


def find_header(path: Path) -> Header | None:
    for number, line in enumerate(islice(read_lines(path), _HEADER_LINES), 1):
        for delimiter in ",;\t":
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if len({_key(name) for name in names} & {"context", "candidates", "answers"}) > 1:
                    padded = all(part.startswith(" ") for part in line.split(delimiter)[1:] if part)
                    return Header(number, delimiter, names, padded)
    return None


def read_sheet(path: Path, header: Header) -> Iterator[Row]:
    """Yield the rows under the header, skipping empty rows and repeats of the header."""
    keys = [_key(name) for name in header.names]
    if problem := _header_problem(keys):
        raise InputError(f"{path}, line {header.line}: {problem}")
    named = {at for at, name in enumerate(header.names) if name.strip()}
    first, width = min(named), max(named) + 1  # a column of row numbers may come first, without a name
    unnamed = f"has a cell under no name in the header; name each column, and quote a text with {header.delimiter!r}"
    for line, cells in _csv_records(path, header):
        if any(cell.strip() for at, cell in enumerate(cells) if at > first and at not in named):
            yield Row(line, {}, unnamed)
        elif any(map(trimmed, cells)) and [*map(str.lstrip, cells[:width])] != header.names[:width]:
            yield _row(line, keys[:width], [*cells, *[""] * width][:width])


def _key(name: str) -> str | None:
    """Map a column's name to a case's key, or to None for a column of the user's own."""
    match = _COLUMN.fullmatch(folded(name))
    return match and (match[1] or f"{match[2]}s")


def _header_problem(keys: Sequence[str | None]) -> str | None:
    if len(keys) > MAX_COLUMNS:
        return f"has {len(keys):,} columns, over the limit of {MAX_COLUMNS:,}; put | between the candidates instead"
    for key in ("context", "candidates", "answers"):
        if key not in keys:
            return f"has no column for the {key}; {LAYOUT}"
    for key in ("id", "context", "reading"):
        if keys.count(key) > 1:
            return f"has two columns named {key}; remove one"
    return None


def _csv_records(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the line that it starts on: a quoted cell may span several."""

    def lines() -> Iterator[str]:
        for number, line in islice(enumerate(read_lines(path), 1), header.line, None):
            if problem := text_problem(line):
                raise InputError(f'{path}, line {number}: {problem} (in Excel, "CSV UTF-8")')
            if header.padded and ("| " in line or f"{header.delimiter}  " in line):
                raise InputError(
                    f"{path}, line {number}: a space after a separator may be padding, as in the header, or the start "
                    "of a text; remove the padding from the header and from every row"
                )
            yield line + "\n"

    reader = csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=header.padded, strict=True)
    start = header.line + 1
    try:
        for cells in reader:
            yield start, cells
            start = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: not valid CSV ({error}); close each quoted cell, and double any quote inside it"
        ) from None


def _row(line: int, keys: Sequence[str | None], cells: Sequence[str]) -> Row:
    columns: dict[str | None, list[str]] = {"id": [], "groups": [], "reading": []}
    for key, cell in zip(keys, cells, strict=True):
        columns.setdefault(key, []).append(cell)
    first, *others = columns["candidates"]
    pool = [cell for cell in columns["candidates"] if cell] if others else _items(first)
    answers = [item for cell in columns["answers"] for item in ([cell] if cell in pool else _items(cell))]
    if problem := (not others and _pool_problem(first, pool, answers)) or _answer_problem(columns["answers"], pool):
        return Row(line, {}, problem)
    name, groups = "".join(columns["id"]).strip() or None, [item for cell in columns["groups"] for item in _items(cell)]
    fields = {"id": name, "context": columns["context"][0], "candidates": pool, "answers": answers, "groups": groups}
    return Row(line, fields | {"reading": columns["reading"]})


def _items(cell: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(cell), list) and all(isinstance(item, str) for item in items):
            return items
    return [item for item in cell.split("|") if item]


def _pool_problem(cell: str, pool: Sequence[str], answers: Sequence[str]) -> str | None:
    """Detect candidates listed with another separator, which would be scored as the wrong texts."""
    if len(pool) > 1 and cell.count(" | ") == len(pool) - 1:
        return f"the spaces round | would be scored as part of the candidates; remove them, {_OR_COLUMNS}"
    if pool != [cell] or correct_candidates(answers, pool):
        return None
    words = _words(cell)
    if cell.startswith(("['", '["', "[{")) or any(set() < _words(answer) < words for answer in answers):
        return f"the candidates {cell!r} would be scored as one text; put | between them, {_OR_COLUMNS}"
    return None


def _answer_problem(cells: Sequence[str], pool: Sequence[str]) -> str | None:
    known = set(map(trimmed, pool))
    for cell in cells:
        parts = {trimmed(part) for part in re.split("[,;，；、｜\n]", cell)}
        if len(parts) > 1 and parts <= known and trimmed(cell) not in known:
            return f"the answers {cell!r} would be taken as one text; put | between them"
    return None


def _words(text: str) -> set[str]:
    return set(re.split(_OTHER_SEPARATOR, trimmed(text))) - {""}
