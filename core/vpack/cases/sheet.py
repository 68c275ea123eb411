"""Cases from CSV or TSV. The csv module splits the cells, and an ambiguous row is refused."""

import csv
import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vpack.cases.spelling import correct_candidates, folded, trimmed
from vpack.errors import InputError
from vpack.io.fields import Row
from vpack.io.text import is_utf16, read_lines, text_problem
from vpack.messages import counted

MAX_COLUMNS = 16_384  # as in Excel
LAYOUT = "name the columns context, candidates and answer in the first row, and put | between the candidates"
_HEADER_LINES = 20  # a title may stand above the header
_NEEDED = ("context", "candidates", "answers")
_COLUMN = re.compile(r"(id|context|reading|typed)|(candidate|answer|group)s?[ _.#(\[-]*(\d{0,9})[)\]]?")
_OTHER_BAR = re.compile("[｜¦│∣￨]")
_OTHER_SEPARATOR = re.compile("[,;/，；／、丨\t\n]")
_SPACE_BEFORE_UNSPACED = re.compile(r"\s+[\u3001-\u30ff\u3400-\u9fff]")
_CLOSE_QUOTES = "close each quoted cell and double any quote inside it, or use JSON Lines"
_AS_JSON = 'or write the cell as a JSON list, such as ["a", "b"]'


@dataclass(frozen=True)
class Sheet:
    path: Path
    line: int
    """The header's."""
    header: str
    delimiter: str
    names: list[str]
    columns: dict[str, list[int]]
    """The places of each key's columns, in the order of their numbers."""

    @property
    def is_padded(self) -> bool:
        """Tell whether a space follows each delimiter of the header, as people type it."""
        return all(part.startswith(" ") for part in self.header.split(self.delimiter)[1:] if part)

    @property
    def kind(self) -> str:
        return kind_of(self.columns)

    @property
    def needed(self) -> tuple[str, ...]:
        return _NEEDED if self.kind == "candidates" else (self.kind, "answers")

    @property
    def quoting_remedy(self) -> str:
        return f"quote any text that holds {self.delimiter!r}"

    @property
    def end(self) -> int:
        """Count the cells up to the last one that a case needs."""
        return max(at for key in self.needed for at in self.columns[key]) + 1

    def under(self, key: str, cells: Sequence[str]) -> list[str]:
        return [cells[at] if at < len(cells) else "" for at in self.columns.get(key, ())]

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def kind_of(keys: Container[str]) -> str:
    """Name the key that tells what a case measures. Beside candidates, the other two are only notes on them."""
    return next((key for key in ("candidates", "typed", "reading") if key in keys), "candidates")


def find_sheet(path: Path) -> Sheet | None:
    for number, line in enumerate(islice(read_lines(path), _HEADER_LINES), 1):
        for delimiter in ",;\t":
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if _is_header(columns := _columns(names)):
                    return Sheet(path, number, line, delimiter, names, columns)
    return None


def read_sheet(sheet: Sheet) -> Iterator[Row]:
    """Yield the rows under the header, skipping empty rows and repeats of the header."""
    _check_header(sheet)
    for line, lines, cells in _records(sheet, sheet.delimiter != "\t" or _is_quoted(sheet)):
        if isinstance(cells, csv.Error) or _swallows_rows(sheet, lines):
            cause = cells if isinstance(cells, csv.Error) else f"a quote runs on to line {line + len(lines) - 1}"
            raise sheet.error(line, f"not valid CSV ({cause}); {_CLOSE_QUOTES}")
        if any(map(trimmed, cells)) and (columns := _columns(cells)) != sheet.columns:
            if _is_header(columns) and columns.keys() >= {*sheet.needed}:
                raise sheet.error(line, "a second header, with other columns; give every part the same columns")
            values = {
                "id": "".join(sheet.under("id", cells)).strip() or None,
                "context": "".join(sheet.under("context", cells)),
                "reading": sheet.under("reading", cells),
                "groups": [item for cell in sheet.under("groups", cells) for item in _items(cell)],
            }
            if sheet.kind != "candidates":
                answers = [item.strip() for cell in sheet.under("answers", cells) for item in _items(cell.strip())]
                problem = _width_problem(sheet, cells, may_be_short=False)
                values[sheet.kind] = sheet.under(sheet.kind, cells)[0]
            else:
                pool, answers = _pool_and_answers(sheet, cells)
                problem = _shift_problem(sheet, cells, pool, answers) or _separator_problem(sheet, cells, pool, answers)
                values["candidates"] = pool
            yield Row(line, values | {"answers": answers}, problem)


