"""Identify a traced function by its operations and tensors, as the key of its conversion in the cache."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from vpack.io.hashes import sha256_json
from vpack.model.weights import tensor_hash
from vpack.types import TracedGraph, Weights


def fingerprint(traced: TracedGraph, weights: Weights, names: Mapping[str, str]) -> str:
    """Hash the operations, their tensors, and the signature. `names` is from `name_by_content`."""
    code, constants = _canonical_code(traced.module)
    tensors = (*traced.module.parameters(), *traced.module.buffers(), *filter(torch.is_tensor, constants))
    known = ((weights[name], key) for key, name in names.items())
    hashed = {(array.ctypes.data, array.shape, array.strides): key for array, key in known}
    arrays = (tensor.detach().numpy() for tensor in tensors)
    hashes = [hashed.get((array.ctypes.data, array.shape, array.strides)) or tensor_hash(array) for array in arrays]
    return sha256_json([code, hashes, traced.signature, names, type(traced.eager).__name__])


def _canonical_code(module: torch.jit.ScriptModule) -> tuple[str, list[Any]]:
    """Give the operations as text that is the same in every run, and their constants. These calls are private."""
    graph = torch._C._jit_pass_canonicalize(module.inlined_graph, False)
    # Source locations and the tracer's counter of class names differ from run to run.
    code = re.sub(r"___torch_mangle_\d+\.", "", graph.str(False))
    return code, [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
