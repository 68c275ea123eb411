"""A compressed matrix, as the compressor hands it to the package writer."""

from dataclasses import dataclass

from vpack.contracts.arrays import Array


@dataclass(frozen=True, eq=False)
class Encoded:
    """Weight = scale × value, where a value is a code or the palette's entry for it.

    Scales and palettes each cover a block of the matrix: their first two sizes divide its shape.
    """

    codes: Array
    """[rows, columns], one code a byte: int8 values, or uint8 indices where there is a palette."""
    bits: int
    scales: Array | None = None
    """float32 [row blocks, column blocks]."""
    palette: Array | None = None
    """[row blocks, column blocks, 2**bits]: float32, or int8 where there are scales."""

    def __post_init__(self) -> None:
        # For iOS 18, coremltools scales the palette and then looks codes up in it, never the reverse.
        if self.palette is None or self.scales is None:
            return
        if any(blocks % scaled for blocks, scaled in zip(self.palette.shape[:2], self.scales.shape, strict=True)):
            raise ValueError(
                "a scale must cover whole palettes: for iOS 18, coremltools writes only shift_scale(palette) then "
                "lut_to_dense (see its canonicalize_quantized_lut_pattern); give each scaled block an int8 palette"
            )

    @property
    def nbytes(self) -> int:
        """The bytes of the data as stored, without the headers and padding of the weight file."""
        floats = (part for part in (self.scales, self.palette) if part is not None)
        return -(-self.codes.size * self.bits // 8) + sum(part.nbytes for part in floats)

    def decode(self) -> Array:
        """The FP32 matrix that Core ML's definitions give for this data."""
        import numpy as np

        def blocks(matrix: Array, table: Array) -> Array:
            rows, columns = matrix.shape
            return matrix.reshape(table.shape[0], rows // table.shape[0], -1, columns // table.shape[1])

        if self.palette is None:
            values = self.codes.astype(np.float32)
        else:
            row, _, column, _ = np.ogrid[: self.palette.shape[0], :1, : self.palette.shape[1], :1]
            entries = self.palette.astype(np.float32)
            values = entries[row, column, blocks(self.codes, self.palette)].reshape(self.codes.shape)
        if self.scales is not None:
            blocks(values, self.scales)[...] *= self.scales[:, None, :, None]
        return values
