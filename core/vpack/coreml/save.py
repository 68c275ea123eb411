"""Write a .mlpackage from converted functions and weights, without coremltools.

Its own tools reload the program and rerun every pass to compress or merge, and stamp the result with random
identifiers. Here both are edits of the protobuf, which tests hold equal to what those tools write.
"""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vpack.contracts.arrays import Weights
from vpack.contracts.encoded import Encoded
from vpack.coreml.converted import Converted, blob_of, main_block, rename_variables, weight_of
from vpack.coreml.encodings import decoding_operations
from vpack.coreml.weight_file import WeightWriter
from vpack.runtime.schema import Message, Model_pb2

_AUTHOR = "com.apple.CoreML"
_ITEMS = {"model.mlmodel": "CoreML Model Specification", "weights": "CoreML Model Weights"}


@dataclass(frozen=True)
class PackageFunction:
    name: str
    converted: Converted
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)


def save_package(
    path: Path,
    functions: Sequence[PackageFunction],
    weights: Weights,
    encoded: Mapping[str, Encoded],
    metadata: Mapping[str, str],
) -> None:
    """One function named `main` makes a plain package; otherwise the first function is the default."""
    data = path / "Data" / _AUTHOR
    (data / "weights").mkdir(parents=True)
    with (data / "weights" / "weight.bin").open("wb") as file:
        store = WeightWriter(file)
        models = {function.name: _with_weights(function, weights, encoded, store) for function in functions}
        store.finish()
    model = models["main"] if list(models) == ["main"] else _merged(models)
    model.description.metadata.userDefined.update(metadata)
    (data / "model.mlmodel").write_bytes(model.SerializeToString(deterministic=True))
    (path / "Manifest.json").write_text(_package_manifest())


def _with_weights(
    function: PackageFunction, weights: Weights, encoded: Mapping[str, Encoded], store: WeightWriter
) -> Message:
    model = function.converted.parse()
    if function.renamed_inputs:
        rename_variables(model, function.renamed_inputs)
    operations = main_block(model).operations
    index = 0
    while index < len(operations):
        operation, steps = operations[index], 1
        if (weight := weight_of(operation)) is not None and weight in encoded:
            chain = decoding_operations(operation.outputs[0].name, encoded[weight], store)
            del operations[index]
            for step in reversed(chain):
                operations.insert(index, step)
            steps = len(chain)
        elif value := blob_of(operation):
            constant = function.converted.constants.get(value.blobFileValue.fileName, b"")
            store.store(value, weights[weight] if weight else np.frombuffer(constant, np.uint8))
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
    """Byte for byte as Apple's library writes it, which it does whenever it opens a package.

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
