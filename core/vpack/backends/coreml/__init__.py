"""The Core ML back end: ML Program packages, run by vpack's own interpreter or by Core ML itself.

Methods import lazily, so that importing the back end loads no NumPy, protobuf or coremltools.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from vpack.backends.coreml import apple_tools
from vpack.backends.protocol import (
    CallEstimate,
    Compiler,
    Converted,
    Finding,
    PackageFunction,
    PackageInfo,
    PackageMemory,
    Program,
    Scalar,
    Stored,
    WeightPool,
)
from vpack.errors import InputError, suggest
from vpack.types import Array, Format, TracedGraph

if TYPE_CHECKING:
    from vpack.backends.coreml.package import Package


class CoreML:
    """`vpack.backends.protocol.Backend` documents the methods."""

    name, title = "coreml", "Core ML"
    extra: str | None = None
    target = apple_tools.TARGET
    package_suffix = apple_tools.PACKAGE_SUFFIX
    compiler: Compiler | None = Compiler(
        apple_tools.COMPILED_SUFFIX, apple_tools.find_compiler, apple_tools.require_xcrun, apple_tools.compile_package
    )
    has_clients = True
    libraries: tuple[str, ...] = ("coremltools", "numpy", "protobuf", "torch")
    program_bytes = 45_000
    maps_weights = True

    require_platform = staticmethod(apple_tools.require_supported_platform)

    def holds(self, stored: Format) -> bool:
        return True

    def convert(
        self, traced: TracedGraph, names: Mapping[str, str], scratch: Path, is_builtin: bool, sizes: Mapping[str, int]
    ) -> Converted:
        from vpack.backends.coreml.convert import convert

        return convert(traced, names, scratch, is_builtin, sizes)

    def weight_uses(self, functions: Iterable[Converted]) -> dict[str, set[str]]:
        from vpack.backends.coreml.convert import weight_uses

        return weight_uses(functions)

    def compression_overhead(self, functions: int) -> int:
        # Two more blobs with their headers and padding, and in each function the operations that decode them.
        return 3 * 128 + 512 * functions

    def save(
        self, path: Path, functions: Sequence[PackageFunction], weights: Stored, metadata: Mapping[str, str]
    ) -> None:
        from vpack.backends.coreml.save import save_package

        # A quantized embedding lookup aborts on the GPU, so the package says where it may run.
        save_package(path, functions, weights, {**metadata, "compute_units": self.target.compute_units})

    def runtimes(self) -> tuple[str, ...]:
        return ("portable", "native") if apple_tools.has_core_ml() else ("portable",)

    def open(self, path: Path, runtime: str, pool: WeightPool | None = None, compiled: Path | None = None) -> Program:
        from vpack.backends.coreml.interpreter import PortableProgram
        from vpack.backends.coreml.native import NativeProgram
        from vpack.backends.coreml.package import Package

        if runtime not in ("portable", "native"):
            raise InputError(f"there is no runtime {runtime!r}; {suggest(runtime, ('portable', 'native'))}")
        return PortableProgram(Package(path), pool) if runtime == "portable" else NativeProgram(path, compiled)

    def read_weight(self, program: Program, name: str) -> Array | None:
        from vpack.backends.coreml.convert import variable_name
        from vpack.backends.coreml.interpreter import PortableProgram

        return cast(PortableProgram, program).constant(variable_name(name))

    def scalars(self, program: Program, function: str, epsilon: float, factors: Sequence[float]) -> Iterable[Scalar]:
        from vpack.backends.coreml.index import FunctionGraph
        from vpack.backends.coreml.lint.arithmetic import scalars

        return scalars(FunctionGraph(function, cast("Package", program.package).functions[function]), epsilon, factors)

    def lint(self, program: Program) -> tuple[Finding, ...]:
        from vpack.backends.coreml.index import index_package
        from vpack.backends.coreml.lint import lint

        return lint(index_package(cast("Package", program.package)))

    def estimate_memory(self, program: Program) -> PackageMemory:
        from vpack.backends.coreml.index import index_package
        from vpack.backends.coreml.memory import estimate_memory

        return estimate_memory(index_package(cast("Package", program.package)))

    def estimate_call(self, program: Program, function: str, shapes: Mapping[str, tuple[int, ...]]) -> CallEstimate:
        from vpack.backends.coreml.memory.walk import estimate_call

        package = cast("Package", program.package)
        return estimate_call(package.functions[function], package.interfaces[function], shapes)

    def inspect(self, path: Path) -> PackageInfo:
        from vpack.backends.coreml.inspection import inspect_package

        return inspect_package(path)
