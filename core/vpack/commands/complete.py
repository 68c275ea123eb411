"""`complete`: suggest words once. While someone types, keep a `Release` and its completer."""

from pathlib import Path

from vpack.inference.completer import Completions
from vpack.release.folder import Release


def complete(
    folder: Path | str, text: str, count: int = 3, *, graph: str | None = None, runtime: str | None = None
) -> Completions:
    """Suggest whole words that finish or follow what was typed."""
    return Release.open(folder, runtime).completer(graph).complete(text, count)
