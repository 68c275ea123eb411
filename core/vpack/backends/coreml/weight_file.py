"""Core ML's weight file: a count, then each blob behind a header, all on 64-byte boundaries."""

import mmap
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vpack.backends.coreml.compat import Message
from vpack.backends.coreml.values import ELEMENTS, ValueType, from_bytes
from vpack.backends.packing import packed_bytes
from vpack.errors import PackageError
from vpack.io.hashes import sha256_bytes
from vpack.types import Array

FILE_NAME = "@model_path/weights/weight.bin"
ALIGNMENT, FORMAT_VERSION, SENTINEL = 64, 2, 0xDEADBEEF
_FILE_HEADER = struct.Struct("<II56x")  # blob count, format version
_BLOB_HEADER = struct.Struct("<IIQQQ32x")  # sentinel, element type, bytes of data, offset of the data, spare bits


class WeightFile:
    """A file of blobs, mapped read-only for as long as an array from it lives."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._seen: set[int] = set()
        self._claimed = 0
        self.size = path.stat().st_size
        if self.size < _FILE_HEADER.size:
            raise PackageError(f"{name} is cut short at {self.size} bytes")
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _, version = _FILE_HEADER.unpack_from(self._map)
        if version != FORMAT_VERSION:
            raise PackageError(f"{name} has format version {version}, not {FORMAT_VERSION}")

    def blob(self, offset: int, declared: ValueType) -> Array:
        """Map the blob whose header is at `offset`, as `Constant.stored`."""
        if offset + _BLOB_HEADER.size > self.size:
            raise PackageError(f"{self.name} ends at byte {self.size:,}, before the blob at {offset:,}")
        sentinel, code, size, start, _ = _BLOB_HEADER.unpack_from(self._map, offset)
        if sentinel != SENTINEL:
            raise PackageError(f"{self.name} has no blob at byte {offset:,}")
        if code != declared.element.blob_code:
            raise PackageError(f"the blob at byte {offset:,} of {self.name} does not hold {declared}")
        if start + size > self.size:
            raise PackageError(f"{self.name} ends at byte {self.size:,}, but a blob runs to {start + size:,}")
        if offset not in self._seen:
            self._seen.add(offset)
            self._claimed += size
        if self._claimed > self.size:
            raise PackageError(f"the blobs of {self.name} overlap")
        return from_bytes(memoryview(self._map)[start : start + size], declared)

    def release(self) -> None:
        """Drop the mapped pages from this process's resident memory. They are paged in again when next read."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


class WeightWriter:
    """Writes blobs as they come. Equal ones are stored once, whichever function asks."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[tuple[int | None, int, str], int] = {}
        file.write(bytes(ALIGNMENT))

    def store(self, value: Message, data: Array, bits: int = 8) -> None:
        """Write `data`, and point the MIL Value at it. `bits` under 8 packs integers, lowest bit first."""
        kind = ELEMENTS[value.type.tensorType.dataType].blob_code
        flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = (kind, flat.size, sha256_bytes(flat))
        if key not in self._offsets:
            spare_bits = -flat.size * bits % 8
            flat = packed_bytes(flat, bits)
            self._file.write(bytes(-self._file.tell() % ALIGNMENT))
            self._offsets[key] = offset = self._file.tell()
            self._file.write(_BLOB_HEADER.pack(SENTINEL, kind, flat.size, offset + ALIGNMENT, spare_bits))
            self._file.write(flat.data)
        value.blobFileValue.fileName, value.blobFileValue.offset = FILE_NAME, self._offsets[key]

    def finish(self) -> None:
        self._file.seek(0)
        self._file.write(_FILE_HEADER.pack(len(self._offsets), FORMAT_VERSION))
