"""Serve predictions over a pipe to the Swift package's stand-in for Core ML, in Linux/CoreML/Predictor.swift.

A package that an older vpack wrote may start this server, so the protocol has a version.
"""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vpack.backends import backend_for
from vpack.backends.protocol import Function, WeightPool
from vpack.errors import InputError, PackageError, explained
from vpack.types import Array

PROTOCOL = 1


def serve_predictions(protocol: int, requests: BinaryIO, replies: BinaryIO) -> None:
    """Load functions and run them on the portable runtime, until the requests end."""
    if protocol > PROTOCOL:
        raise InputError(f"this Swift package speaks protocol {protocol}, and this vpack {PROTOCOL}; upgrade vpack")
    functions, pool = list[Function](), WeightPool()
    while length := int.from_bytes(requests.read(8), "little"):
        request = json.loads(requests.read(length))
        inputs = {tensor["name"]: _read_array(requests, tensor) for tensor in request["tensors"]}
        reply, outputs = dict[str, Any](), dict[str, Array]()
        try:
            if "package" in request:
                functions.append(_load(Path(request["package"]), request.get("name"), pool))
                reply["function"] = len(functions) - 1
            else:
                outputs = functions[request["function"]].run(inputs)
        except Exception as error:
            reply["error"] = str(explained(error))
        tensors = [{"name": name, "dtype": value.dtype.name, "shape": value.shape} for name, value in outputs.items()]
        header = json.dumps(reply | {"tensors": tensors}).encode()
        replies.writelines(
            [len(header).to_bytes(8, "little"), header, *(value.tobytes() for value in outputs.values())]
        )
        replies.flush()


def _load(package: Path, name: str | None, pool: WeightPool) -> Function:
    program = backend_for(package).open(package, "portable", pool)
    if name is not None and list(program.package.signatures) == ["main"]:
        raise PackageError(f"{package}: Core ML takes no function name for a model of one plain function")
    return program.function(name)


def _read_array(stream: BinaryIO, tensor: dict[str, Any]) -> Array:
    dtype = np.dtype(tensor["dtype"])
    return np.frombuffer(stream.read(math.prod(tensor["shape"]) * dtype.itemsize), dtype).reshape(tensor["shape"])
