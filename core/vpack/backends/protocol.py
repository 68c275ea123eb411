"""What a back end must offer. The rest of vpack knows a package format only through this."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

from vpack.types import Array, Encoded, Format, Signature, TensorSpec, TracedGraph

Stored: TypeAlias = Mapping[str, Array | Encoded]
"""The weights to save, by name: each in FP32, or compressed."""
Severity: TypeAlias = Literal["error", "warning", "note"]


class WeightPool:
    """A cache of decoded weights, which the packages opened with it share. It evicts nothing."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, Array] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = decode()
            return self._arrays[key]


@dataclass
class Usage:
    """Counters for the calls that it is passed to. Give each thread its own.

    `multiply_adds` covers the matrix products, and becomes None once a runtime cannot count them.
    """

    calls: int = 0
    multiply_adds: int | None = 0
    bytes_in: int = 0
    bytes_out: int = 0

    def record(
        self, inputs: Sequence[Mapping[str, Array]], outputs: Sequence[Mapping[str, Array]], multiply_adds: int | None
    ) -> None:
        """Add finished calls to the counters."""
        self.calls += len(inputs)
        self.bytes_in += sum(value.nbytes for call in inputs for value in call.values())
        self.bytes_out += sum(value.nbytes for call in outputs for value in call.values())
        if self.multiply_adds is not None:
            self.multiply_adds = None if multiply_adds is None else self.multiply_adds + multiply_adds


class Function(Protocol):
    """A loaded function. It keeps nothing between calls, changes no input, and may be called from any thread."""

    @property
    def signature(self) -> Signature:
        """The inputs and outputs that the package declares."""

    def run(self, inputs: Mapping[str, Array], usage: Usage | None = None) -> dict[str, Array]:
        """Run one call. The caller may keep or change the outputs."""

    def run_many(self, calls: Sequence[Mapping[str, Array]], usage: Usage | None = None) -> list[dict[str, Array]]:
        """Run independent calls, and return their outputs in order."""


class SavedPackage(Protocol):
    """What a package on disk declares, whatever its format."""

    @property
    def path(self) -> Path: ...

    @property
    def signatures(self) -> Mapping[str, Signature]:
        """By function name."""

    @property
    def default_function(self) -> str: ...


class Program(Protocol):
    """A package, opened by a runtime."""

    @property
    def runtime(self) -> str:
        """Which runtime: "portable", "native" or "coreai"."""

    @property
    def package(self) -> SavedPackage: ...

    def function(self, name: str | None = None) -> Function:
        """Return the named function, or the default one. It is loaded on first use, and cached."""


@dataclass(frozen=True)
class Finding:
    """A lint result. An error is a fault wherever the package runs; a warning may be one, or wastes bytes.

    `function` is None for what concerns the whole package, or several functions, which the message then names.
    """

    rule: str
    severity: Severity
    message: str
    function: str | None = None


def each_once(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Join what several functions have alike, so that every listing and count of a package's findings agrees."""
    functions: dict[Finding, dict[str, None]] = {}
    for finding in findings:
        functions.setdefault(replace(finding, function=None), {})[finding.function or ""] = None
    return tuple(
        replace(finding, message=f"{finding.message} (in {', '.join(names)})")
        if len(names) > 1
        else replace(finding, function=next(iter(names)) or None)
        for finding, names in functions.items()
    )


@dataclass(frozen=True)
class FunctionInfo:
    """One function. `operations` counts each type, the commonest first, nested blocks included."""

    name: str
    opset: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    states: tuple[TensorSpec, ...]
    enumerated_shapes: dict[str, tuple[tuple[int, ...], ...]]
    operations: dict[str, int]
    minimum_os: str
    """What the operation set needs, such as "iOS 18"."""


@dataclass(frozen=True)
class TensorInfo:
    """One stored tensor. `dtype` and `shape` are those after decoding; `bytes` includes scales and palettes."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    encoding: str
    bytes: int
    bits_per_weight: float
    functions: tuple[str, ...]
    used_by: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CallEstimate:
    """One call's memory in bytes, without the weights. It is worked out from the program, and never measured."""

    shapes: dict[str, tuple[int, ...]]
    """Those of the flexible inputs."""
    peak: int
    """The most that is live at once. The inputs are live throughout."""
    inputs: int
    outputs: int
    caches: int
    """The part of `inputs` and `outputs` that is keys and values, or a state."""
    largest_tensor: tuple[int, ...]
    """The shape of the largest tensor that the call makes."""
    multiply_adds: int | None
    """None if the function has an operation whose work is unknown."""


@dataclass(frozen=True)
class FunctionMemory:
    """A function at its default shapes, and with every axis at its bound. `reason` says why either is None."""

    typical: CallEstimate | None
    largest: CallEstimate | None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class PackageMemory:
    """A package's estimated memory. `stored` and `decoded` are the bytes of its weights."""

    stored: int
    decoded: int
    functions: dict[str, FunctionMemory]


@dataclass(frozen=True)
class PackageInfo:
    """A whole package. `bytes` is the size of all its files; `tensors` has the largest first."""

    path: str
    bytes: int
    specification_version: int
    default_function: str
    functions: tuple[FunctionInfo, ...]
    tensors: tuple[TensorInfo, ...]
    metadata: dict[str, str]
    findings: tuple[Finding, ...]
    memory: PackageMemory


@dataclass(frozen=True)
class Target:
    minimum_ios: int
    compute_units: str


@dataclass(frozen=True)
class Converted:
    """One function in the back end's own format, without its weights.

    So one conversion serves every recipe, and the FP32 package that the gates run is the program that ships.
    """

    program: bytes
    constants: Mapping[str, bytes]
    """Any tensors that are not among the bundle's weights, under keys that can name files."""


@dataclass(frozen=True)
class PackageFunction:
    name: str
    converted: Converted
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)


