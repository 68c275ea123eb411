"""A format applied to a shape: the blocks that it makes, and the bytes that they take."""

from dataclasses import replace

from vpack.contracts.recipe import Format


def fitted(stored: Format, shape: tuple[int, ...]) -> Format:
    """The format with its block widened until it divides a row, so that it never costs more than was asked."""
    if not isinstance(stored.group, int) or shape[1] % stored.group == 0:
        return stored
    block = next((size for size in range(stored.group, shape[1]) if shape[1] % size == 0), None)
    return replace(stored, group=block or "channel")


def scale_shape(stored: Format, shape: tuple[int, ...]) -> tuple[int, int] | None:
    """How many scales there are down and across the matrix. Integers need one at least; a palette does not."""
    if stored.group is None:
        return (1, 1) if stored.kind == "int" else None
    return (shape[0], 1 if stored.group == "channel" else shape[1] // stored.group)


def stored_bytes(stored: Format, shape: tuple[int, ...]) -> int:
    """What `Encoded.nbytes` will be, known before any value is chosen."""
    down, across = scale_shape(stored, shape) or (0, 0)
    entries = 2**stored.bits if stored.kind == "pal" else 0
    return -(-shape[0] * shape[1] * stored.bits // 8) + 4 * (down * across + entries)
