"""Rules that compare the declared shapes with what the program does."""

from collections.abc import Iterator
from itertools import zip_longest

from vpack.backends.coreml.description import ARRAY_DTYPES
from vpack.backends.coreml.index import FunctionGraph, PackageIndex
from vpack.backends.coreml.mil import Operation
from vpack.backends.coreml.values import Constant, ValueType
from vpack.backends.protocol import Finding
from vpack.types import Axis, TensorSpec

# The upper bound that coremltools makes up for a flexible size that nobody stated.
_DEFAULT_UPPER_BOUND = 2
_BROADCASTING = frozenset(["add", "sub", "mul", "real_div", "maximum", "minimum", "select"])


def description_against_program(index: PackageIndex) -> Iterator[Finding]:
    for function, interface in index.package.interfaces.items():
        types = index.package.functions[function].types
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
                elif Axis("", 1, _DEFAULT_UPPER_BOUND) in spec.shape:
                    message = (
                        f"{spec.name!r} is {spec.describe()}, which coremltools makes up for a flexible size whose "
                        "range it was not told; if that is not meant, give `ct.convert` the input with a `RangeDim`"
                    )
                    yield Finding("lost-range", "warning", message, function)


def _conflict(spec: TensorSpec, declared: ValueType) -> bool:
    shape = declared.shape or ()
    if spec.dtype != declared.element.name:
        return True
    if len(spec.shape) != len(shape):
        return bool(shape) or spec.shape != (1,)  # a scalar is described as [1]
    return any(isinstance(a, int) and b not in (None, a) for a, b in zip(spec.shape, shape, strict=True))


def fixed_reshapes(index: PackageIndex) -> Iterator[Finding]:
    # A warning, since coremltools also writes "unknown" for some sizes that never vary.
    for graph in index.graphs.values():
        for operation in graph.operations:
            shape = graph.given(operation, "shape") if operation.type == "reshape" else None
            if not isinstance(shape, Constant) or shape.stored.dtype.kind != "i" or (shape.stored < 1).any():
                continue
            for argument in operation.inputs.get("x", ()):
                if argument in graph.types and None in (graph.types[str(argument)].shape or ()):
                    message = (
                        f"{operation.name!r} reshapes {graph.types[str(argument)]} to the fixed shape "
                        f"{shape.stored[:8].tolist()}; use -1 for the flexible size"
                    )
                    yield Finding("baked-length", "warning", message, graph.name)


def fixed_outputs(index: PackageIndex) -> Iterator[Finding]:
    """Find a length that tracing baked in. Pooling also gives fixed outputs, so require the operation that fixed it."""
    for function, interface in index.package.interfaces.items():
        graph, flexible = index.graphs[function], [*interface.ranged, *interface.enumerated]
        outputs = (graph.types[spec.name].shape or () for spec in interface.signature.outputs)
        if not flexible or any(None in shape for shape in outputs):
            continue
        for operation in graph.operations:
            axes = _operand_sizes(graph, operation) if operation.type in _BROADCASTING else []
            if length := next((size for sizes in axes if None in sizes for size in sizes - {None, 1}), None):
                message = (
                    f"{flexible[0]!r} is flexible, but every output is fixed, as {operation.name!r} combines a "
                    f"flexible size with the fixed size {length}; take sizes from `.shape` while tracing, not `len()`"
                )
                yield Finding("baked-length", "warning", message, function)
                break


def broadcast_selects(index: PackageIndex) -> Iterator[Finding]:
    for graph in index.graphs.values():
        selects = (operation for operation in graph.operations if operation.type == "select")
        if found := [op for op in selects if any({None, 1} <= sizes for sizes in _operand_sizes(graph, op))]:
            message = (
                f"{len(found)} select(s), the first at {found[0].name!r}, broadcast over a flexible axis, which Core "
                "ML is reported to refuse in a package of several functions, or with the Neural Engine; "
                "in place of torch.where or masked_fill, add a mask of 0 and -1e9"
            )
            yield Finding("broadcast-select", "warning", message, graph.name)


def _operand_sizes(graph: FunctionGraph, operation: Operation) -> list[set[int | None]]:
    """For each axis from the last, the sizes that the operands have there: None if flexible, and 1 if missing."""
    arguments = (argument for group in operation.inputs.values() for argument in group)
    types = (each.type if isinstance(each, Constant) else graph.types.get(each) for each in arguments)
    shapes = (reversed(declared.shape) for declared in types if declared and declared.shape is not None)
    return [set(sizes) for sizes in zip_longest(*shapes, fillvalue=1)]


def mixed_shapes(index: PackageIndex) -> Iterator[Finding]:
    for function, interface in index.package.interfaces.items():
        if interface.ranged and interface.enumerated:
            message = (
                f"{interface.ranged[0]!r} has a range and {next(iter(interface.enumerated))!r} has enumerated "
                "shapes, which together abort Core ML; use one kind"
            )
            yield Finding("mixed-shapes", "error", message, function)
        arrays = (spec.name for spec in interface.signature.inputs if spec.dtype in ARRAY_DTYPES)
        fixed = [name for name in arrays if name not in interface.ranged and name not in interface.enumerated]
        if interface.states and interface.ranged and fixed:
            message = (
                f"{interface.ranged[0]!r} has a range and {fixed[0]!r} has a fixed shape, which beside the state "
                f"{interface.states[0].name!r} abort Core ML; give every input a range, or none"
            )
            yield Finding("mixed-shapes", "error", message, function)
