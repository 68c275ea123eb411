"""The small constants of vpack's own graphs, read back like the weights.

A wrong epsilon or scale can stay under the tolerance in every call that is tried, and pass it in the next.
"""

from collections.abc import Iterator

import numpy as np

from vpack.contracts.model import ModelConfig
from vpack.coreml.survey import Flow
from vpack.gates.saved import SavedPackages
from vpack.release.report import Check
from vpack.runtime.mil import Operation
from vpack.runtime.values import Constant

_RSQRT_EPSILON = 1e-12  # what coremltools gives every rsqrt


def constants_check(saved: SavedPackages, config: ModelConfig) -> Check:
    """Hold each norm's epsilon, and each factor of attention, to the value that the model calls for."""
    from vpack.model.attention import MASKED_SCORE

    wrong, count = [], 0
    for graph, runner in saved.runners.items():
        for role, function in runner.functions.items():
            flow = Flow(function, runner.program.package.functions[function])
            for operation, what, found, allowed in _constants(flow, config, MASKED_SCORE):
                count += 1
                if np.float32(found) not in np.array(allowed, np.float32):
                    wrong.append(f"the {what} of {operation.name} in {graph}/{role} is {found:g}, not {allowed[0]:g}")
    return Check(
        "constants read back", against="the config", error=next(iter(wrong), None), figures={"constants": count}
    )


def _constants(flow: Flow, config: ModelConfig, mask: float) -> Iterator[tuple[Operation, str, float, list[float]]]:
    for operation in flow.operations:
        if operation.type == "layer_norm":
            yield operation, "epsilon", _scalar(flow, operation, "epsilon") or 0, [config.norm_eps]
        elif operation.type == "rsqrt":
            mean = flow.given(operation, "x")
            added = _scalar(flow, mean, "y") if isinstance(mean, Operation) and mean.type == "add" else None
            yield operation, "epsilon", added or 0, [config.norm_eps]
            yield operation, "own epsilon", _scalar(flow, operation, "epsilon") or 0, [_RSQRT_EPSILON, 0]
        elif operation.type == "mul" and (factor := _scalar(flow, operation, "y")) is not None:
            yield operation, "factor", factor, [config.head_dim**-0.5, mask]


def _scalar(flow: Flow, operation: Operation, parameter: str) -> float | None:
    source = flow.given(operation, parameter)
    is_float = isinstance(source, Constant) and source.type.shape == () and source.stored.dtype.kind == "f"
    return float(source.stored[0]) if isinstance(source, Constant) and is_float else None
