"""`score`: rank one pool. To rank many, keep a `Release` and its scorer."""

from collections.abc import Sequence
from pathlib import Path

from vpack.inference.scores import Scores
from vpack.release.folder import Release


def score(
    folder: Path | str,
    context: str,
    candidates: Sequence[str],
    *,
    priors: Sequence[float] | None = None,
    reading: str | None = None,
    whole_words: bool = False,
    keep_end: bool = True,
    graph: str | None = None,
    runtime: str | None = None,
) -> Scores:
    """Score candidates that continue a context, and also as conversions of `reading` if it is given."""
    scorer = Release.open(folder, runtime).scorer(graph)
    return scorer.score(context, candidates, priors=priors, reading=reading, whole_words=whole_words, keep_end=keep_end)
