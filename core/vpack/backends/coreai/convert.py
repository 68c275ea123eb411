"""Convert a function to Core AI, as text that has no weights and is the same every time."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import Node, editing, fold_constants, ir
from vpack.backends.coreai.ranges import InputRange, input_ranges
from vpack.backends.protocol import Converted
from vpack.errors import PackageError, first_line, shortage
from vpack.io.hashes import sha256_bytes
from vpack.types import LINEAR, LOOKUP, Array, TracedGraph

WEIGHT_PREFIX = "weight."
_log = logging.getLogger(__name__)
_BLOB = re.compile(r'^ +(\S+): "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)  # the first four bytes are its alignment
_REFERENCE = re.compile(r"(?:(?<=dense_resource<)|(?<=@))[\w.$]+")


@dataclass(frozen=True)
class FunctionText:
    """What `Converted.program` holds. Blobs have no data, only a name: `weight.NAME`, or a key of the constants."""

    main: str
    helpers: dict[str, str]
    """The private graphs that it calls, such as layer norms. Each is named by its content."""
    ranges: dict[str, InputRange]

    @classmethod
    def of(cls, converted: Converted) -> Self:
        return TypeAdapter(cls).validate_json(converted.program)


def convert(traced: TracedGraph, names: Mapping[str, str], sizes: Mapping[str, int]) -> Converted:
    """`names` is from `name_by_content`, and `sizes` gives a typical size of flexible axes by name."""
    import torch

    from vpack.backends.coreai.export import lower

    if traced.eager is None or isinstance(traced.eager, torch.jit.ScriptModule):
        raise PackageError(
            "Core AI converts the module before tracing, and there is only TorchScript; return "
            "vpack.trace_module(module, signature) of a plain torch module, or give that module as `eager`"
        )
    try:
        module, weights = lower(traced.eager, traced.signature, names)
    except Exception as error:  # torch and the converter raise many kinds
        _log.debug("coreai-torch failed", exc_info=True)
        cause = f"{type(error).__name__}: {first_line(error)}"
        failure = f"torch.export and coreai-torch could not convert it ({cause}); --verbose shows their log"
        raise shortage(error) or PackageError(failure) from error
    with editing(module.context):
        _fold_arithmetic_on_weights(module, [weight for _, weight in weights])
        inputs = [tensor.name for tensor in traced.signature.inputs]
        _weights_as_constants(mlir.graphs(module)["main"], [name for name, _ in weights], inputs)
        texts = {name: graph.operation.get_asm(use_local_scope=True) for name, graph in mlir.graphs(module).items()}
        blobs = {name: bytes.fromhex(digits) for name, digits in _BLOB.findall(module.operation.get_asm())}
    # The converter's names for blobs and helpers differ from run to run, so each is named by its content.
    keys = {name: f"constant.{_short_hash(data)}" for name, data in blobs.items()}
    texts = {name: _renamed(text, keys) for name, text in texts.items()}
    main, helpers, stable = texts.pop("main"), {}, dict[str, str]()
    for name, text in texts.items():  # a helper comes before those that call it
        stem = name.rpartition("_")[0]
        stable[name] = f"{stem}_{_short_hash(_renamed(text, stable | {name: stem}).encode())}"
        helpers[stable[name]] = _renamed(text, stable)
    function = FunctionText(_renamed(main, stable), helpers, input_ranges(traced.signature, sizes))
    return Converted(TypeAdapter(FunctionText).dump_json(function), {keys[name]: data for name, data in blobs.items()})


def _short_hash(data: bytes) -> str:
    return sha256_bytes(data)[:16]


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: names.get(found[0], found[0]), text)


def _fold_arithmetic_on_weights(module: Node, weights: list[Array]) -> None:
    """Compute now what follows from weights alone, such as a reshaped one. Saving would, under a random name."""
    graph = mlir.graphs(module)["main"]
    needs_folding = False
    data = dict(zip(mlir.body(graph).arguments, weights, strict=False))
    fixed = set(data)
    for operation in list(mlir.body(graph).operations):
        if fixed.issuperset(operation.operands) and not _is_linear_transpose(operation):
            fixed.update(operation.results)
            for place, operand in enumerate(list(operation.operands)):
                if operand in data:
                    blob = ir.DenseResourceElementsAttr.get_from_buffer(data[operand].copy(), "folded", operand.type)
                    with ir.InsertionPoint(operation):
                        operation.operands[place] = mlir.constant(blob)
                    needs_folding = True
    if needs_folding:
        fold_constants(module)


def _weights_as_constants(graph: Node, weights: list[str], inputs: list[str]) -> None:
    block, made = mlir.body(graph), {}
    with ir.InsertionPoint.at_block_begin(block):
        for name in weights:
            argument = block.arguments[0]
            if len(list(argument.uses)):
                if name not in made:
                    made[name] = mlir.constant(
                        ir.Attribute.parse(f'dense_resource<"{WEIGHT_PREFIX}{name}"> : {argument.type}')
                    )
                argument.replace_all_uses_with(made[name])
            block.erase_argument(0)
    mlir.declare_inputs(graph, inputs)


def parse(texts: Iterable[str]) -> Node:
    """Parse graphs as one module. Call it while `editing`."""
    return ir.Module.parse("\n".join(texts))


def weight_uses(functions: Iterable[Converted]) -> dict[str, set[str]]:
    """Tell how each weight is used: as LINEAR, as LOOKUP, or by the name of another operation."""
    uses = defaultdict[str, set[str]](set)
    for text in map(FunctionText.of, functions):
        with editing():
            module = parse([*text.helpers.values(), text.main])
            for operation in mlir.operations(module.operation):
                if (name := mlir.resource_name(operation) or "").startswith(WEIGHT_PREFIX):
                    uses[name.removeprefix(WEIGHT_PREFIX)].update(_uses(operation.results[0]))
    return dict(uses)


def _uses(weight: Node) -> Iterator[str]:
    for use in weight.uses:
        if _is_linear_transpose(use.owner):
            yield LINEAR
        else:
            user = mlir.kind(use.owner)
            yield LOOKUP if (user, use.operand_number) == ("gather_nd", 0) else user


def _is_linear_transpose(operation: Node) -> bool:
    """Recognise a linear layer's matrix, which Core AI leaves as it is."""
    return mlir.kind(operation) == "transpose" and all(
        mlir.kind(use.owner) in mlir.MATRIX_PRODUCTS and use.operand_number == 1 for use in operation.results[0].uses
    )
