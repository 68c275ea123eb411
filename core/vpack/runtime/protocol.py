"""What every runtime offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from vpack.contracts.arrays import Array
from vpack.contracts.graph import Signature
from vpack.runtime.package import Package


@dataclass
class Usage:
    """The work of the calls that it was passed to. Give each thread its own.

    `multiply_adds` covers the matrix products, and turns None once a runtime cannot count them.
    """

    calls: int = 0
    multiply_adds: int | None = 0
    bytes_in: int = 0
    bytes_out: int = 0

    def record(
        self,
        inputs: Sequence[Mapping[str, Array]],
        outputs: Sequence[Mapping[str, Array]],
        multiply_adds: int | None,
    ) -> None:
        """Add some finished calls."""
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
        """The outputs of one call, which are the caller's to keep or change."""

    def run_many(self, calls: Sequence[Mapping[str, Array]], usage: Usage | None = None) -> list[dict[str, Array]]:
        """The outputs of independent calls, in order."""


class Program(Protocol):
    """A package, opened by a runtime."""

    @property
    def runtime(self) -> str:
        """Which runtime: "portable" or "native"."""

    @property
    def package(self) -> Package:
        """The package that it runs."""

    def function(self, name: str | None = None) -> Function:
        """The function of that name, or the default one. It is loaded on first use, and kept."""
