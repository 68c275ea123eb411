"""Recipes: how weights are stored and how their values are chosen; and `Encoded`, the compressed matrix."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from vpack.errors import InputError, suggest
from vpack.types.tensors import Array

DEFAULT_RECIPE = "int8-b32"
CALIBRATED_SUFFIX = "-gptq"
COMMON_RECIPES = ("fp32", "int8-b32", "int8-channel", "int4-b32", "int4-channel", "pal6", "pal4", "pal4-channel")
MIN_ELEMENTS = 2048
"""Only tensors with more elements than this are compressed."""

LINEAR, LOOKUP = "a linear matrix", "an embedding table"
"""The two uses of a weight that allow compressing it, as a back end reports them."""

_SIZE = r"[1-9]\d{0,5}"
_INTEGERS = re.compile(rf"int(?P<bits>[48])-(?:channel|b(?P<columns>{_SIZE}))")
_PALETTES = re.compile(rf"pal(?P<bits>[346])(?:-r(?P<rows>{_SIZE}))?(?:-c(?P<columns>{_SIZE}))?")


@dataclass(frozen=True)
class Format:
    """How one tensor is stored: as floats, as scaled integers, or as indices into palettes."""

    kind: Literal["fp", "int", "pal"]
    bits: int
    rows: int | None = None
    columns: int | None = None
    """The size of the block that shares a scale or a palette. None is all the rows, or all the columns."""

    @classmethod
    def parse(cls, text: str) -> Format:
        name = text.strip().lower()
        if name == "fp32":
            return FP32
        if match := _INTEGERS.fullmatch(name):
            return cls("int", int(match["bits"]), 1, _size(match["columns"]))
        if match := _PALETTES.fullmatch(re.sub("-channel$", "-r1", name).replace("-b", "-r1-c")):
            return cls("pal", int(match["bits"]), _size(match["rows"]), _size(match["columns"]))
        if name == "auto":
            raise InputError("auto is a whole recipe, not a format; with it, leave the tensor out of the overrides")
        raise InputError(f"unknown recipe {text!r}; {suggest(name, (*COMMON_RECIPES, 'auto'))}")

    def __str__(self) -> str:
        if self.rows == 1:
            block = f"-b{self.columns}" if self.columns else "-channel"
        else:
            block = (f"-r{self.rows}" if self.rows else "") + (f"-c{self.columns}" if self.columns else "")
        return f"{self.kind}{self.bits}{block}"


def _size(digits: str | None) -> int | None:
    return int(digits) if digits else None


FP32 = Format("fp", 32)


@dataclass(frozen=True)
class Recipe:
    """A format for every selected tensor, except those that an override names."""

    format: Format | None
    """None is `auto`: each tensor gets the format that best spends a size budget."""
    calibrated: bool = False
    """Whether values are chosen to keep the model's output on calibration text, or rounded to nearest."""
    overrides: tuple[tuple[str, Format], ...] = ()
    """Shell-style patterns of tensor names; the first that matches decides."""

    @classmethod
    def parse(cls, text: str) -> Recipe:
        name = text.strip().lower()
        if name.removesuffix(CALIBRATED_SUFFIX) == "auto":
            return cls(None, calibrated=True)
        stored = Format.parse(name.removesuffix(CALIBRATED_SUFFIX))
        return cls(stored, calibrated=name.endswith(CALIBRATED_SUFFIX) and stored != FP32)

    def override(self, tensor: str) -> Format | None:
        return next((stored for pattern, stored in self.overrides if fnmatchcase(tensor, pattern)), None)

    @property
    def formats(self) -> set[Format | None]:
        return {self.format, *(stored for _, stored in self.overrides)}

    @property
    def is_lossless(self) -> bool:
        return self.formats == {FP32}

    @property
    def name(self) -> str:
        """As in `model_version`: `int8-b32`, `int4-b32-gptq`, `auto`; `-mixed` where overrides differ."""
        if self.format is None:
            return "auto"
        mixed = "-mixed" if len(self.formats) > 1 else ""
        return f"{self.format}{mixed}{CALIBRATED_SUFFIX if self.calibrated else ''}"

    @property
    def label(self) -> str:
        """As in file names: FP32, INT8, INT4, PAL6, PAL4, PAL3, or MIXED where tensors differ in kind or bits."""
        labels = {f"{stored.kind}{stored.bits}".upper() if stored else "MIXED" for stored in self.formats}
        return labels.pop() if len(labels) == 1 else "MIXED"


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

    @property
    def nbytes(self) -> int:
        """The bytes of the data as stored, without the headers and padding of the weight file."""
        tables = (part for part in (self.scales, self.palette) if part is not None)
        return -(-self.codes.size * self.bits // 8) + sum(part.nbytes for part in tables)

    def decode(self) -> Array:
        """Dequantize to an FP32 matrix, as Core ML's operations define it."""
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
