"""A compressed matrix as operations: the chains that coremltools itself writes for iOS 18.

1. shift_scale(codes)   2. lut_to_dense(codes, palette)   3. lut_to_dense(codes, shift_scale(palette))

A fourth, shift_scale(lut_to_dense(codes, palette)), would let many scales share one palette, and so be smaller. But
coremltools rewrites it into the third for every system before iOS 26, so vpack does not ship it either.
"""

from collections.abc import Sequence

from vpack.contracts.arrays import Array
from vpack.contracts.encoded import Encoded
from vpack.coreml.weight_file import WeightWriter
from vpack.runtime.schema import Message, MIL_pb2

_SHIFT_SCALE, _LOOKUP = "constexpr_blockwise_shift_scale", "constexpr_lut_to_dense"


def decoding_operations(name: str, encoded: Encoded, weights: WeightWriter) -> list[Message]:
    """The operations that give the matrix as the variable `name`. Their data goes into `weights`."""

    def bind(operation: Message, parameter: str, data: Array, bits: int = 8) -> None:
        value = operation.inputs[parameter].arguments.add().value
        kind = "FLOAT32" if data.dtype.kind == "f" else f"{'U' if data.dtype.kind == 'u' else ''}INT{bits}"
        _set_type(value.type, kind, data.shape)
        weights.store(value, data, bits)

    if encoded.palette is None:
        assert encoded.scales is not None
        scaled = _operation(_SHIFT_SCALE, name, encoded.codes.shape)
        bind(scaled, "data", encoded.codes, encoded.bits)
        bind(scaled, "scale", encoded.scales)
        return [scaled]

    palette = encoded.palette[..., None]  # each entry is a vector of one
    lookup = _operation(_LOOKUP, name, encoded.codes.shape)
    bind(lookup, "indices", encoded.codes, encoded.bits)
    if encoded.scales is None:
        bind(lookup, "lut", palette)
        return [lookup]
    scaled = _operation(_SHIFT_SCALE, f"{name}_palette", palette.shape)
    bind(scaled, "data", palette)
    bind(scaled, "scale", encoded.scales[..., None, None])
    lookup.inputs["lut"].arguments.add(name=scaled.outputs[0].name)
    return [scaled, lookup]


def _operation(kind: str, name: str, shape: Sequence[int]) -> Message:
    operation = MIL_pb2.Operation(type=kind)
    _set_type(operation.outputs.add(name=name).type, "FLOAT32", shape)
    _set_type(operation.attributes["name"].type, "STRING", ())
    operation.attributes["name"].immediateValue.tensor.strings.values.append(name)
    return operation


def _set_type(value_type: Message, kind: str, shape: Sequence[int]) -> None:
    tensor = value_type.tensorType
    tensor.dataType, tensor.rank = MIL_pb2.DataType.Value(kind), len(shape)
    for size in shape:
        tensor.dimensions.add().constant.size = size
