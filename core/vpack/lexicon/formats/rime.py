"""Rime's `.dict.yaml`: a YAML header, then a table with tabs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from vpack.errors import InputError, first_line
from vpack.io.text import numbered_lines
from vpack.lexicon.dictionary import Dictionary, bad_line, number, require_few_enough

_HEADER_LINES = 2000
_USUAL_READING, _MAX_READINGS = 0.05, 8
"""Rime spells a word that has no code with each reading that has this share of its character's weight."""


class _Header(NamedTuple):
    values: Mapping[str, Any]
    end: int
    """The number of its last line."""


def read_rime(path: Path, found: Dictionary) -> None:
    header = _header(path)
    imported = (path.parent / f"{name}.dict.yaml" for name in _names(header, "import_tables", path))
    tables = list(dict.fromkeys([path, *imported]))
    if missing := next((table for table in tables if not table.is_file()), None):
        raise InputError(f"{path}: imports {missing}, which is missing; put it there, or take it out of import_tables")
    require_few_enough(tables)
    preset, uncoded = _preset_vocabulary(path, header, found), dict[str, float]()
    for table in tables:
        _read_table(table, header if table == path else _header(table), preset, found, uncoded)

    coded = set(found.texts)
    longest, least = (header.values.get(key) for key in ("max_phrase_length", "min_phrase_weight"))
    if not all(isinstance(limit, int | float | None) for limit in (longest, least)):
        raise InputError(f"{path}: max_phrase_length or min_phrase_weight is not a number; correct the header")
    phrases = {
        word: weight
        for word, weight in preset.items()
        if word not in coded and 1 < len(word) <= (longest or len(word)) and weight >= (least or 0)
    }
    # An encoder's rules make a word's code from parts of its characters' codes, as in Cangjie. They are not followed.
    by_character = {} if "encoder" in header.values else _usual_readings(found)
    for word, weight in (phrases | uncoded).items():
        spellings = list(islice(product(*(by_character.get(each, ()) for each in word)), _MAX_READINGS))
        for spelling in spellings:
            found.add(word, " ".join(code for _, code in spelling), weight * prod(share for share, _ in spelling))
        if not spellings and word in uncoded:
            found.add(word, "", weight)


def _header(path: Path) -> _Header:
    lines: list[str] = []
    for end, line in islice(numbered_lines(path), _HEADER_LINES):
        if line.rstrip() == "...":
            break
        lines += [""] * (end - 1 - len(lines)) + [line]
    else:
        raise InputError(f"{path}: has no line `...` to end its header, so it is not Rime's .dict.yaml; check the file")
    try:
        values = yaml.safe_load("\n".join(lines))
    except (yaml.YAMLError, RecursionError) as error:
        place = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", None) or first_line(error)
        raise InputError(f"{path}{place}: the header is not valid YAML ({cause}); correct it") from None
    return _Header(values if isinstance(values, dict) else {}, end)


def _names(header: _Header, key: str, path: Path) -> list[str]:
    if not isinstance(names := header.values.get(key) or [], list) or not all(isinstance(n, str) for n in names):
        raise InputError(f"{path}: {key} is not a list of names; correct the header")
    return names


def _preset_vocabulary(path: Path, header: _Header, found: Dictionary) -> dict[str, float]:
    """Read the shared list of phrases and their weights, if the header asks for it."""
    if not (name := header.values.get("vocabulary") or (header.values.get("use_preset_vocabulary") and "essay")):
        return {}
    if not (essay := path.parent / f"{name}.txt").is_file():
        found.notes.append(
            f"Warning: {path.name} takes phrases and weights from {essay.name}, which is missing; put it beside it."
        )
        return {}
    require_few_enough([essay])
    weights = {}
    for line, text in numbered_lines(essay):
        word, _, weight = text.partition("\t")
        try:
            if not text.startswith("#"):
                weights[word] = number(weight or "0", "a weight")
                Dictionary("").add(word, "", weights[word])
        except ValueError as error:
            raise bad_line(essay, line, error, "a word, a tab and a weight") from None
    return weights


def _read_table(
    path: Path, header: _Header, preset: Mapping[str, float], found: Dictionary, uncoded: dict[str, float]
) -> None:
    columns = _names(header, "columns", path) or ["text", "code", "weight"]
    for line, text in _rows(path, header):
        cells = dict(zip(columns, (cell.strip(" ") for cell in text.split("\t")), strict=False))
        word, code, given = (cells.get(key, "") for key in ("text", "code", "weight"))
        try:
            if "\t" not in text and " " in word and word[-1].isascii() and not word.isascii():
                raise ValueError("has a space where a tab belongs")
            weight = number(given.removesuffix("%"), "a weight") if given else preset.get(word, 0)
            weight *= preset.get(word, 1) / 100 if given.endswith("%") else 1
            (found if code else Dictionary("")).add(word, code, weight)
        except ValueError as error:
            raise bad_line(path, line, error, f"{', '.join(columns)}, with tabs") from None
        if not code:
            uncoded[word] = weight


def _rows(path: Path, header: _Header) -> Iterator[tuple[int, str]]:
    has_comments = True
    for line, text in numbered_lines(path):
        if line > header.end and not (has_comments and text.startswith("#")):
            yield line, text
        has_comments &= text.rstrip() != "# no comment"


def _usual_readings(found: Dictionary) -> dict[str, list[tuple[float, str]]]:
    """Give each character's codes with their shares, the largest first."""
    weights = defaultdict[str, dict[str, float]](dict)
    for text, code, weight in zip(found.texts, found.readings, found.weights, strict=True):
        if len(text) == 1:
            weights[text][code] = weight + 1e-9
    shares = (
        (character, [(weight / sum(codes.values()), code) for code, weight in codes.items()])
        for character, codes in weights.items()
    )
    return {
        character: sorted((each for each in codes if each[0] >= _USUAL_READING), reverse=True)
        for character, codes in shares
    }
