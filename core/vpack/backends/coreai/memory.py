"""Estimate a package's memory from its saved program alone. docs/reference/memory.md says what is counted."""

from collections.abc import Mapping

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import Node, clone_module, editing, fix_shapes, ir
from vpack.backends.coreai.package import AIPackage
from vpack.backends.liveness import Access, NoEstimateError, function_memory, is_cache, lifetimes, most_at_once
from vpack.backends.protocol import CallEstimate, FunctionMemory, PackageMemory
from vpack.types import Axis

_VIEWS = ("expand_dims", "reshape", "shrink_dims")  # these move no element
_UNKNOWN_WORK = ("conv", "while", "if", "scaled_dot_product")


def estimate_memory(package: AIPackage) -> PackageMemory:
    tensors = package.tensors.values()
    blobs = {name: blob for tensor in tensors for name, blob in tensor.blobs.items()}
    return PackageMemory(
        stored=sum(map(mlir.byte_count, blobs.values())),
        decoded=sum(mlir.byte_count(tensor.value) for tensor in tensors),
        functions={name: _function(package, name) for name in package.functions},
    )


def _function(package: AIPackage, name: str) -> FunctionMemory:
    flexible = [each.name for each in package.signatures[name].inputs if any(isinstance(s, Axis) for s in each.shape)]
    ranges = package.ranges.get(name, {})

    def estimate(field: str) -> CallEstimate:
        if unknown := [each for each in flexible if each not in ranges or None in getattr(ranges[each], field)]:
            raise NoEstimateError(f"the package does not say how large the input {unknown[0]!r} may be")
        return estimate_call(package, name, {each: getattr(ranges[each], field) for each in flexible})

    return function_memory(lambda: estimate("typical"), lambda: estimate("high"))


def estimate_call(package: AIPackage, name: str, shapes: Mapping[str, tuple[int, ...]]) -> CallEstimate:
    with package.lock, editing(package.module.context):
        return _call(package, name, shapes)


def _call(package: AIPackage, name: str, shapes: Mapping[str, tuple[int, ...]]) -> CallEstimate:
    module = clone_module(module=package.module)
    for other in package.functions.keys() - {name}:
        mlir.graphs(module)[other].operation.erase()
    inputs = len(package.signatures[name].inputs)
    _blobs_as_inputs(mlir.graphs(module)[name])
    if shapes:
        fix_shapes(module, name, shapes)
    graphs = mlir.graphs(module)
    graph = next(each for each in graphs.values() if not mlir.is_helper(each))
    arguments, outputs = list(mlir.body(graph).arguments)[:inputs], mlir.outputs(graph)
    steps = _steps_of_a_call(graph, arguments)
    values = [*arguments, *outputs, *(result for step in steps for result in step.results)]
    if not all(mlir.is_tensor(value) and None not in mlir.shape(value) for value in values):
        raise NoEstimateError("it has a state, or a shape that depends on the data")
    sizes = {value: mlir.byte_count(value) for value in values}
    accesses = [
        Access(each.operands, each.results, each.operands[0] if mlir.kind(each) in _VIEWS else None) for each in steps
    ]
    lives = lifetimes(accesses, outputs)
    given, returned = (sum(sizes[value] for value in side) for side in (arguments, outputs))
    named = [
        *zip(mlir.input_names(graph), arguments, strict=False),
        *zip(mlir.output_names(graph), outputs, strict=False),
    ]
    return CallEstimate(
        shapes=dict(shapes),
        peak=given + max(returned, most_at_once(lives, sizes)),
        inputs=given,
        outputs=returned,
        caches=sum(sizes[value] for label, value in named if is_cache(label, mlir.dtype(value), value.type.rank)),
        largest_tensor=tuple(max(lives, key=sizes.__getitem__).type.shape) if lives else (),
        multiply_adds=_multiply_adds(graph, graphs),
    )


def _blobs_as_inputs(graph: Node) -> None:
    """Keep the compiler from computing with the weights, which would take as long as a call."""
    names = mlir.input_names(graph)
    for operation in list(mlir.operations(graph)):
        if mlir.resource_name(operation):
            operation.result.replace_all_uses_with(
                mlir.body(graph).add_argument(operation.result.type, ir.Location.unknown())
            )
            operation.erase()
            names.append(f"vpack_blob_{len(names)}")
    mlir.declare_inputs(graph, names)


def _steps_of_a_call(graph: Node, inputs: list[Node]) -> list[Node]:
    """Leave out what follows from the weights alone: decoding or transposing one counts as that weight."""
    varying, steps = set(inputs), []
    for operation in mlir.body(graph).operations:
        if not varying.isdisjoint(operation.operands):
            varying.update(operation.results)
            steps.append(operation)
    return steps


def _multiply_adds(graph: Node, graphs: Mapping[str, Node]) -> int | None:
    total = 0
    for operation in mlir.operations(graph):
        count: int | None = 0
        if (kind := mlir.kind(operation)) in mlir.MATRIX_PRODUCTS:
            inner, results = mlir.shape(operation.operands[0])[-1], mlir.elements(operation.result)
            count = inner * results if inner and results else None
        elif name := mlir.callee(operation):
            count = _multiply_adds(graphs[name], graphs) if name in graphs else None
        if count is None or kind.startswith(_UNKNOWN_WORK):
            return None
        total += count
    return total
