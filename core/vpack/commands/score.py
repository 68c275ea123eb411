"""`score`: rank one pool. To rank many, keep a `Release` and its scorer."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, Unpack, overload

from vpack.inference.reading import ReadingScores
from vpack.inference.scorer import Scores
from vpack.release.folder import Release


class _Keywords(TypedDict, total=False):
    whole_words: bool
    keep_end: bool
    graph: str | None
    runtime: str | None


@overload
def score(
    folder: Path | str, context: str, candidates: Sequence[str], *, reading: None = None, **others: Unpack[_Keywords]
) -> Scores: ...


@overload
def score(
    folder: Path | str, context: str, candidates: Sequence[str], *, reading: str, **others: Unpack[_Keywords]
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
