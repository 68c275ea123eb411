"""Plain lists and spreadsheets: on each line a word, and perhaps its reading and its count."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

import regex

from vpack.errors import InputError
from vpack.io.text import numbered_lines, require_file, require_no_workbook
from vpack.lexicon.dictionary import Dictionary, bad_line, require_few_enough
from vpack.messages import shortened

_SAMPLED_LINES, _TITLE_LINES = 200, 10
_DELIMITERS = "\t;,| "
_NAMES = {
    "word": "word words text term phrase surface entry token 単語 語句 表記 词 词语 单词 詞 詞語",
    "reading": "reading readings pinyin kana yomi code pronunciation よみ 読み 拼音 读音",
    "count": "count counts frequency freq weight occurrences 頻度 回数 词频 频率 詞頻",
}
_KEY_OF = {name: key for key, names in _NAMES.items() for name in names.split()}
_NUMERIC = re.compile(r"[-+]?[\d.,' \xa0\u202f]*\d(?:e[-+]?\d+)?%?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,' \xa0\u202f])\d{3})(?:\1\d{3})*")
_QUOTED = re.compile('^"(.*)"$')
_TOTALS = ("total", "sum", "合計", "合计", "总计")
_HAN = regex.compile(r"\p{Han}")
_HIRAGANA = regex.compile(r"[\p{Hiragana}ー]+")
_BETWEEN_BLOCKED = regex.compile(r"[\t,;|，、；]|(?<=[\p{Han}\p{Hira}\p{Kana}ー])\s+")
_BLOCKED = regex.compile(r"-?\*?\w[\w\s'’.·\u200c\u200d-]*\*?")
_SHAPE = "a word and perhaps its reading and count, or name those columns in a first row"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    """Empty for one word on each line."""
    columns: dict[str, int]
    width: int
    start: int
    """The line of the first entry."""
    is_guessed: bool = False


def read_list(path: Path, found: Dictionary) -> None:
    require_file(path)
    require_no_workbook(path)
    if path.suffix.lower() in (".dic", ".json", ".xz", ".zip", ".tar"):
        remedies = {".dic": "expand it with Hunspell's `unmunch`", ".json": "write one word on each line"}
        remedy = remedies.get(path.suffix.lower(), "unpack it")
        raise InputError(f"{path}: not a list that vpack reads; {remedy} first")
    require_few_enough([path])
    lines = list(islice(_lines(path), _SAMPLED_LINES))
    try:
        layout = _named_layout(lines, is_sheet=path.suffix.lower() in (".csv", ".tsv")) or _guessed_layout(lines)
    except ValueError as error:
        raise bad_line(path, lines[0][0], error, _SHAPE) from None
    word, reading, count = (layout.columns.get(key, -1) for key in _NAMES)
    header, counts = None, list[str]()
    for line, text in _lines(path):
        if line < layout.start:
            header = text
            found.notes += [f"{path.name}, line {line}: was taken for a heading, and left out."] * layout.is_guessed
            continue
        try:
            if not any(cells := _cells(text, layout.delimiter)) or text == header:
                continue
            if cells[0].endswith("\n"):
                raise ValueError("has a quote that does not enclose a cell")
            if any(cells[layout.width :]):
                raise ValueError("has more cells than the other rows")
            cells += [""] * (layout.width + 1 - len(cells))  # the last stands for a column that the list lacks
            found.add(cells[word], cells[reading], _count(cells[count]))
        except ValueError as error:
            raise bad_line(path, line, error, _SHAPE) from None
        counts.append(cells[count])
    if found.texts[2:] and found.texts[-1].lower() in _TOTALS and found.weights[-1] == sum(found.weights[:-1]) > 0:
        del found.texts[-1], found.readings[-1], found.weights[-1], counts[-1]
    # 1.234 and 1,234 have thousands, unless other counts show that the list has fractions.
    if any(not _GROUPED.fullmatch(each) for each in counts if "." in each or "," in each):
        for at, each in enumerate(counts):
            if each.count(".") + each.count(",") == 1:
                found.weights[at] = float(each.removesuffix("%").replace(",", "."))


def read_blocked(path: Path) -> list[str]:
    """Read the column that a header names, or else every cell: a block list has no readings, and no counts."""
    require_no_workbook(path)
    lines, blocked = list(_lines(path)), list[str]()
    named = _named_layout(lines, is_sheet=path.suffix.lower() in (".csv", ".tsv"))
    for line, text in lines:
        if named:
            cells = _cells(text, named.delimiter)[named.columns["word"] :][: line >= named.start]
        else:
            cells = _BETWEEN_BLOCKED.split(re.sub(r"^\s*(\d+[.)]|[-•]) |\s#.*", "", text))
        for word in (cell.strip(' "') for cell in cells):
            if word and not _BLOCKED.fullmatch(word):
                error = ValueError(f"{shortened(word)!r} has a symbol that is no part of a word")
                raise bad_line(path, line, error, "a word or a phrase, with any * at one of its ends")
            blocked += [word] * bool(word and not word.isdecimal())
    if not blocked:
        raise InputError(f"{path}: holds no words; check the file, or leave it out")
    return blocked


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Skip comments. Microsoft's IME starts them with an exclamation mark."""
    lines = ((line, text.replace("\xa0", " ")) for line, text in numbered_lines(path))
    return ((line, text) for line, text in lines if not text.lstrip('" ').startswith(("#", "!", "sep=", "```")))


