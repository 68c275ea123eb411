"""Write a .aimodel from converted functions and weights. Each weight is one blob, which all functions share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import Node, dialect, editing, ir, save_module
from vpack.backends.coreai.convert import WEIGHT_PREFIX, FunctionText, parse
from vpack.backends.coreai.package import CODES, PALETTE, SCALES
from vpack.backends.coreai.ranges import METADATA_KEY
from vpack.backends.packing import packed_bytes
from vpack.backends.protocol import PackageFunction, Stored
from vpack.io.text import json_text
from vpack.types import Array, Encoded

_ALIGNMENT = 16  # as coreai-torch gives its own blobs


def save_package(
    path: Path, functions: Sequence[PackageFunction], weights: Stored, metadata: Mapping[str, str]
) -> None:
    texts = {function.name: FunctionText.of(function.converted) for function in functions}
    constants = {key: data for function in functions for key, data in function.converted.constants.items()}
    helpers = {name: helper for text in texts.values() for name, helper in text.helpers.items()}
    ranges = {}
    with editing():
        module = parse(
            [*helpers.values(), *(text.main.replace("@main", f"@{name}", 1) for name, text in texts.items())]
        )
        graphs = mlir.graphs(module)
        for function in functions:
            renamed = function.renamed_inputs
            ranges[function.name] = {
                renamed.get(name, name): each for name, each in texts[function.name].ranges.items()
            }
            mlir.declare_inputs(graphs[function.name], list(ranges[function.name]))
        _Blobs(weights, constants).fill(module)
        save_module(module, path, {**metadata, METADATA_KEY: json_text(ranges, indent=None)})


class _Blobs:
    """Puts data in place of each blob's name. A compressed weight becomes the operations that decode it."""

    def __init__(self, weights: Stored, constants: Mapping[str, bytes]) -> None:
        self._weights, self._constants = weights, constants
        self._made: dict[tuple[str, str], Node] = {}

    def fill(self, module: Node) -> None:
        for operation in list(mlir.operations(module.operation)):
            if key := mlir.resource_name(operation):
                with ir.InsertionPoint(operation):
                    operation.result.replace_all_uses_with(self._value(key, operation.result.type))
                operation.erase()

    def _value(self, key: str, declared: Node) -> Node:
        if key in self._constants:
            return self._blob(key.replace(".", "_"), np.frombuffer(self._constants[key], np.uint8), declared)
        stored = self._weights[name := key.removeprefix(WEIGHT_PREFIX)]
        return self._decoded(name, stored) if isinstance(stored, Encoded) else self._tensor(name, stored)

    def _decoded(self, name: str, encoded: Encoded) -> Node:
        codes = self._tensor(name + CODES, encoded.codes, encoded.bits)
        if encoded.palette is None:
            assert encoded.scales is not None
            return self._scaled(codes, self._tensor(name + SCALES, encoded.scales))
        palette = self._tensor(name + PALETTE, encoded.palette[..., None])  # each entry is a vector of one
        if encoded.scales is not None:
            palette = self._scaled(palette, self._tensor(name + SCALES, encoded.scales[..., None, None]))
        return dialect.lut_to_dense(codes, palette, np.array(0, np.int16))

    def _scaled(self, data: Node, scales: Node) -> Node:
        """Scale blockwise. The operation also requires two offsets; they are zero splats, which take no space."""
        zeros = (ir.IntegerAttr.get(data.type.element_type, 0), ir.FloatAttr.get_f32(0))
        offsets = (
            ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get(scales.type.shape, zero.type), zero)
            for zero in zeros
        )
        return dialect.blockwise_shift_scale(data, scales, *map(mlir.constant, offsets))

    def _tensor(self, name: str, data: Array, bits: int = 8) -> Node:
        element = ir.Type.parse({"f": "f32", "i": f"si{bits}", "u": f"ui{bits}"}[data.dtype.kind])
        return self._blob(name, data, ir.RankedTensorType.get(data.shape, element), bits)

    def _blob(self, name: str, data: Array, declared: Node, bits: int = 8) -> Node:
        if (key := (name, str(declared))) not in self._made:
            data = packed_bytes(data, bits)
            self._made[key] = ir.DenseResourceElementsAttr.get_from_buffer(data, name, declared, alignment=_ALIGNMENT)
        return mlir.constant(self._made[key])
