"""One-off uses of a release, such as `score` and `complete`. For repeated ones, keep a `Release` open."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from vpack.backends import backend_for
from vpack.backends.protocol import PackageInfo
from vpack.errors import InputError, PackageError, RunError
from vpack.inference.choose import Choice, Chooser, Question
from vpack.inference.completer import Completions
from vpack.inference.generator import Generation, Sampling
from vpack.inference.reading import ReadingScores
from vpack.inference.scorer import Scores
from vpack.io.fields import Row, read_rows
from vpack.io.folders import MANIFEST
from vpack.io.text import require_file
from vpack.release.folder import Release
from vpack.release.manifest import Manifest


@dataclass(frozen=True)
class BadRow:
    """A row that got no answer. `line` counts the file's lines, or the rows that were passed in, from 1."""

    line: int
    id: str | int | None
    error: str


@overload
def score(
    folder: Path | str,
    context: str,
    candidates: Sequence[str],
    *,
    reading: None = None,
    whole_words: bool = False,
    keep_end: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
) -> Scores: ...


@overload
def score(
    folder: Path | str,
    context: str,
    candidates: Sequence[str],
    *,
    reading: str,
    whole_words: bool = False,
    keep_end: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
) -> ReadingScores: ...


def score(
    folder: Path | str,
    context: str,
    candidates: Sequence[str],
    *,
    reading: str | None = None,
    whole_words: bool = False,
    keep_end: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
) -> Scores | ReadingScores:
    """Score candidates that continue a context, and also as conversions of `reading` if it is given."""
    scorer = Release.open(folder, runtime).scorer(graph)
    return scorer.score(context, candidates, reading=reading, whole_words=whole_words, keep_end=keep_end)


def complete(
    folder: Path | str, text: str, count: int = 3, *, graph: str | None = None, runtime: str | None = None
) -> Completions:
    """Suggest whole words that finish or follow what was typed."""
    return Release.open(folder, runtime).completer(graph).complete(text, count)


def generate(
    folder: Path | str,
    prompt: str,
    sampling: Sampling | None = None,
    *,
    graph: str | None = None,
    runtime: str | None = None,
) -> Generation:
    """Continue a prompt."""
    return Release.open(folder, runtime).generator(graph).generate(prompt, sampling)


def inspect(path: Path | str) -> list[PackageInfo]:
    """Describe and lint any ML Program or Core AI package, or each package of a release or a folder."""
    path = Path(path)
    # Compare the listed names: a Mac's file system would match a package's Manifest.json to manifest.json.
    names = sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []
    if MANIFEST in names:
        packages = list(dict.fromkeys(entry.path for entry in Manifest.read(path).graphs.values()))
    else:
        packages = [name for name in names if name.endswith(backend_for(name).package_suffix)]
    return [backend_for(each).inspect(each) for each in [path / name for name in packages] or [path]]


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