def _columns(names: Sequence[str]) -> dict[str, list[int]]:
    found = ((match, at) for at, name in enumerate(names) if (match := _COLUMN.fullmatch(folded(name))))
    columns: dict[str, list[int]] = {}
    for match, at in sorted(found, key=lambda each: int(each[0][3] or 0)):
        columns.setdefault(match[1] or f"{match[2]}s", []).append(at)
    return columns


def _is_header(columns: dict[str, list[int]]) -> bool:
    return len(columns.keys() & {*_NEEDED, "typed", "reading"}) > 1


def _check_header(sheet: Sheet) -> None:
    if (width := len(sheet.names)) > MAX_COLUMNS:
        raise sheet.error(sheet.line, f"has {width:,} columns, over the limit of {MAX_COLUMNS:,}; {LAYOUT}")
    for key in sheet.needed:
        if key not in sheet.columns:
            raise sheet.error(sheet.line, f"has no column for the {key}; {LAYOUT}")
    for key in ("id", "context", "reading", sheet.kind):
        if len(names := sheet.under(key, sheet.names)) > 1 and key in map(folded, names):
            raise sheet.error(sheet.line, f"has two columns named {key}; remove one")
    if sheet.kind != "candidates":
        return  # with no pool to hold its answer, a case cannot be told from a title
    for number, line in enumerate(islice(read_lines(sheet.path), sheet.line - 1), 1):
        pool, answers = _pool_and_answers(sheet, line.split(sheet.delimiter))
        if {*pool} & {*answers} - {" "}:
            raise sheet.error(number, f"a case stands above the header, in line {sheet.line}; move the header up")


def _records(sheet: Sheet, quoted: bool) -> Iterator[tuple[int, list[str], list[str] | csv.Error]]:
    """Yield each record's line number, its lines, of which a quoted cell may span several, and its cells."""
    taken: list[str] = []
    padded = sheet.is_padded

    def lines() -> Iterator[str]:
        for number, line in islice(enumerate(read_lines(sheet.path), 1), sheet.line, None):
            if problem := text_problem(line):
                raise sheet.error(number, f'{problem} (in Excel, "CSV UTF-8")')
            if padded and ("| " in line or f"{sheet.delimiter}  " in line):
                raise sheet.error(
                    number,
                    "a space after a separator may be padding, as in the header, or the start of a text; "
                    "remove the padding from the header and from every row",
                )
            taken.append(line)
            yield line + "\n"

    reader = csv.reader(
        lines(),
        delimiter=sheet.delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=padded,
        strict=True,
    )
    while True:
        try:
            cells: list[str] | csv.Error = next(reader)
        except csv.Error as error:
            cells = error
        except StopIteration:
            return
        yield sheet.line + reader.line_num - len(taken) + 1, taken, cells
        taken = []


def _swallows_rows(sheet: Sheet, lines: Sequence[str]) -> bool:
    """Tell whether two lines of one record look like whole rows, as those between two stray quotes do."""

    def is_row(line: str) -> bool:
        filled = [*filter(None, map(str.strip, cells := line.replace('"', "").split(sheet.delimiter)))]
        # Prose has commas too, but no bar, and no answer that repeats a candidate.
        is_prose = sheet.delimiter != "\t" and "|" not in line and len({*filled}) == len(filled)
        return len(cells) >= sheet.end and len(filled) > 1 and not is_prose

    return len(lines) > 1 and sum(map(is_row, lines)) > 1


def _is_quoted(sheet: Sheet) -> bool:
    """Tell a TSV that quotes cells, as Excel and the csv module do, from one whose quotes are text."""
    first = {"quoted": sheet.line} if '"' in sheet.header else {}  # the first line of each kind
    for line, lines, cells in _records(sheet, True):
        if '"' not in (raw := "\n".join(lines)):
            continue
        if (
            isinstance(cells, csv.Error)
            or _swallows_rows(sheet, lines)
            or any('"' in cell and '"' + cell.replace('"', '""') + '"' not in raw for cell in cells)
            or len(cells) < raw.count("\t") + 1 <= len(sheet.names)
        ):
            first.setdefault("text", line)
        else:
            first.setdefault("quoted" if re.search('["\t\n]', "".join(cells)) else "either", line)
    # Excel also quotes a cell for its comma, and saves "Unicode Text" as UTF-16.
    if first.keys() >= {"quoted", "text"} or (first.keys() == {"either"} and not is_utf16(sheet.path)):
        raise sheet.error(
            first.get("text") or first["either"],
            "its quotes may be part of the text, or may enclose a cell; save the sheet as CSV, or use JSON Lines",
        )
    return "text" not in first


def _pool_and_answers(sheet: Sheet, cells: Sequence[str]) -> tuple[list[str], list[str]]:
    first, *others = sheet.under("candidates", cells)
    pool = [*filter(None, [first, *others])] if others else _items(first)
    return pool, [item for cell in sheet.under("answers", cells) for item in ([cell] if cell in pool else _items(cell))]


