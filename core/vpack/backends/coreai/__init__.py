"""The Core AI back end: .aimodel packages, run by Apple's own runtime on this machine's CPU.

Methods import lazily: importing the back end loads none of Apple's libraries, which are optional.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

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
    Target,
    WeightPool,
)
from vpack.errors import InputError
from vpack.extras import require_extra
from vpack.types import Array, Format, TracedGraph

if TYPE_CHECKING:
    from vpack.backends.coreai.package import AIPackage
    from vpack.backends.coreai.runtime import AIRuntimeProgram


class CoreAI:
    """`vpack.backends.protocol.Backend` documents the methods."""

    name, title = "coreai", "Core AI"
    extra: str | None = "coreai"
    target = Target(minimum_ios=27, compute_units="CPU_ONLY")
    package_suffix = ".aimodel"
    compiler: Compiler | None = None
    has_clients = False
    libraries: tuple[str, ...] = ("coreai-core", "coreai-torch", "numpy", "torch")
    program_bytes = 12_000
    maps_weights = False

    def require_platform(self) -> None:
        require_extra("coreai", "the Core AI back end")

    def holds(self, stored: Format) -> bool:
        return stored.bits != 3  # Apple's converter never writes 3-bit indices, so no device is known to read them

    def convert(
        self, traced: TracedGraph, names: Mapping[str, str], scratch: Path, is_builtin: bool, sizes: Mapping[str, int]
    ) -> Converted:
        from vpack.backends.coreai.convert import convert

        return convert(traced, names, sizes)

    def weight_uses(self, functions: Iterable[Converted]) -> dict[str, set[str]]:
        from vpack.backends.coreai.convert import weight_uses

        return weight_uses(functions)

    def compression_overhead(self, functions: int) -> int:
        # Two more blobs with their names, types and padding, and in each function the operations that decode them.
        return 384 + 128 * functions

    def save(
        self, path: Path, functions: Sequence[PackageFunction], weights: Stored, metadata: Mapping[str, str]
    ) -> None:
        from vpack.backends.coreai.save import save_package

        save_package(path, functions, weights, {**metadata, "compute_units": self.target.compute_units})

    def runtimes(self) -> tuple[str, ...]:
        return ("coreai",)

    def open(self, path: Path, runtime: str, pool: WeightPool | None = None, compiled: Path | None = None) -> Program:
        if runtime not in self.runtimes():
            raise InputError(f"{path}: the runtime {runtime!r} does not run Core AI packages; choose coreai")
        require_extra("coreai", f"{path}: a Core AI package")
        from vpack.backends.coreai.package import AIPackage
        from vpack.backends.coreai.runtime import AIRuntimeProgram

        return AIRuntimeProgram(AIPackage(path))

    def read_weight(self, program: Program, name: str) -> Array | None:
        return cast("AIRuntimeProgram", program).weight(name)

    def scalars(self, program: Program, function: str, epsilon: float, factors: Sequence[float]) -> Iterable[Scalar]:
        from vpack.backends.coreai.lint import scalars

        return scalars(cast("AIPackage", program.package), function, epsilon, factors)

    def lint(self, program: Program) -> tuple[Finding, ...]:
        from vpack.backends.coreai.lint import lint

        return lint(cast("AIPackage", program.package))

    def estimate_memory(self, program: Program) -> PackageMemory:
        from vpack.backends.coreai.memory import estimate_memory

        return estimate_memory(cast("AIPackage", program.package))

    def estimate_call(self, program: Program, function: str, shapes: Mapping[str, tuple[int, ...]]) -> CallEstimate:
        from vpack.backends.coreai.memory import estimate_call

        return estimate_call(cast("AIPackage", program.package), function, shapes)

    def inspect(self, path: Path) -> PackageInfo:
        require_extra("coreai", f"{path}: a Core AI package")
        from vpack.backends.coreai.inspection import inspect_package

        return inspect_package(path, f"iOS {self.target.minimum_ios}")
