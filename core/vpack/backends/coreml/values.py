"""The types and constants of an ML Program, as its protobuf and weight files store them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from vpack.backends.coreml.compat import Message
from vpack.errors import PackageError
from vpack.io.hashes import sha256_bytes
from vpack.types import Array

MAX_RANK = 16
MAX_ELEMENTS = 2**31
# The element types that each field of an inline value can store.
_FIELDS = {
    "floats": ("float32",),
    "doubles": ("float64",),
    "ints": ("int8", "uint8", "int16", "uint16", "int32", "uint32"),
    "longInts": ("int64", "uint64"),
    "bools": ("bool",),
    "strings": ("string",),
}


class Element(NamedTuple):
    """An element type: its name, its stored width, its NumPy type, and its number in a blob's header."""

    name: str
    bits: int
    dtype: str | None = None
    blob_code: int | None = None


# By their number in MIL.proto's DataType.
ELEMENTS = {
    1: Element("bool", 8, "bool"),
    2: Element("string", 8, "object"),
    10: Element("float16", 16, "float16", 1),
    11: Element("float32", 32, "float32", 2),
    12: Element("float64", 64, "float64"),
    13: Element("bfloat16", 16, None, 5),
    21: Element("int8", 8, "int8", 4),
    22: Element("int16", 16, "int16", 6),
    23: Element("int32", 32, "int32", 14),
    24: Element("int64", 64, "int64"),
    25: Element("int4", 4, "int8", 8),
    31: Element("uint8", 8, "uint8", 3),
    32: Element("uint16", 16, "uint16", 7),
    33: Element("uint32", 32, "uint32", 15),
    34: Element("uint64", 64, "uint64"),
    35: Element("uint4", 4, "uint8", 11),
    36: Element("uint2", 2, "uint8", 10),
    37: Element("uint1", 1, "uint8", 9),
    38: Element("uint6", 6, "uint8", 13),
    39: Element("uint3", 3, "uint8", 12),
    40: Element("float8e4m3fn", 8, None, 16),
    41: Element("float8e5m2", 8, None, 17),
}


@dataclass(frozen=True)
class ValueType:
    """A variable's type. None is an unknown size, or an unknown rank. Lists and states have no shape."""

    element: Element
    shape: tuple[int | None, ...] | None

    @property
    def size(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(filter(None, self.shape)) if all(self.shape) else 0

    def allows(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or _fits(self.shape, shape)

    def __str__(self) -> str:
        if self.shape is None:
            return self.element.name
        return f"{self.element.name} [{', '.join('?' if size is None else str(size) for size in self.shape)}]"


class BlobAddress(NamedTuple):
    """Where a blob's header is: a weight file, named as the program names it, and an offset."""

    file: str
    offset: int


@dataclass(frozen=True, eq=False)
class Constant:
    """A value in the package. `stored` is flat and read-only: its elements, or else their packed bytes.

    `source` is the blob's address or, for an inline value, its serialized message.
    """

    type: ValueType
    stored: Array
    source: BlobAddress | bytes

    @property
    def key(self) -> Hashable:
        """Equal for constants of one package that are the same value."""
        return self.source, self.type

    @cached_property
    def digest(self) -> str:
        """Equal for blobs of the same data, in any package."""
        return sha256_bytes(self.stored)

    def array(self) -> Array:
        """Return the value, read-only. Only types narrower than a byte are copied."""
        element, shape, size = self.type.element, self.type.shape, self.type.size
        if element.dtype is None or shape is None or size is None:
            raise PackageError(f"a constant of type {self.type} has no NumPy form")
        flat = unpack(self.stored, element, size) if element.bits < 8 else self.stored
        flat.flags.writeable = False
        return flat.reshape([length or 0 for length in shape])


def read_type(message: Message) -> ValueType:
    kind = message.WhichOneof("type")
    if kind is None:
        raise PackageError("a variable has no type")
    if kind != "tensorType":
        return ValueType(Element(kind.removesuffix("Type"), 0), None)
    tensor = message.tensorType
    if tensor.dataType not in ELEMENTS:
        raise PackageError(f"a tensor has the unknown element type {tensor.dataType}")
    element = ELEMENTS[tensor.dataType]
    if tensor.rank == -1:
        return ValueType(element, None)
    if tensor.rank != len(tensor.dimensions):
        raise PackageError(f"a tensor of rank {tensor.rank} has {len(tensor.dimensions)} dimensions")
    if tensor.rank > MAX_RANK:
        raise PackageError(f"a tensor has rank {tensor.rank}; the limit is {MAX_RANK}")
    shape = tuple(size.constant.size if size.HasField("constant") else None for size in tensor.dimensions)
    declared = ValueType(element, shape)
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise PackageError(f"a tensor is {declared}; the limit is {MAX_ELEMENTS:,} elements")
    return declared


def from_bytes(data: bytes | memoryview, declared: ValueType) -> Array:
    """View a constant's bytes as `Constant.stored`, without a copy."""
    element, size = declared.element, _known_size(declared)
    expected = (size * element.bits + 7) // 8
    if len(data) != expected:
        raise PackageError(f"a constant of type {declared} takes {expected:,} bytes, but has {len(data):,}")
    if element.name in ("bool", "string"):
        raise PackageError(f"a constant of type {declared} is stored as raw bytes")
    return np.frombuffer(data, element.dtype or np.uint8)


def from_immediate(message: Message, declared: ValueType) -> Array:
    """Read an inline value as `Constant.stored`. Lists and dictionaries, such as class labels, are skipped."""
    if not declared.element.bits:
        return np.frombuffer(b"", np.uint8)
    field = message.tensor.WhichOneof("value")
    if field == "bytes":
        return from_bytes(message.tensor.bytes.values, declared)
    if field is None or declared.element.name not in _FIELDS[field]:
        raise PackageError(f"a constant of type {declared} holds {field or 'nothing'}")
    values, size = getattr(message.tensor, field).values, _known_size(declared)
    if len(values) != size:
        raise PackageError(f"a constant of type {declared} takes {size:,} values, but has {len(values):,}")
    try:
        stored = np.fromiter(values, declared.element.dtype, size)
    except OverflowError:
        raise PackageError(f"a constant of type {declared} holds a value out of its range") from None
    stored.flags.writeable = False
    return stored


@lru_cache(4096)  # called for every result of every operation
def _fits(declared: tuple[int | None, ...], shape: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(want in (None, size) for want, size in zip(declared, shape, strict=True))


def _known_size(declared: ValueType) -> int:
    size = declared.size
    if size is None:
        raise PackageError(f"a constant has the open shape {declared}")
    return size


def unpack(packed: Array, element: Element, size: int) -> Array:
    """Unpack `size` elements narrower than a byte, packed from the lowest bit up."""
    bits = element.bits
    group = math.lcm(bits, 8) // 8  # after this many bytes, an element starts on a byte again
    data = packed.view(np.uint8)
    if short := -len(data) % group:
        data = np.pad(data, (0, short))
    data = data.reshape(-1, group)
    values = np.empty((len(data), group * 8 // bits), np.uint8)
    for column in range(values.shape[1]):
        byte, shift = divmod(column * bits, 8)
        part = data[:, byte] >> shift
        if shift + bits > 8:
            part |= data[:, byte + 1] << (8 - shift)
        values[:, column] = part
    flat = values.reshape(-1)[:size]
    flat &= (1 << bits) - 1
    if element.dtype == "int8":
        sign = 1 << (bits - 1)
        flat ^= sign
        flat -= sign
        return flat.view(np.int8)
    return flat
