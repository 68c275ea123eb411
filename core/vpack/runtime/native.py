"""The native runtime: Core ML itself on the CPU, through coremltools. It needs macOS."""

import platform
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vpack.contracts.arrays import Array
from vpack.errors import InputError, PackageError, RunError
from vpack.runtime.package import Package
from vpack.runtime.protocol import Usage
from vpack.runtime.quiet import quiet_coremltools

# The kernel of macOS 15. A Python built for an old SDK is told that every macOS is 10.16.
_FIRST_DARWIN = 24


def has_core_ml() -> bool:
    """Whether this machine has a Core ML that loads programs for iOS 18."""
    return sys.platform == "darwin" and int(platform.release().partition(".")[0]) >= _FIRST_DARWIN


class NativeProgram:
    """A package run by Core ML: compiled on loading, or from the `compiled` model that was made of it."""

    runtime = "native"

    def __init__(self, package: Path, compiled: Path | None = None) -> None:
        if not has_core_ml():
            raise InputError("the native runtime needs Core ML, on macOS 15 or later; use the portable runtime here")
        if compiled is not None and not compiled.is_dir():
            raise PackageError(f"{compiled}: no such compiled model; run `vpack compile` on the release")
        self.package = Package(package)
        self._compiled = compiled
        self._functions: dict[str, NativeFunction] = {}
        self._lock = threading.Lock()

    def function(self, name: str | None = None) -> "NativeFunction":
        """The function of that name, or the default one. It is loaded on first use, and kept."""
        name = self.package.function_name(name)
        with self._lock:
            if name not in self._functions:
                self._functions[name] = NativeFunction(self.package, name, self._load(name))
            return self._functions[name]

    def _load(self, name: str) -> Any:
        with quiet_coremltools():
            import coremltools as ct  # takes seconds

        path = self._compiled or self.package.path
        load = ct.models.CompiledMLModel if self._compiled else ct.models.MLModel
        # Core ML refuses a function name for a model that describes no functions.
        function_name = name if self.package.spec.description.functions else None
        try:
            return load(str(path), compute_units=ct.ComputeUnit.CPU_ONLY, function_name=function_name)
        except Exception as error:  # coremltools raises bare Exceptions too
            raise PackageError(f"{path}: Core ML cannot load {name!r}: {error}") from error


class NativeFunction:
    """One function of a package, behind the same input checks as in the portable runtime."""

    def __init__(self, package: Package, name: str, model: Any) -> None:
        self._interface, self._model = package.interfaces[name], model
        self.signature = self._interface.signature
        self._label = f"{package.path.name}, function {name!r}"
        self._lock = threading.Lock()  # an MLModel takes one prediction at a time

    def run(self, inputs: Mapping[str, Array], usage: Usage | None = None) -> dict[str, Array]:
        """The outputs of one call, which are the caller's to keep or change."""
        try:
            given = self._interface.check(inputs)
        except RunError as error:
            raise RunError(f"{self._label}: {error}") from None
        # Core ML wraps the buffers that it is given, and asks for writable ones.
        copies = {name: value.copy() for name, value in given.items()}
        with self._lock:
            try:
                predicted = self._model.predict(dict(copies))
                outputs = {
                    spec.name: np.array(predicted[spec.name], spec.dtype, order="C") for spec in self.signature.outputs
                }
            except Exception as error:
                raise RunError(f"{self._label}: Core ML failed: {error}") from error
        for name, value in given.items():
            if not np.array_equal(copies[name], value):  # in an app, this would spoil a shared snapshot
                raise RunError(f"{self._label}: Core ML changed the input {name!r}")
        if usage is not None:
            usage.record([inputs], [outputs], None)
        return outputs

    def run_many(self, calls: Sequence[Mapping[str, Array]], usage: Usage | None = None) -> list[dict[str, Array]]:
        """The outputs of independent calls, one after another."""
        return [self.run(inputs, usage) for inputs in calls]
