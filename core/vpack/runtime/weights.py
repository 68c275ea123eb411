"""The values of constants and compressed weights, each decoded once."""

import threading
from collections.abc import Callable, Hashable

import numpy as np

from vpack.contracts.arrays import Array
from vpack.errors import PackageError
from vpack.runtime.binding import FAULTS, Default, bind, find_kernel, label
from vpack.runtime.mil import Argument, Block, Operation
from vpack.runtime.package import Package
from vpack.runtime.values import BlobAddress, Constant

MAX_CHAIN = 4  # coremltools writes chains of two
MAX_ELEMENTS_PER_BYTE = 64  # a 1-bit palette has 8


class WeightPool:
    """Weights, shared by the packages opened with it wherever the stored data is the same.

    They are kept for as long as the pool is.
    """

    def __init__(self) -> None:
        self._arrays: dict[Hashable, Array] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        """The array for `key`, decoded if it is new."""
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = decode()
            return self._arrays[key]


class Weights:
    """The constants of one function. With `by_content`, they go in the pool under their data's hashes."""

    def __init__(self, package: Package, body: Block, pool: WeightPool, by_content: bool) -> None:
        self._pool, self._by_content = pool, by_content
        self._sources: dict[str, Constant | Operation] = {}
        for operation in body.operations:
            if operation.type == "const" and isinstance(value := operation.inputs["val"][0], Constant):
                self._sources[operation.name] = value
            elif operation.is_constant:
                self._sources[operation.name] = operation
        self._package_bytes = package.model_bytes + sum(file.size for file in package.weight_files.values())

    def check_total(self) -> None:
        """Refuse a function that decodes the same few bytes over and over, until memory runs out."""
        types = {}
        for name, source in self._sources.items():
            if isinstance(source, Constant):
                types[source.key] = source.type
            elif name not in source.outputs or source.outputs[name].size is None:
                raise PackageError(f"{label(source)} does not declare its size")
            else:
                types[name] = source.outputs[name]
        total = sum(declared.size or 0 for declared in types.values())
        if total > MAX_ELEMENTS_PER_BYTE * self._package_bytes:
            raise PackageError(f"{total:,} weights are too many for a package of {self._package_bytes:,} bytes")

    def __contains__(self, argument: Argument) -> bool:
        return isinstance(argument, Constant) or argument in self._sources

    def source(self, argument: Argument) -> Constant | Operation:
        """The constant that an argument stands for, or the operation that decodes it."""
        return argument if isinstance(argument, Constant) else self._sources[argument]

    def value(self, argument: Argument) -> Array:
        """A read-only array. What lies between the links of a chain is not kept."""
        source = self.source(argument)
        if isinstance(source, Operation):
            return self._pool.get(self._key(source, MAX_CHAIN), lambda: self._decode(source))
        if self._by_content and isinstance(source.source, BlobAddress):  # so that only one file stays in memory
            return self._pool.get(self._key(source, MAX_CHAIN), source.array)
        return source.array()

    def _key(self, source: Constant | Operation, links: int) -> Hashable:
        if isinstance(source, Constant):
            if self._by_content and isinstance(source.source, BlobAddress):
                return source.digest, source.type
            return source.key
        if not links:
            raise PackageError(f"{label(source)} is in a chain of more than {MAX_CHAIN} decodings")
        parts: list[Hashable] = [source.type, *source.outputs.values()]
        for item in bind(source):
            if not isinstance(item, Default):
                if item.argument not in self:
                    raise PackageError(f"the {item.parameter} of {label(source)} is not constant")
                parts += item.parameter, self._key(self.source(item.argument), links - 1)
        return tuple(parts)

    def _decode(self, operation: Operation) -> Array:
        result, declared = decode(operation, self.source), operation.outputs.get(operation.name)
        if declared is None or result.dtype != declared.element.dtype or not declared.allows(result.shape):
            raise PackageError(f"{label(operation)} gives {result.dtype} {list(result.shape)}, not {declared}")
        result.flags.writeable = False
        return result


def decode(source: Constant | Operation, find: Callable[[Argument], Constant | Operation]) -> Array:
    """The value of a constant, or of a chain of decodings whose arguments `find` looks up."""
    if isinstance(source, Constant):
        return source.array()
    try:
        arguments = []
        for item in bind(source):
            if isinstance(item, Default):
                arguments.append(item.value)
            else:
                value = decode(find(item.argument), find)
                arguments.append(item.convert(value) if item.convert else value)
        with np.errstate(all="ignore"):
            return np.asarray(find_kernel(source).run(*arguments))
    except FAULTS as error:
        raise PackageError(f"{label(source)}: {error}") from error
