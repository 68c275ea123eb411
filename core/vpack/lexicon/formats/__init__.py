"""Read a dictionary in any of the formats that `--lexicon` takes, with its licence."""

import math
import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from vpack.errors import InputError
from vpack.io.text import read_text, text_start
from vpack.lexicon.dictionary import Dictionary
from vpack.lexicon.formats.android import read_android
from vpack.lexicon.formats.mozc import read_mozc
from vpack.lexicon.formats.plain import read_list
from vpack.lexicon.formats.rime import read_rime
from vpack.types import ReadingList, WordList

_LICENCE_FILE = re.compile(r"(licen[cs]e|copying|notice)(\.txt|\.md)?", re.IGNORECASE)
_STATES_TERMS = re.compile(r"licen[cs]e|copyright|©|derived from", re.IGNORECASE)


def read_dictionary(source: Path | WordList | ReadingList) -> Dictionary:
    if not isinstance(source, Path):
        try:
            return _from_code(source)
        except (ValueError, OverflowError) as error:
            raise InputError(f"the word list {source.name}: an entry {error}; correct it") from None
    found = Dictionary(source.resolve().name if source.is_dir() else source.name)
    if source.is_dir():
        read_mozc(source, found)
    elif source.name.lower().removesuffix(".gz").endswith((".yaml", ".yml")):
        read_rime(source, found)
    elif ".combined" in source.name.lower() or _is_android(source):
        read_android(source, found)
    else:
        read_list(source, found)
    if not found.texts:
        raise InputError(f"{source}: holds no words; check the file, or leave it out")
    found.licence = _licence(source)
    return found


def _from_code(source: WordList | ReadingList) -> Dictionary:
    found = Dictionary(source.name, source.licence)
    if isinstance(source, WordList):
        for word, count in source.counts().items():
            found.add(word, "", count)
        return found
    if source.connections:
        found.connections = costs = np.asarray(source.connections(), np.float32)
        if costs.ndim != 2 or len(costs) != costs.shape[1] or np.isnan(costs).any():
            raise InputError(f"the word list {source.name}: its connections are not a square of costs; correct them")
    classes = range(0 if found.connections is None else len(found.connections))
    for text, reading, cost, left, right in source.entries():
        found.add(text, reading, math.exp(-cost))
        if classes and not (left in classes and right in classes):
            raise ValueError("has a class that the connections lack")
        found.classes.extend((left, right) if classes else ())
    return found


def _is_android(path: Path) -> bool:
    return path.is_file() and bool(re.search(r"^ *word=.*,f=\d", text_start(path), re.MULTILINE))


def _licence(source: Path) -> str:
    """Gather the terms from the comments that a file starts with, and from the licence files of its folder."""
    folder = source if source.is_dir() else source.parent
    files = [path for path in sorted(folder.iterdir()) if _LICENCE_FILE.fullmatch(path.name) and path.is_file()]
    if source.is_dir():
        return "\n\n".join(read_text(path).strip() for path in (*files, *folder.glob("README.txt")))
    head = "\n".join(takewhile(lambda line: line[:1] in ("#", ""), text_start(source, 1 << 15).splitlines()))
    return "\n\n".join([head.strip()] * bool(_STATES_TERMS.search(head)) + [read_text(path).strip() for path in files])
