"""Reading and editing the MLIR in which Core AI keeps a program."""

import math
import re
from collections.abc import Iterator, Sequence

from vpack.backends.coreai.compat import Node, dialect, ir

CONSTANT, MATRIX_PRODUCTS = "constant", ("batch_matmul", "broadcasting_batch_matmul")
DECODINGS = ("blockwise_shift_scale", "lut_to_dense")
_NAME = "coreai.name"
_RESOURCE = re.compile(r'dense_resource<"?(.*?)"?> :')
_KINDS = {"f": "float", "bf": "bfloat", "si": "int", "i": "int", "ui": "uint"}


def kind(operation: Node) -> str:
    """Give an operation's name without its dialect, such as `transpose`."""
    return str(operation.operation.name.rpartition(".")[2])


def graphs(module: Node) -> dict[str, Node]:
    """Give a module's functions and their private helpers, by name."""
    return {each.sym_name.value: each for each in module.body.operations if kind(each) == "graph"}


def is_helper(graph: Node) -> bool:
    return "priv" in graph.attributes


def body(graph: Node) -> Node:
    return graph.regions[0].blocks[0]


def operations(parent: Node) -> Iterator[Node]:
    """Yield every operation inside another, nested ones included."""
    for operation in [each for region in parent.regions for block in region.blocks for each in block.operations]:
        yield operation
        yield from operations(operation)


def callee(operation: Node) -> str | None:
    """Name the helper that an operation calls, such as a layer norm."""
    found = re.search(r"@(\w+)", str(operation.attributes["callee"])) if kind(operation) == "invoke" else None
    return found[1] if found else None


def producer(value: Node) -> Node | None:
    """Give the operation that makes a value, or None for an input."""
    return value.owner if ir.OpResult.isinstance(value) else None


def resource_name(operation: Node) -> str | None:
    """Name the blob of a constant. None for a constant that is written inline, and for any other operation."""
    if kind(operation) != CONSTANT or not ir.DenseResourceElementsAttr.isinstance(operation.attributes["value"]):
        return None
    return next(_RESOURCE.finditer(str(operation.attributes["value"])))[1]


def constant(value: Node) -> Node:
    """Add a constant at the current insertion point, and give its result."""
    return dialect.ConstantOp(value=value).result


def input_names(graph: Node) -> list[str]:
    return _names(graph.arg_attrs)


def output_names(graph: Node) -> list[str]:
    return _names(graph.res_attrs)


def _names(attributes: Node) -> list[str]:
    return [each[_NAME].value if _NAME in each else str(place) for place, each in enumerate(attributes or ())]


def outputs(graph: Node) -> list[Node]:
    steps = body(graph).operations
    return list(steps[len(steps) - 1].operands)


def declare_inputs(graph: Node, names: Sequence[str]) -> None:
    """Make a function's type follow the arguments of its block, and name them."""
    types = [argument.type for argument in body(graph).arguments]
    graph.function_type = ir.TypeAttr.get(ir.FunctionType.get(types, graph.function_type.value.results))
    graph.arg_attrs = ir.ArrayAttr.get([ir.DictAttr.get({_NAME: ir.StringAttr.get(name)}) for name in names])


def is_tensor(value: Node) -> bool:
    return bool(ir.RankedTensorType.isinstance(value.type))


def shape(value: Node) -> tuple[int | None, ...]:
    """Give a tensor's shape, with None for a flexible size."""
    return tuple(size if size >= 0 else None for size in value.type.shape)


def dtype(value: Node) -> str:
    """Name a tensor's element type as NumPy would: `float32`, `int32`, `uint4`."""
    name = str(value.type.element_type)
    match = re.fullmatch(r"(b?f|[su]?i)(\d+)", name)
    return "bool" if name == "i1" else _KINDS[match[1]] + match[2] if match else name


def elements(value: Node) -> int:
    return math.prod(size or 0 for size in shape(value))


def byte_count(value: Node) -> int:
    bits = 8 if dtype(value) == "bool" else getattr(value.type.element_type, "width", 64)
    return -(-elements(value) * bits // 8)
