"""`complete`: suggest words once. While someone types, keep a `Release` and its completer."""

from pathlib import Path

from vpack.inference.completer import Completions
from vpack.lexicon.user_words import UserWords
from vpack.release.folder import Release


def complete(
    folder: Path | str,
    text: str,
    count: int = 3,
    *,
    user_words: UserWords | None = None,
    allow_offensive: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
) -> Completions:
    """Suggest whole words that finish, correct or follow what was typed."""
    completer = Release.open(folder, runtime).completer(graph, user_words=user_words, allow_offensive=allow_offensive)
    return completer.complete(text, count)
