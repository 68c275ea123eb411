"""Write a .mlpackage from converted functions and weights, without coremltools.

Its own tools reload the program and rerun every pass to compress or merge, and stamp the result with random
identifiers. Here both are edits of the protobuf, and tests check that they match what those tools write.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vpack.backends.coreml.compat import Message, MIL_pb2, Model_pb2
from vpack.backends.coreml.convert import blob_of, main_block, rename_variables, weight_of
from vpack.backends.coreml.weight_file import WeightWriter
from vpack.backends.protocol import PackageFunction, Stored
from vpack.types import Array, Encoded

_AUTHOR = "com.apple.CoreML"
_ITEMS = {"model.mlmodel": "CoreML Model Specification", "weights": "CoreML Model Weights"}
_SHIFT_SCALE, _LOOKUP = "constexpr_blockwise_shift_scale", "constexpr_lut_to_dense"


def save_package(
    path: Path, functions: Sequence[PackageFunction], weights: Stored, metadata: Mapping[str, str]
) -> None:
    """Write a plain package for a single function named `main`, else a multifunction one whose default is the first."""
    data = path / "Data" / _AUTHOR
    (data / "weights").mkdir(parents=True)
    with (data / "weights" / "weight.bin").open("wb") as file:
        store = WeightWriter(file)
        models = {function.name: _with_weights(function, weights, store) for function in functions}
        store.finish()
    model = models["main"] if list(models) == ["main"] else _merged(models)
    model.description.metadata.userDefined.update(metadata)
    (data / "model.mlmodel").write_bytes(model.SerializeToString(deterministic=True))
    (path / "Manifest.json").write_text(_package_manifest())


def _with_weights(function: PackageFunction, weights: Stored, store: WeightWriter) -> Message:
    model = Model_pb2.Model.FromString(function.converted.program)
    if function.renamed_inputs:
        rename_variables(model, function.renamed_inputs)
    operations = main_block(model).operations
    index = 0
    while index < len(operations):
        operation, steps = operations[index], 1
        stored = weights[name] if (name := weight_of(operation)) is not None else None
        if isinstance(stored, Encoded):
            chain = decoding_operations(operation.outputs[0].name, stored, store)
            del operations[index]
            for step in reversed(chain):
                operations.insert(index, step)
            steps = len(chain)
        elif value := blob_of(operation):
            constant = function.converted.constants.get(value.blobFileValue.fileName, b"")
            store.store(value, np.frombuffer(constant, np.uint8) if stored is None else stored)
        index += steps
    return model


def _merged(models: Mapping[str, Message]) -> Message:
    default, first = next(iter(models.items()))
    merged = Model_pb2.Model(specificationVersion=first.specificationVersion)
    merged.description.metadata.CopyFrom(first.description.metadata)
    merged.description.defaultFunctionName = default
    merged.mlProgram.version = first.mlProgram.version
    for key, value in first.mlProgram.attributes.items():
        merged.mlProgram.attributes[key].CopyFrom(value)
    for name, model in models.items():
        merged.mlProgram.functions[name].CopyFrom(model.mlProgram.functions["main"])
        merged.description.functions.add(name=name, input=model.description.input, output=model.description.output)
    return merged


def _package_manifest() -> str:
    """Match Apple's library byte for byte, since it rewrites this file whenever it opens a package.

    The identifiers need only differ within a package, so they are made from the items' names.
    """
    entries = {
        str(uuid.uuid5(uuid.NAMESPACE_URL, f"{_AUTHOR}/{name}")): {
            "author": _AUTHOR,
            "description": description,
            "name": name,
            "path": f"{_AUTHOR}/{name}",
        }
        for name, description in _ITEMS.items()
    }
    manifest = {"fileFormatVersion": "1.0.0", "itemInfoEntries": entries, "rootModelIdentifier": next(iter(entries))}
    return json.dumps(manifest, indent=4, sort_keys=True) + "\n"


def decoding_operations(name: str, encoded: Encoded, weights: WeightWriter) -> list[Message]:
    """Make the operations that give a compressed matrix as the variable `name`. Their data goes into `weights`.

    They are the three chains that coremltools itself writes for iOS 18: shift_scale(codes),
    lut_to_dense(codes, palette), and lut_to_dense(codes, shift_scale(palette)). A fourth,
    shift_scale(lut_to_dense(codes, palette)), would let many scales share one palette, and so be smaller. But
    coremltools rewrites it into the third for every system before iOS 26, so vpack does not ship it either.
    """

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
    if any(blocks % scales for blocks, scales in zip(palette.shape, encoded.scales.shape, strict=False)):
        raise ValueError("a scale must cover whole palettes; give each scaled block an int8 palette of its own")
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