class Scalar(NamedTuple):
    """A float constant of a saved program, with the values that it may have. The first is the usual one."""

    description: str
    value: float
    allowed: Sequence[float]


@dataclass
class Compiler:
    """The tool that turns a package into the model that an app bundles."""

    suffix: str
    find: Callable[[], str | None]
    """Gives its path, if this machine has it."""
    require: Callable[[], None]
    """Fails early on a machine that cannot have it."""
    compile: Callable[[Path, Path], Path]
    """Compiles a package into an empty folder, without changing the package, and returns the model."""


class Backend(Protocol):
    """One package format. Importing a back end must be quick, as reading a config loads no NumPy."""

    name: str
    """As `--backend` takes it."""
    title: str
    extra: str | None
    """The extra that installs its libraries, if they are optional."""
    target: Target
    package_suffix: str
    compiler: Compiler | None
    """None where an app bundles the package itself."""
    has_clients: bool
    """Whether the Swift library, and the apps for which plugins write client documents, load this format."""
    libraries: tuple[str, ...]
    """The distributions whose versions decide what converting gives."""
    program_bytes: int
    """An upper bound on one function's program size for each layer, and for the part outside the layers."""
    maps_weights: bool
    """Whether phones are known to map its weights from their file, which iOS does not count against an app."""

    def require_platform(self) -> None:
        """Refuse a machine on which the converter cannot work."""

    def holds(self, stored: Format) -> bool:
        """Tell whether a package may store a weight in this format."""

    def convert(
        self, traced: TracedGraph, names: Mapping[str, str], scratch: Path, is_builtin: bool, sizes: Mapping[str, int]
    ) -> Converted:
        """Convert a function, or raise `PackageError`.

        `names` is from `name_by_content`, and `sizes` gives a typical size of each flexible axis. `is_builtin` is True
        for a graph of vpack's own decoder, and False for a plugin's graph or an author's module.
        """

    def weight_uses(self, functions: Iterable[Converted]) -> dict[str, set[str]]:
        """Tell how the programs use each of their weights: as LINEAR, as LOOKUP, or as some other parameter."""

    def compression_overhead(self, functions: int) -> int:
        """Give the most bytes that compressing one tensor adds to a package, besides its data."""

    def save(
        self, path: Path, functions: Sequence[PackageFunction], weights: Stored, metadata: Mapping[str, str]
    ) -> None:
        """Write a package, with the same bytes each time."""

    def runtimes(self) -> tuple[str, ...]:
        """List the runtimes that work here. The gates use the first, and the last is the default elsewhere."""

    def open(self, path: Path, runtime: str, pool: WeightPool | None = None, compiled: Path | None = None) -> Program:
        """Open a package, or the `compiled` model that was made of it."""

    def read_weight(self, program: Program, name: str) -> Array | None:
        """Give a weight as the gates' runtime decodes it, or None if the package does not store it."""

    def scalars(self, program: Program, function: str, epsilon: float, factors: Sequence[float]) -> Iterable[Scalar]:
        """Find the epsilon of each norm and each constant factor, in a function that vpack traced."""

    def lint(self, program: Program) -> tuple[Finding, ...]:
        """Find known faults: errors first, then warnings, then notes."""

    def estimate_memory(self, program: Program) -> PackageMemory:
        """Estimate the memory of the weights and of each function's calls, without running or decoding anything."""

    def estimate_call(self, program: Program, function: str, shapes: Mapping[str, tuple[int, ...]]) -> CallEstimate:
        """Estimate one call, given the shape of every input, or raise `NoEstimateError`."""

    def inspect(self, path: Path) -> PackageInfo:
        """Describe and lint any package of this format, even one that cannot be run."""
