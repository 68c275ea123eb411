"""Core ML's weight file: a count, then each blob behind a header, all on 64-byte boundaries."""

import struct
from typing import BinaryIO

import numpy as np

from vpack.contracts.arrays import Array
from vpack.files.hashes import sha256_bytes
from vpack.runtime.folder import FORMAT_VERSION, SENTINEL
from vpack.runtime.schema import Message
from vpack.runtime.values import ELEMENTS

FILE_NAME = "@model_path/weights/weight.bin"
ALIGNMENT = 64


class WeightWriter:
    """Writes blobs as they come. Equal ones are stored once, whichever function asks."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[tuple[int | None, int, str], int] = {}
        file.write(bytes(ALIGNMENT))

    def store(self, value: Message, data: Array, bits: int = 8) -> None:
        """Point a typed value at its data. `bits` under 8 packs integers, lowest bit first."""
        kind = ELEMENTS[value.type.tensorType.dataType].blob_code
        flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        key = (kind, flat.size, sha256_bytes(flat))
        if key not in self._offsets:
            spare_bits = -flat.size * bits % 8
            if bits < 8:
                flat = np.packbits(
                    np.unpackbits(flat[:, None], axis=1, count=bits, bitorder="little"), bitorder="little"
                )
            self._file.write(bytes(-self._file.tell() % ALIGNMENT))
            self._offsets[key] = offset = self._file.tell()
            header = struct.pack("<IIQQQ", SENTINEL, kind, flat.size, offset + ALIGNMENT, spare_bits)
            self._file.write(header.ljust(ALIGNMENT, b"\0"))
            self._file.write(flat.data)
        value.blobFileValue.fileName, value.blobFileValue.offset = FILE_NAME, self._offsets[key]

    def finish(self) -> None:
        self._file.seek(0)
        self._file.write(struct.pack("<II", len(self._offsets), FORMAT_VERSION))
