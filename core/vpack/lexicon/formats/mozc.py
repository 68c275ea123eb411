"""Mozc's dictionary folder: words with readings, and the costs of joining them."""

import math
from array import array
from pathlib import Path

import numpy as np

from vpack.errors import InputError
from vpack.io.table import Array
from vpack.io.text import numbered_lines
from vpack.lexicon.dictionary import Dictionary, bad_line, require_few_enough

CONNECTIONS = "connection_single_column.txt"
_UNITS_PER_NAT, _MAX_IDS = 500, 8192


def read_mozc(folder: Path, found: Dictionary) -> None:
    if not (parts := sorted(folder.glob("dictionary*.txt"))):
        raise InputError(f"{folder}: a folder, but not Mozc's, which has dictionary00.txt; give a file in it")
    require_few_enough(parts)
    found.connections = _connections(folder / CONNECTIONS)
    ids = range(len(found.connections))
    for path in parts:
        for number, line in numbered_lines(path):
            try:
                reading, left, right, cost, word, *_ = cells = [*line.split("\t"), *[""] * 4]
                if not (reading and all(map(str.isdecimal, cells[1:4]))):
                    raise ValueError("lacks a reading, an id or a cost")
                if int(left) not in ids or int(right) not in ids:
                    raise ValueError(f"has an id that {CONNECTIONS} lacks")
                found.add(word, reading, math.exp(-min(int(cost), 100_000) / _UNITS_PER_NAT))
                found.classes.extend((int(left), int(right)))
            except ValueError as error:
                raise bad_line(path, number, error, "reading, left id, right id, cost and word, with tabs") from None


def _connections(path: Path) -> Array:
    numbers = array("i")
    for number, line in numbered_lines(path):
        try:
            numbers.append(int(line))
        except (ValueError, OverflowError):
            raise InputError(f"{path}, line {number}: is not a cost; put one whole number on each line") from None
        if not 0 < numbers[0] <= _MAX_IDS or len(numbers) > numbers[0] ** 2 + 1:
            break
    if not numbers or not 0 < (size := numbers[0]) <= _MAX_IDS or len(numbers) != size**2 + 1:
        raise InputError(
            f"{path}: does not hold a number of ids, up to {_MAX_IDS:,}, and then a cost for each pair; copy it again"
        )
    return np.array(numbers[1:], np.float32).reshape(size, size) / _UNITS_PER_NAT
