"""A format applied to a shape: the blocks that it makes, and the bytes that they take."""

from dataclasses import replace

from vpack.contracts.recipe import Format

# With this many weights for each entry, a float32 palette adds at most 1/16 bit to a weight.
_WEIGHTS_PER_FLOAT_ENTRY = 512


def fitted(stored: Format, shape: tuple[int, ...]) -> Format:
    """The format with its block grown until it divides the matrix, so that it never costs more than was asked."""

    def grown(block: int | None, size: int) -> int | None:
        if block is None or size % block == 0:
            return block
        return next((larger for larger in range(block, size) if size % larger == 0), None)

    return replace(stored, rows=grown(stored.rows, shape[0]), columns=grown(stored.columns, shape[1]))


def block_counts(stored: Format, shape: tuple[int, ...]) -> tuple[int, int]:
    """How many blocks there are down and across the matrix."""
    return shape[0] // (stored.rows or shape[0]), shape[1] // (stored.columns or shape[1])


def has_float_palettes(stored: Format, shape: tuple[int, ...]) -> bool:
    """Whether palettes hold float32 entries. Those of small blocks hold int8 entries and a scale."""
    down, across = block_counts(stored, shape)
    size = shape[0] * shape[1] // (down * across)
    return stored.kind == "pal" and (down * across == 1 or size >= _WEIGHTS_PER_FLOAT_ENTRY << stored.bits)


def stored_bytes(stored: Format, shape: tuple[int, ...]) -> int:
    """What `Encoded.nbytes` will be, known before any value is chosen."""
    down, across = block_counts(stored, shape)
    if stored.kind == "pal":
        per_block = 4 << stored.bits if has_float_palettes(stored, shape) else 4 + (1 << stored.bits)
    else:
        per_block = 4 if stored.kind == "int" else 0
    return -(-shape[0] * shape[1] * stored.bits // 8) + down * across * per_block
