"""Rules on what the description promises, against what the program does."""

from collections.abc import Iterator

from vpack.contracts.graph import Axis, TensorSpec
from vpack.coreml.rules.finding import Finding
from vpack.coreml.survey import Survey
from vpack.runtime.description import ARRAY_DTYPES
from vpack.runtime.values import Constant, ValueType

# The upper bound that coremltools makes up for a flexible size that nobody stated.
_STAND_IN_BOUND = 2


def description_against_program(survey: Survey) -> Iterator[Finding]:
    for function, interface in survey.package.interfaces.items():
        types = survey.package.functions[function].types
        for spec in interface.signature.inputs + interface.signature.outputs:
            declared = types[spec.name]
            if spec.dtype not in ARRAY_DTYPES or declared.shape is None:
                continue
            both = f"{spec.name!r} is described as {spec.describe()}, but the program has {declared}"
            sizes = list(zip(spec.shape, declared.shape, strict=False))
            if _conflict(spec, declared):
                yield Finding("interface", "error", f"{both}; convert the model again", function)
            elif any(isinstance(size, Axis) and actual is not None for size, actual in sizes):
                message = f"{both}; take sizes from the tensors while tracing, not from Python numbers"
                yield Finding("baked-length", "error", message, function)
            elif spec in interface.signature.inputs and None in declared.shape:
                if spec.name not in interface.ranged and spec.name not in interface.enumerated:
                    yield Finding("lost-range", "error", f"{both}; state its range when converting", function)
                elif Axis("", 1, _STAND_IN_BOUND) in spec.shape:
                    message = (
                        f"{spec.name!r} is {spec.describe()}, the range that coremltools gives a size when it "
                        "converts a program again; if that is not meant, restate the inputs"
                    )
                    yield Finding("lost-range", "warning", message, function)


def _conflict(spec: TensorSpec, declared: ValueType) -> bool:
    shape = declared.shape or ()
    if spec.dtype != declared.element.name:
        return True
    if len(spec.shape) != len(shape):
        return bool(shape) or spec.shape != (1,)  # a scalar is described as [1]
    return any(isinstance(a, int) and b not in (None, a) for a, b in zip(spec.shape, shape, strict=True))


def fixed_reshapes(survey: Survey) -> Iterator[Finding]:
    # A warning, since coremltools also writes "unknown" for some sizes that never vary.
    for flow in survey.flows.values():
        for operation in flow.operations:
            shape = flow.given(operation, "shape") if operation.type == "reshape" else None
            if not isinstance(shape, Constant) or shape.stored.dtype.kind != "i" or (shape.stored < 1).any():
                continue
            for argument in operation.inputs.get("x", ()):
                if argument in flow.types and None in (flow.types[str(argument)].shape or ()):
                    message = (
                        f"{operation.name!r} reshapes {flow.types[str(argument)]} to the fixed shape "
                        f"{shape.stored[:8].tolist()}; use -1 for the flexible size"
                    )
                    yield Finding("baked-length", "warning", message, flow.name)


def mixed_shapes(survey: Survey) -> Iterator[Finding]:
    for function, interface in survey.package.interfaces.items():
        if interface.ranged and interface.enumerated:
            message = (
                f"{interface.ranged[0]!r} has a range and {next(iter(interface.enumerated))!r} has enumerated "
                "shapes, which together abort Core ML; use one kind"
            )
            yield Finding("mixed-shapes", "error", message, function)
