"""A graph of a saved package, called by role and with vpack's input names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from vpack.contracts.arrays import Array
from vpack.contracts.graph import Axis, Signature
from vpack.contracts.model import ModelConfig
from vpack.errors import RunError
from vpack.graphs.signatures import graph_signature
from vpack.runtime import Program, Usage

Call = Mapping[str, Any]
"""Inputs by name. Lists of whole numbers become int32 arrays; arrays are passed as they are."""

_promised = lru_cache(64)(graph_signature)


@dataclass(frozen=True)
class GraphRunner:
    graph: str
    config: ModelConfig
    program: Program
    functions: Mapping[str, str]
    """For each role, the function's name in the package."""
    renamed_inputs: Mapping[str, str] = field(default_factory=dict)

    def signature(self, role: str = "main") -> Signature:
        """As the package declares it, with the app's input names."""
        return self.program.package.signatures[self.functions[role]]

    def run(self, role: str, call: Call, usage: Usage | None = None) -> dict[str, Array]:
        inputs = self._inputs(call)
        outputs = self.program.function(self.functions[role]).run(inputs, usage)
        self._check_shapes(role, inputs, outputs)
        return outputs

    def run_many(self, role: str, calls: Sequence[Call], usage: Usage | None = None) -> list[dict[str, Array]]:
        """Independent calls, which the portable runtime runs side by side."""
        inputs = list(map(self._inputs, calls))
        results = self.program.function(self.functions[role]).run_many(inputs, usage)
        for given, outputs in zip(inputs, results, strict=True):
            self._check_shapes(role, given, outputs)
        return results

    def _check_shapes(self, role: str, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """A package cannot say that an output is as long as an input, so no runtime checks that."""
        signature = _promised(self.config, self.graph, role)
        sizes: dict[int | Axis, int] = {}
        for tensor in signature.inputs:
            sizes.update(
                zip(tensor.shape, inputs[self.renamed_inputs.get(tensor.name, tensor.name)].shape, strict=True)
            )
        for tensor in signature.outputs:
            wanted = [sizes[size] if isinstance(size, Axis) else size for size in tensor.shape]
            if (found := list(outputs[tensor.name].shape) if tensor.name in outputs else "missing") != wanted:
                raise RunError(f"the output {tensor.name!r} of {self.graph}/{role} is {found}, not {wanted}")

    def _inputs(self, call: Call) -> dict[str, Array]:
        inputs = {
            self.renamed_inputs.get(name, name): value if isinstance(value, np.ndarray) else np.array(value, np.int32)
            for name, value in call.items()
        }
        for name, value in inputs.items():
            # coremltools makes each look-up count a negative index from the end, so the program would not object.
            if value.dtype.kind == "i" and (least := value.min(initial=0)) < 0:
                raise RunError(f"{name!r} holds {least}; ids, positions and lengths start at 0")
        return inputs
