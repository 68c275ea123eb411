"""Plain lists and spreadsheets: on each line a word, and perhaps its reading and its count."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import regex

from vpack.errors import InputError
from vpack.io.text import numbered_lines, require_file, require_no_workbook
from vpack.lexicon.dictionary import Dictionary, bad_line, require_few_enough
from vpack.messages import shortened

_SAMPLED_LINES, _TITLE_LINES = 200, 10
_NAMES = {
    "word": "word words text term phrase surface entry token 単語 語句 表記 词 词语 单词 詞 詞語",
    "reading": "reading readings pinyin kana yomi code pronunciation よみ 読み 拼音 读音",
    "count": "count counts frequency freq weight occurrences 頻度 回数 词频 频率 詞頻",
}
_KEY_OF = {name: key for key, names in _NAMES.items() for name in names.split()}
_NUMERIC = re.compile(r"[-+]?[\d.,' \xa0\u202f]*\d(?:e[-+]?\d+)?%?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,' \xa0\u202f])\d{3})(?:\1\d{3})*")
_HAN = regex.compile(r"\p{Han}")
_SHAPE = "a word and perhaps its reading and count, or name those columns in a first row"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    """Empty for one word on each line."""
    columns: dict[str, int]
    width: int
    start: int
    """The line of the first entry."""


def read_list(path: Path, found: Dictionary) -> None:
    require_file(path)
    require_no_workbook(path)
    if path.suffix.lower() in (".dic", ".xz", ".zip", ".tar"):
        remedy = "expand it with Hunspell's `unmunch`" if path.suffix.lower() == ".dic" else "unpack it"
        raise InputError(f"{path}: not a list that vpack reads; {remedy} first")
    require_few_enough([path])
    layout = _layout(path)
    word, reading, count = (layout.columns.get(key, -1) for key in _NAMES)
    header, counts = None, list[str]()
    for line, text in _lines(path):
        if line < layout.start:
            header = text
            continue
        try:
            if not any(cells := _cells(text, layout.delimiter)) or text == header:
                continue
            if any(cells[layout.width :]):
                raise ValueError("has more cells than the other rows")
            cells += [""] * (layout.width + 1 - len(cells))  # the last stands for a column that the list lacks
            found.add(cells[word], cells[reading], _count(cells[count]))
        except ValueError as error:
            raise bad_line(path, line, error, _SHAPE) from None
        counts.append(cells[count])
    # 1.234 is a fraction only among other fractions. No count is one.
    if any(not _GROUPED.fullmatch(each) for each in counts if "." in each or "," in each):
        for at, each in enumerate(counts):
            if each.count(".") + each.count(",") == 1:
                found.weights[at] = float(each.removesuffix("%").replace(",", "."))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Skip comments. Microsoft's IME starts them with an exclamation mark."""
    return ((line, text) for line, text in numbered_lines(path) if not text.lstrip('" ').startswith(("#", "!", "sep=")))


def _cells(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":  # a count may follow several words
        cells = text.split()
        return (
            [" ".join(cells[:-1]), cells[-1]]
            if cells[2:] and _NUMERIC.fullmatch(cells[-1]) and text.isascii()
            else cells
        )
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter or "\n")]
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter or "\t", skipinitialspace=True))]
    except csv.Error as error:
        raise ValueError(f"is not valid CSV ({error})") from None


def _count(cell: str) -> float:
    if cell.isdecimal() or not cell:
        return float(cell or 0)
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped[1], ""))
    try:
        return float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        raise ValueError(f"has {shortened(cell)!r} where a count belongs") from None


def _layout(path: Path) -> _Layout:
    """Find the columns by their names in a header, or else by what the first rows hold."""
    lines = list(islice(_lines(path), _SAMPLED_LINES))
    try:
        for line, text in lines[:_TITLE_LINES]:
            for delimiter in "\t;,| ":
                names = [_KEY_OF.get(cell.lower()) for cell in _cells(text, delimiter)]
                is_table = len(names) > 1 and (delimiter != " " or all(names))
                if "word" in names and (is_table or path.suffix.lower() in (".csv", ".tsv")):
                    columns = {name: at for at, name in reversed(list(enumerate(names))) if name}
                    if len(columns) > 1 or not any(map(_NUMERIC.fullmatch, _cells(text, delimiter))):
                        return _Layout(delimiter if is_table else "", columns, len(names), line + 1)
        delimiter = next((each for each in "\t;,| " if _splits(each, [text for _, text in lines])), "")
        rows = [(line, _cells(text, delimiter)) for line, text in lines]
    except ValueError as error:
        raise InputError(f"{path}: {error}; write each entry as {_SHAPE}") from None
    columns = _columns([cells for _, cells in rows])
    # Where nearly all rows have a count, what stands above the first is a title or a header.
    counted = [line for line, cells in rows if "count" in columns and _is_number(cells, columns["count"])]
    start = (
        counted[0]
        if counted and all(line in counted for line, cells in rows if line > counted[0] and any(cells))
        else 1
    )
    return _Layout(delimiter, columns, max((len(cells) for _, cells in rows), default=1), start)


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


def _columns(rows: Sequence[Sequence[str]]) -> dict[str, int]:
    filled = Counter(at for cells in rows for at, cell in enumerate(cells) if cell)
    numbers = [at for at in sorted(filled) if 2 * sum(_is_number(cells, at) for cells in rows) > filled[at]]
    texts = [at for at in sorted(filled) if at not in numbers]
    if not texts:
        return {"word": 0}
    # A count follows its word, and a rank or a row's number comes first. `uniq -c` puts the count there.
    counts = [at for at in numbers if at > texts[0]] or [at for at in numbers if not _is_rank(rows, at)]
    texts = [at for at in texts if not counts or not texts[0] < counts[0] < at]  # after a count: a part of speech
    if len(texts) > 1:
        first, second = (sum(bool(_HAN.search("".join(cells[at:][:1]))) for cells in rows) for at in texts[:2])
        # An IME exports the reading, the word, and its part of speech.
        if second > first or (second == first and len(texts) > 2):
            texts[:2] = texts[1], texts[0]
    return dict(zip(("word", "reading"), texts, strict=False)) | ({"count": counts[0]} if counts else {})


def _is_rank(rows: Sequence[Sequence[str]], at: int) -> bool:
    numbers = [int(cells[at]) for cells in rows if "".join(cells[at:][:1]).isdecimal()]
    return len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
