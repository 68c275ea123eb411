"""`convert`: turn one reading into text. While someone types, keep a `Release` and its converter."""

from pathlib import Path

from vpack.errors import InputError
from vpack.inference.converter import Conversions
from vpack.io.folders import RELEASE_FORMAT, format_of
from vpack.lexicon.user_words import UserWords
from vpack.release.folder import Release


def convert(
    folder: Path | str,
    reading: str,
    context: str = "",
    count: int = 5,
    *,
    user_words: UserWords | None = None,
    allow_offensive: bool = False,
    graph: str | None = None,
    runtime: str | None = None,
) -> Conversions:
    """Give the best texts for a reading, such as pinyin or kana, and then words for its start."""
    converter = open_to_convert(folder, runtime).converter(
        graph, user_words=user_words, allow_offensive=allow_offensive
    )
    return converter.convert(reading, context, count)


def open_to_convert(folder: Path | str, runtime: str | None) -> Release:
    """Elsewhere, `convert` is the command that makes a Core ML package. Tell those who expect that where it is."""
    try:
        return Release.open(folder, runtime)
    except InputError as error:
        if format_of(Path(folder)) == RELEASE_FORMAT:
            raise
        raise InputError(
            f"{str(error).partition('; ')[0]}. `convert` turns a reading into text with a release; "
            "to make one from a model, run `vpack build --lang LANG --source MODEL`"
        ) from None
