"""The tables that Python and the Swift library map into memory: a JSON header, and the arrays that it points to.

The content is plain data, named as the Swift types that decode it. A NumPy array in it becomes `[offset, count]`.
"""

import io
import json
import mmap
import struct
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vpack.errors import InputError

Array: TypeAlias = NDArray[Any]
Content: TypeAlias = dict[str, Any]
_SIGNATURE, _HEADER_START = b"vpackT01", 32


def table_bytes(content: Content) -> bytes:
    """Lay out a table. Equal arrays are stored once."""
    offsets: dict[bytes, int] = {}

    def place(array: Array) -> tuple[int, int]:
        data = _padded(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes(), b"\0")
        return offsets.setdefault(data, sum(map(len, offsets))), len(array)

    header = _padded(json.dumps(content, default=place, separators=(",", ":"), allow_nan=False).encode(), b" ")
    body = b"".join([struct.pack("<Q", len(header)), header, *offsets])
    offsets.clear()  # a lexicon's arrays are large
    return _SIGNATURE + struct.pack("<QQ", *checksum(io.BytesIO(body))) + body


class Table(NamedTuple):
    """A table to read. Whoever opens it checks its hash first."""

    header: Content
    arrays: memoryview

    @classmethod
    def map(cls, path: Path) -> "Table":
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InputError(f"{path}: not a table that this vpack reads; upgrade vpack, or build again")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = _HEADER_START + int.from_bytes(data[_HEADER_START - 8 : _HEADER_START], "little")
        return cls(json.loads(data[_HEADER_START:end]), memoryview(data)[end:])

    def array(self, place: Sequence[int], code: Literal["i", "B"]) -> memoryview:
        """View the array at `[offset, count]`, whose elements have the type that `struct` names so."""
        offset, count = place
        return self.arrays[offset : offset + count * struct.calcsize(code)].cast(code)


def checksum(file: BinaryIO) -> tuple[int, int]:
    """Give Fletcher's two sums over 64-bit words, the last of which is padded with zeros. Both wrap around."""
    total = sum_of_totals = 0
    while part := file.read(1 << 20):
        totals = np.frombuffer(_padded(part, b"\0"), "<u8").cumsum(dtype=np.uint64) + np.uint64(total)
        total, sum_of_totals = int(totals[-1]), (sum_of_totals + int(totals.sum())) % 2**64
    return total, sum_of_totals


def _padded(data: bytes, filler: bytes) -> bytes:
    return data + filler * (-len(data) % 8)


def int32s(values: Iterable[int]) -> Array:
    return np.fromiter(values, np.int32)


def code_points(text: str) -> list[int]:
    """Store a text so for Swift, whose strings do not compare their characters one by one."""
    return list(map(ord, text))


def starts_of(items: Iterable[Sequence[Any]]) -> Array:
    """Give where each item starts if they are joined, and where the last one ends."""
    return int32s(accumulate(map(len, items), initial=0))


def strings(items: Sequence[bytes]) -> Content:
    return {"starts": starts_of(items), "bytes": np.frombuffer(b"".join(items), np.uint8)}


def trie(values: Mapping[bytes, int]) -> Content:
    """Lay out a trie breadth first, so that each node needs only the number of its first child."""
    nodes = sorted(
        {key[:end] for key in values for end in range(len(key) + 1)} | {b""}, key=lambda key: (len(key), key)
    )
    children = {parent: len(list(group)) for parent, group in groupby(nodes[1:], lambda key: key[:-1])}
    return {
        "first_children": int32s(accumulate((children.get(key, 0) for key in nodes), initial=1)),
        "labels": np.frombuffer(b"".join(key[-1:] or b"\0" for key in nodes), np.uint8),
        "values": int32s(values.get(key, -1) for key in nodes),
    }
