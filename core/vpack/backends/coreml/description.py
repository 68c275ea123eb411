"""Each function's inputs and outputs as the package's description declares them, and input validation."""

from collections.abc import Mapping
from dataclasses import dataclass

from vpack.backends.coreml.compat import FeatureTypes_pb2, Message
from vpack.backends.coreml.mil import Block
from vpack.backends.coreml.values import MAX_RANK
from vpack.backends.inputs import checked_inputs
from vpack.errors import PackageError
from vpack.types import Array, Axis, Signature, TensorSpec

_ARRAY = FeatureTypes_pb2.ArrayFeatureType
_DTYPES = {
    _ARRAY.FLOAT16: "float16",
    _ARRAY.FLOAT32: "float32",
    _ARRAY.DOUBLE: "float64",
    _ARRAY.INT8: "int8",
    _ARRAY.INT32: "int32",
}
ARRAY_DTYPES = frozenset(_DTYPES.values())
"""Other features have their kind in place of a NumPy type: "image", "string", "dictionary" and so on."""


@dataclass(frozen=True)
class Interface:
    """A function's signature, with what a `Signature` cannot say.

    `enumerated` has the only shapes allowed for the inputs that list theirs; `ranged` names those that give ranges.
    `defaults` has the shape for which Core ML prepares each array input as it loads.
    """

    signature: Signature
    states: tuple[TensorSpec, ...]
    enumerated: Mapping[str, tuple[tuple[int, ...], ...]]
    ranged: tuple[str, ...]
    defaults: Mapping[str, tuple[int, ...]]

    def check(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Validate a call's inputs, and return them in the signature's order as contiguous read-only views."""
        return checked_inputs(self.signature, inputs, self.enumerated)


def read_interface(message: Message, body: Block) -> Interface:
    """Read a ModelDescription or FunctionDescription, and check that its names are those of `body`."""
    for side, described, actual in (
        ("inputs", [*message.input, *message.state], body.inputs),
        ("outputs", message.output, body.outputs),
    ):
        names = sorted(feature.name for feature in described)
        if names != sorted(set(actual)):
            raise PackageError(f"the description has the {side} {names}, but the program has {sorted(actual)}")
    enumerated = {
        feature.name: tuple(tuple(option.shape) for option in options)
        for feature in message.input
        if (options := feature.type.multiArrayType.enumeratedShapes.shapes)
    }
    inputs, outputs, states = (
        tuple(_feature(feature, body) for feature in features)
        for features in (message.input, message.output, message.state)
    )
    ranged = tuple(feature.name for feature in message.input if feature.type.multiArrayType.shapeRange.sizeRanges)
    defaults = {feature.name: tuple(shape) for feature in message.input if (shape := feature.type.multiArrayType.shape)}
    return Interface(Signature(inputs, outputs), states, enumerated, ranged, defaults)


def _feature(feature: Message, body: Block) -> TensorSpec:
    name, kind = feature.name, feature.type.WhichOneof("Type")
    if kind is None:
        raise PackageError(f"{name!r} has no type in the description")
    if kind == "imageType":
        return TensorSpec(name, "image", _image_shape(name, feature.type.imageType))
    if kind not in ("multiArrayType", "stateType"):
        return TensorSpec(name, kind.removesuffix("Type"), ())
    array = feature.type.stateType.arrayType if kind == "stateType" else feature.type.multiArrayType
    if array.dataType not in _DTYPES:
        raise PackageError(f"{name!r} has the unknown array type {array.dataType}")
    if ranges := array.shapeRange.sizeRanges:
        shape = tuple(_range(name, size) for size in ranges)
    elif array.enumeratedShapes.shapes or array.shape:
        shape = _span(name, [option.shape for option in array.enumeratedShapes.shapes or [array]])
    else:
        # The description leaves out the shape of a flexible output; the program knows part of it.
        shape = tuple(Axis("", 0, None) if size is None else size for size in body.types[name].shape or ())
    if len(shape) > MAX_RANK:
        raise PackageError(f"{name!r} has rank {len(shape)}; the limit is {MAX_RANK}")
    return TensorSpec(name, _DTYPES[array.dataType], shape)


def _image_shape(name: str, image: Message) -> tuple[int | Axis, ...]:
    if image.HasField("imageSizeRange"):
        return _range(name, image.imageSizeRange.heightRange), _range(name, image.imageSizeRange.widthRange)
    return _span(name, [(size.height, size.width) for size in image.enumeratedSizes.sizes or [image]])


def _range(name: str, size: Message) -> int | Axis:
    return _axis(name, size.lowerBound, None if size.upperBound < 0 else size.upperBound)


def _span(name: str, shapes: list[Message]) -> tuple[int | Axis, ...]:
    if len({len(shape) for shape in shapes}) > 1:
        raise PackageError(f"the enumerated shapes of {name!r} differ in rank")
    return tuple(_axis(name, min(sizes), max(sizes)) for sizes in zip(*shapes, strict=True))


def _axis(name: str, low: int, high: int | None) -> int | Axis:
    if low < 0 or (high is not None and high < low):
        raise PackageError(f"{name!r} has a size that runs from {low} to {high}")
    return low if low == high else Axis("", low, high)
