"""Estimate a package's memory from its saved program alone. docs/reference/memory.md says what is counted."""

import math
from collections.abc import Callable, Iterable

from vpack.backends.coreml.description import ARRAY_DTYPES, Interface
from vpack.backends.coreml.index import PackageIndex, StoredTensor
from vpack.backends.coreml.interpreter.kernels import Ints
from vpack.backends.coreml.memory.walk import byte_count, estimate_call
from vpack.backends.coreml.mil import Block
from vpack.backends.liveness import NoEstimateError, function_memory
from vpack.backends.protocol import CallEstimate, FunctionMemory, PackageMemory
from vpack.types import Axis, TensorSpec


def estimate_memory(index: PackageIndex) -> PackageMemory:
    package, tensors = index.package, index.tensors
    return PackageMemory(
        stored=_stored(tensors),
        decoded=_decoded(tensors),
        functions={name: _function(package.functions[name], each) for name, each in package.interfaces.items()},
    )


def _stored(tensors: Iterable[StoredTensor]) -> int:
    parts = {part for tensor in tensors for part in tensor.parts}  # two tensors may share their scales
    return sum(byte_count(part.type, part.type.size or 0) for part in parts)


def _decoded(tensors: Iterable[StoredTensor]) -> int:
    return sum(byte_count(tensor.type, tensor.size) for tensor in tensors)


def _function(body: Block, interface: Interface) -> FunctionMemory:
    def estimate(shape_of: Callable[[Interface, TensorSpec], Ints]) -> CallEstimate:
        specs = interface.signature.inputs + interface.states
        return estimate_call(body, interface, {spec.name: shape_of(interface, _array(spec)) for spec in specs})

    return function_memory(lambda: estimate(_default_shape), lambda: estimate(_largest_shape))


def _array(spec: TensorSpec) -> TensorSpec:
    if spec.dtype not in ARRAY_DTYPES:
        raise NoEstimateError(f"the input {spec.name!r} is not an array")
    return spec


def _default_shape(interface: Interface, spec: TensorSpec) -> Ints:
    if spec.name in interface.defaults:
        return interface.defaults[spec.name]
    if any(isinstance(size, Axis) for size in spec.shape):
        raise NoEstimateError(f"the input {spec.name!r} has no default shape")
    return _largest_shape(interface, spec)


def _largest_shape(interface: Interface, spec: TensorSpec) -> Ints:
    if spec.name in interface.enumerated:
        return max(interface.enumerated[spec.name], key=math.prod)
    sizes = [size.high if isinstance(size, Axis) else size for size in spec.shape]
    if None in sizes:
        raise NoEstimateError(f"the input {spec.name!r} has an axis with no upper bound")
    return tuple(size or 0 for size in sizes)