def _json_list(cell: str) -> list[str] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(cell), list) and all(isinstance(item, str) for item in items):
            return items
    return None


def _items(cell: str) -> list[str]:
    return [*filter(None, cell.split("|"))] if (items := _json_list(cell)) is None else items


def _width_problem(sheet: Sheet, cells: Sequence[str], may_be_short: bool) -> str | None:
    remedy = sheet.quoting_remedy
    named = [at for at, name in enumerate(sheet.names) if name.strip()]
    # A column of row numbers may come first, without a name.
    if any(cells[at].strip() for at in {*range(named[0], len(cells))}.difference(named)):
        return f"has a cell under no name in the header; name each column, and {remedy}"
    if len(cells) != len(sheet.names) and not may_be_short:
        return f"has {counted(len(cells), 'cell')}, but the header has {len(sheet.names)}; match it, and {remedy}"
    return None


def _shift_problem(sheet: Sheet, cells: Sequence[str], pool: list[str], answers: list[str]) -> str | None:
    """Detect cells under the wrong names. An answer that is in its pool vouches for the cells before the two."""
    remedy = sheet.quoting_remedy
    is_found, is_last = bool(correct_candidates(answers, pool)), sheet.columns["context"] == [sheet.end - 1]
    if problem := _width_problem(sheet, cells, is_found and not is_last):
        return problem
    own, groups = sheet.under("candidates", cells), sheet.columns.get("groups", ())
    has_bar = any("|" in cell for at, cell in enumerate(cells) if at not in groups)
    is_shifted = not is_found and has_bar and len(pool) < 2 and "|" not in own[0]  # the list has left its column
    if sheet.delimiter == "\t":
        return "its cells seem to be shifted; remove a tab, or use JSON Lines if they are right" if is_shifted else None
    if is_found:
        is_shifted = is_last and "".join(cells[sheet.end : sheet.end + 1]).startswith(" ")
    else:  # the true answer may repeat its candidate somewhere else
        after = {cell for at, cell in enumerate(cells) if at >= sheet.end and [at] != sheet.columns.get("reading")}
        texts = [*(pool if own[1:] else {*pool}), *{*answers}, *(item for cell in after for item in {*_items(cell)})]
        is_shifted |= len({*texts}) < len(texts)
    return f"its cells seem to be shifted; {remedy}, or save the sheet as TSV if they are right" if is_shifted else None


def _separator_problem(sheet: Sheet, cells: Sequence[str], pool: list[str], answers: list[str]) -> str | None:
    """Detect another separator than |, and padding, either of which would be scored as part of a text."""
    first, *others = sheet.under("candidates", cells)
    known, [context] = {*map(trimmed, pool)}, sheet.under("context", cells)
    marked = [cell for cell in sheet.under("answers", cells) if trimmed(cell) not in known and not _json_list(cell)]
    for cell in marked:
        if (parts := _parts(cell)) != {trimmed(cell)} and parts <= known:
            return f"the answers {cell!r} would be taken as one text; put | between them"
    for cell in (*([] if others else [first]), *marked, *sheet.under("groups", cells)):
        if (bar := _OTHER_BAR.search(cell)) and not _json_list(cell):
            return f"{bar[0]!r} in {cell!r} does not separate texts; type a plain |, {_AS_JSON}"
    if not pool or _json_list(first):
        return None
    for text in () if others or correct_candidates(answers, pool) else pool:
        is_list = _OTHER_SEPARATOR.search(text) or any(trimmed(answer) in text for answer in answers)
        if is_list and (pool == [first] or _parts(text) & {*map(trimmed, answers)}):
            return f"the candidates {text!r} would be scored as one text; put | between them, {_AS_JSON}"
    # A leading space is text. It is taken for padding where it contradicts the row, or the script has none.
    is_first_alone = [text for text in pool if text[0] == " "] == pool[:1] != pool
    if (
        " | " in first
        or ("|" in first and re.fullmatch(' +"[^"]*"', first))
        or len({text[-1] == " " for text in pool if text.strip()}) > 1
        or (is_first_alone and (context[:1] == " " or {f" {text}" for text in pool} & ({*answers} - {*pool})))
        or (not re.search("[!-~]$", context) and any(map(_SPACE_BEFORE_UNSPACED.match, pool)))
    ):
        return f"the spaces round its separators would be scored as part of the candidates; remove them, {_AS_JSON}"
    return None


def _parts(cell: str) -> set[str]:
    """Split a cell at other separators than |. It may be a list as Python prints one."""
    parts = cell[2:-2].split("', '") if cell[:2] + cell[-2:] == "['']" else _OTHER_SEPARATOR.split(cell)
    return {*map(trimmed, parts)} if all(parts) else {trimmed(cell)}
