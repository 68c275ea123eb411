"""The native runtime: Core ML itself on the CPU, through coremltools. It needs macOS."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vpack.backends.coreml import apple_tools
from vpack.backends.coreml.compat import import_coremltools, keep_alive, load_ml_model
from vpack.backends.coreml.package import Package
from vpack.backends.running import BaseFunction, LazyProgram
from vpack.errors import InputError, PackageError, RunError
from vpack.types import Array


class NativeProgram(LazyProgram[Package]):
    """A package run by Core ML: compiled on loading, or from the `compiled` model that was made of it."""

    runtime = "native"

    def __init__(self, package: Path, compiled: Path | None = None) -> None:
        if not apple_tools.has_core_ml():
            raise InputError("the native runtime needs Core ML, on macOS 15 or later; use the portable runtime here")
        apple_tools.require_supported_platform()
        if compiled is not None and not compiled.is_dir():
            raise PackageError(f"{compiled}: no such compiled model; run `vpack compile` on the release")
        super().__init__(Package(package))
        self._compiled = compiled
        self._coremltools = import_coremltools()  # here, since functions are loaded from the gates' threads

    def _load(self, name: str) -> "NativeFunction":
        ct = self._coremltools
        # Core ML refuses a function name for a model that describes no functions.
        function_name = name if self.package.spec.description.functions else None
        options = {"compute_units": ct.ComputeUnit[apple_tools.TARGET.compute_units], "function_name": function_name}
        try:
            if self._compiled:
                return NativeFunction(self.package, name, ct.models.CompiledMLModel(str(self._compiled), **options))
            return NativeFunction(self.package, name, load_ml_model(self.package.path, options))
        except InputError:  # no disk space for the copy: not a failure of Core ML
            raise
        except Exception as error:  # coremltools raises bare Exceptions too
            path = self._compiled or self.package.path
            raise PackageError(f"{path}: Core ML cannot load {name!r}: {error}") from error


class NativeFunction(BaseFunction):
    """One function of a package, behind the same input checks as in the portable runtime."""

    def __init__(self, package: Package, name: str, model: Any) -> None:
        super().__init__(package, name)
        self._interface, self._model = package.interfaces[name], model
        self._lock = threading.Lock()  # an MLModel takes one prediction at a time

    def _run(self, calls: Sequence[Mapping[str, Array]]) -> tuple[list[dict[str, Array]], None]:
        return [self._predict(self._interface.check(inputs)) for inputs in calls], None

    def _predict(self, given: Mapping[str, Array]) -> dict[str, Array]:
        # Core ML wraps the buffers that it is given, and asks for writable ones.
        copies = {name: value.copy() for name, value in given.items()}
        passed = dict(copies)  # coremltools puts converted arrays into it
        with self._lock:
            try:
                predicted = self._model.predict(passed)
                outputs = {
                    spec.name: np.array(predicted[spec.name], spec.dtype, order="C") for spec in self.signature.outputs
                }
            except Exception as error:
                raise RunError(f"Core ML failed: {error}") from error
            finally:
                keep_alive(passed.values())
        for name, value in given.items():
            if not np.array_equal(copies[name], value):  # in an app, this would spoil a shared snapshot
                raise RunError(f"Core ML changed the input {name!r}")
        return outputs
