"""Integers of fewer than eight bits, as both of Apple's formats store them."""

import numpy as np

from vpack.types import Array


def packed_bytes(data: Array, bits: int) -> Array:
    """Give an array's bytes. With `bits` under 8, it has one integer a byte, and they are packed lowest bit first."""
    flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    if bits >= 8:
        return flat
    return np.packbits(np.unpackbits(flat[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")
