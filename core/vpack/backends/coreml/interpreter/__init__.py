"""The portable runtime: a saved package, run with NumPy on any machine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from vpack.backends.coreml.description import ARRAY_DTYPES
from vpack.backends.coreml.interpreter import ops  # noqa: F401  (fills the table of kernels)
from vpack.backends.coreml.interpreter.kernels import FAULTS, label
from vpack.backends.coreml.interpreter.plan import FunctionWeights, Instruction, make_plan
from vpack.backends.coreml.package import Package
from vpack.backends.protocol import WeightPool
from vpack.backends.running import BaseFunction, LazyProgram
from vpack.errors import PackageError, RunError
from vpack.types import Array


class PortableProgram(LazyProgram[Package]):
    """A package whose functions share their decoded weights."""

    runtime = "portable"

    def __init__(self, package: Package, pool: WeightPool | None = None) -> None:
        super().__init__(package)
        store = pool or WeightPool()
        self._weights = {
            name: FunctionWeights(package, package.functions[name], store, by_content=pool is not None)
            for name in package.signatures
        }

    def _load(self, name: str) -> "PortableFunction":
        with self._loading(name):
            return PortableFunction(self.package, name, self._weights[name])

    def constant(self, name: str) -> Array | None:
        """Return a constant or a decoded weight by name, read-only, or None if no function has it."""
        for function, weights in self._weights.items():
            if name in weights:
                with self._loading(function):
                    return weights.value(name)
        return None

    @contextmanager
    def _loading(self, function: str) -> Iterator[None]:
        try:
            yield
        except PackageError as error:
            raise PackageError(f"{self.package.path}: cannot load {function!r}: {error}") from error
        for file in self.package.weight_files.values():
            file.release()


class PortableFunction(BaseFunction):
    def __init__(self, package: Package, name: str, weights: FunctionWeights) -> None:
        super().__init__(package, name)
        self._interface, body = package.interfaces[name], package.functions[name]
        self._types = {variable: body.types[variable] for variable in body.inputs + body.outputs}
        if self._interface.states:
            raise PackageError(f"the portable runtime has no states, such as {self._interface.states[0].name!r}")
        for spec in self.signature.inputs + self.signature.outputs:
            if spec.dtype not in ARRAY_DTYPES:
                raise PackageError(f"the portable runtime takes only arrays, and {spec.name!r} is {spec.dtype}")
            if spec.dtype != (actual := self._types[spec.name].element.name):
                raise PackageError(f"{spec.name!r} is described as {spec.dtype}, but the program has {actual}")
        self._plan = make_plan(body, weights)

    def _run(self, calls: Sequence[Mapping[str, Array]]) -> tuple[list[dict[str, Array]], int]:
        """Run the calls together, one operation at a time, so that each weight is read once for all."""
        frames = [self._start(inputs) for inputs in calls]
        with np.errstate(all="ignore"):
            multiply_adds = _execute(self._plan.steps, frames)
        return [self._finish(frame) for frame in frames], multiply_adds

    def _start(self, inputs: Mapping[str, Array]) -> list[Any]:
        frame = list(self._plan.slots)
        for name, value in self._interface.check(inputs).items():
            if not (declared := self._types[name]).allows(value.shape):
                raise RunError(f"{name!r} has the shape {list(value.shape)}, but the program declares {declared}")
            frame[self._plan.inputs[name]] = value
        return frame

    def _finish(self, frame: list[Any]) -> dict[str, Array]:
        outputs: dict[str, Array] = {}
        for spec in self.signature.outputs:
            value = np.asarray(frame[self._plan.outputs[spec.name]], order="C")
            # Inputs and weights are read-only, and so is each view of them.
            shared = not value.flags.writeable or any(np.may_share_memory(value, v) for v in outputs.values())
            outputs[spec.name] = value.copy() if shared else value
        return outputs


def _execute(steps: Sequence[Instruction], frames: list[list[Any]]) -> int:
    """Run the steps on each frame of slots, and count the multiply-adds."""
    multiply_adds, several = 0, len(frames) > 1
    for operation, kernel, fetch, results, dtype, declared, dead, joinable in steps:
        try:
            joined = None
            if joinable and several and kernel.together:
                joined = iter(kernel.together([fetch(frame)[0] for frame in frames], *fetch(frames[0])[1:]))
            for frame in frames:
                value = next(joined) if joined else kernel.run(*fetch(frame))
                if kernel.multiply_adds:
                    multiply_adds += kernel.multiply_adds(value, *fetch(frame))
                if type(value) is list:
                    for slot, part in zip(results, value, strict=True):
                        frame[slot] = part
                    value = value[0]
                    del part  # a view, which would keep its whole source alive
                else:
                    (slot,) = results
                    frame[slot] = value
                if value.dtype != dtype:
                    raise ValueError(f"the result is {value.dtype}, but the program declares {dtype}")
                if not declared.allows(value.shape):  # Core ML compiles from these types
                    raise ValueError(f"the result is of shape {list(value.shape)}, but the program declares {declared}")
                for slot in dead:
                    frame[slot] = None
        except FAULTS as error:
            raise RunError(f"{label(operation)}: {error}") from error
    return multiply_adds
