"""`choose`: answer multiple-choice questions with a chat model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError, PackageError, RunError
from vpack.inference.choose import Choice, Chooser, Question
from vpack.io.fields import Row, read_rows
from vpack.io.text import require_file
from vpack.release.folder import Release


@dataclass(frozen=True)
class BadRow:
    """A row that got no answer. `line` counts the file's lines, or the rows that were passed in, from 1."""

    line: int
    id: str | int | None
    error: str


def choose(
    folder: Path | str,
    rows: Path | str | Iterable[Mapping[str, Any]],
    *,
    graph: str | None = None,
    runtime: str | None = None,
    cache: bool = True,
) -> Iterator[Choice | BadRow]:
    """Answer each row `{id, state, question, options: [{id, description}]}`, in order, as it is read.

    `rows` is a JSON Lines or JSON file, or the rows themselves. Consecutive rows with one state share its
    KV cache, unless `cache` is off. The probabilities are uncalibrated. A bad row gives a `BadRow` and
    the others still run; a release that cannot answer any raises here, before the first row.
    """
    if isinstance(rows, Path | str):
        require_file(path := Path(rows))
        numbered, place = _file_rows(path), f"{path}, line"
    else:
        numbered, place = (_given_row(number, row) for number, row in enumerate(rows, 1)), "row"
    release = Release.open(folder, runtime)
    engine, tokenizer = release.generator(graph).engine, release.tokenizer
    try:
        chooser = Chooser(engine, tokenizer, cache)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from error
    return (_answer(chooser, row, f"{place} {row.line}") for row in numbered)


def _file_rows(path: Path) -> Iterator[Row]:
    row = None
    for row in read_rows(path):
        yield row
    if row is None:
        raise InputError(f"{path}: has no rows; put one JSON object on each line")


def _given_row(number: int, row: object) -> Row:
    if isinstance(row, Mapping):
        return Row(number, dict(row))
    return Row(number, {}, f"is a {type(row).__name__}; give a mapping with id, state, question and options")


def _answer(chooser: Chooser, row: Row, origin: str) -> Choice | BadRow:
    if row.problem:
        return BadRow(row.line, None, f"{origin}: {row.problem}")
    try:
        return chooser.choose(Question.parse(row.fields, origin), origin)
    except (PackageError, RunError):
        raise  # the release's fault, which every later row would meet too
    except InputError as error:
        name = row.fields.get("id")
        return BadRow(row.line, name if type(name) in (str, int) else None, str(error))