def _cells(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        # A count may follow a phrase, or a Chinese word and its syllables.
        cells = text.split()
        start = bool(_HAN.search(cells[0]))
        end = next((at for at, cell in enumerate(cells) if at and _NUMERIC.fullmatch(cell)), len(cells))
        if end > start + 1 and (start or end == len(cells) - 1):
            cells[start:end] = [" ".join(cells[start:end])]
        return cells
    if '"' not in text or delimiter not in (",", ";"):  # without those, a stray quote may be a part of a word
        return [
            _QUOTED.sub(r"\1", cell.strip()) if '"' in cell else cell.strip() for cell in text.split(delimiter or "\n")
        ]
    try:
        [cells] = csv.reader([text.strip()], delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error:
        return [text + "\n"]  # refused as an entry, but no obstacle to trying another delimiter
    return [cell.strip() for cell in cells]


def _count(cell: str) -> float:
    if cell.isdecimal() or not cell:
        return float(cell or 0)
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped[1], ""))
    try:
        return float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        raise ValueError(f"has {shortened(cell)!r} where a count belongs") from None


def _named_layout(lines: Sequence[tuple[int, str]], is_sheet: bool) -> _Layout | None:
    """Find a header. One known name alone may also be a word of the list, so only a title may stand above it."""
    is_top = True
    for line, text in lines[:_TITLE_LINES]:
        for delimiter in _DELIMITERS:
            names = [_KEY_OF.get(cell.lower()) for cell in _cells(text, delimiter)]
            columns = {name: at for at, name in reversed(list(enumerate(names))) if name}
            if "word" not in columns or (delimiter == " " and not all(names)) or re.search(r"\d", text):
                continue
            if len(columns) > 1 or (is_top and (names[1:] or (is_sheet and delimiter == " "))):
                return _Layout(delimiter if names[1:] else "", columns, len(names), line + 1)
        is_top &= " " in text.strip(" ,;\t") and not re.search(r"[\t,;]", text.strip(" ,;\t"))
    return None


def _guessed_layout(lines: Sequence[tuple[int, str]]) -> _Layout:
    delimiter = next((each for each in _DELIMITERS if _splits(each, [text for _, text in lines])), "")
    rows = {line: cells for line, text in lines if any(cells := _cells(text, delimiter))}
    columns = _columns(list(rows.values()), delimiter)
    count = columns.get("count", sys.maxsize)

    def is_heading(line: int) -> bool:
        """A title is one cell of several words. A header has a name where the counts are."""
        title, *others = rows[line]
        is_title = " " in title and not any(others) and all(any(cells[1:]) for cells in list(rows.values())[-3:])
        return is_title or bool(
            re.fullmatch(r"(?!nan|inf|null|none)[^\W\d][^\d/]{3,}", "".join(rows[line][count:][:1]), re.I)
        )

    start = max(takewhile(is_heading, list(rows)[:-1]), default=0) + 1
    width = max((len(cells) for line, cells in rows.items() if line >= start), default=1)
    return _Layout(delimiter, columns, width, start, is_guessed=True)


def _splits(delimiter: str, lines: Sequence[str]) -> bool:
    """Say whether the lines have columns. A space or a comma may also be within a phrase."""
    rows = [cells for text in lines if len(cells := _cells(text, delimiter)) > 1]
    if delimiter == "\t" or any(map(_NUMERIC.fullmatch, (cells[-1] for cells in rows if delimiter != " "))):
        return bool(rows)
    if delimiter == " ":
        rows = [cells for cells in rows if any(map(_NUMERIC.fullmatch, cells)) or len({*map(str.isascii, cells)}) > 1]
    return 2 * len(rows) > len(lines)


def _is_number(cells: Sequence[str], at: int) -> bool:
    return at < len(cells) and bool(_NUMERIC.fullmatch(cells[at]))


def _columns(rows: Sequence[Sequence[str]], delimiter: str) -> dict[str, int]:
    filled = Counter(at for cells in rows for at, cell in enumerate(cells) if cell)
    # A few words may be numbers. In a later column, a few numbers mean that the other cells are bad counts.
    shares = {at: sum(_is_number(cells, at) for cells in rows) / filled[at] for at in sorted(filled)}
    numbers = [at for at, share in shares.items() if share > (0.2 if at else 0.5)]
    if not (texts := [at for at in shares if at not in numbers]):
        return {"word": 0}
    # A count follows its word, and a rank or a row's number comes first. `uniq -c` puts the count there.
    counts = [at for at in numbers if at > texts[0]] or [at for at in numbers if not _is_rank(rows, at)]
    texts = [at for at in texts if not counts or not texts[0] < counts[0] < at]  # after a count: a part of speech
    if texts[1:]:
        first, second, *others = (sum(map(_is_written, ("".join(cells[at:][:1]) for cells in rows))) for at in texts)
        if first == second and (first or not (counts or any(others) or (delimiter == "\t" and not others))):
            raise ValueError("has several cells of text, and nothing shows which is the word")
        if second > first or (second == first and any(others)):  # an IME exports the reading first
            texts[:2] = texts[1], texts[0]
    return dict(zip(("word", "reading"), texts, strict=False)) | ({"count": counts[0]} if counts else {})


def _is_written(cell: str) -> int:
    """Weigh a cell as a word, against a reading."""
    return bool(_HAN.search(cell)) - bool(_HIRAGANA.fullmatch(cell))


def _is_rank(rows: Sequence[Sequence[str]], at: int) -> bool:
    numbers = [int(cells[at]) for cells in rows if "".join(cells[at:][:1]).isdecimal()]
    return len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
