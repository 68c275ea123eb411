"""Capture a torch module with `torch.export`, and lower it to Core AI with coreai-torch."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind

from vpack.backends.coreai.compat import Node, dialect, module_of
from vpack.backends.quiet import quiet_converter
from vpack.model.weights import tensor_hash
from vpack.types import Array, Axis, Signature

_FIRST_SIZE = 5
# Taken apart, these would copy each operand to the shape of the result, and hide which tensors are weights.
_PRODUCTS = (torch.ops.aten.linear.default, torch.ops.aten.matmul.default)


def lower(
    module: torch.nn.Module, signature: Signature, names: Mapping[str, str]
) -> tuple[Node, list[tuple[str, Array]]]:
    """Give a Core AI module of one function, `main`, and the bundle's weights that it takes as its first inputs.

    As inputs they cannot be folded into other constants, so the program is the same for every recipe.
    """
    with quiet_converter(), redirect_stdout(io.StringIO()), torch.no_grad():  # coreai-torch prints a banner
        import coreai_torch

        table = coreai_torch.get_decomp_table()
        for product in _PRODUCTS:
            del table[product]
        program = _export(module, signature).run_decompositions(table)
        weights = _weights_as_inputs(program, names)
        converter = coreai_torch.TorchConverter(mode=coreai_torch.TorchConverter.Mode.RELEASE)
        converter.register_torch_lowering("aten::linear.default")(_linear)
        converter.register_torch_lowering("aten::matmul.default")(_matmul)
        converter.add_exported_program(program, output_names=[tensor.name for tensor in signature.outputs])
        return module_of(converter.to_coreai()), weights


def _export(module: torch.nn.Module, signature: Signature) -> ExportedProgram:
    # Torch takes sizes that are equal in the example to be equal in every call, and 0 and 1 to be fixed.
    axes = dict.fromkeys(size for tensor in signature.inputs for size in tensor.shape if isinstance(size, Axis))
    sizes = {axis: min(max(size, axis.low), axis.high or size) for axis, size in zip(axes, count(_FIRST_SIZE))}
    example, flexible = [], ShapesCollection()
    for tensor in signature.inputs:
        shape = [sizes[size] if isinstance(size, Axis) else size for size in tensor.shape]
        example.append(torch.zeros(shape, dtype=getattr(torch, tensor.dtype)))
        flexible[example[-1]] = {at: Dim.DYNAMIC for at, size in enumerate(tensor.shape) if isinstance(size, Axis)}
    return torch.export.export(
        module.eval(), tuple(example), dynamic_shapes=flexible.dynamic_shapes(module, tuple(example))
    )


def _weights_as_inputs(program: ExportedProgram, names: Mapping[str, str]) -> list[tuple[str, Array]]:
    tensors, weights = {**program.state_dict, **program.constants}, []
    for spec in program.graph_signature.input_specs:
        tensor = tensors.get(spec.target or "")
        if isinstance(tensor, torch.Tensor) and (name := names.get(tensor_hash(tensor.detach().numpy()))):
            spec.kind = InputKind.USER_INPUT
            weights.append((name, tensor.detach().numpy()))
    return weights


def _linear(values: Mapping[str, Node], node: Any, _: Node) -> Node:
    x, weight, *bias = (values[argument.name] for argument in node.args if argument is not None)
    product = _product(x, dialect.transpose(weight, np.array([1, 0], np.uint32)) if weight.type.rank > 1 else weight)
    return dialect.broadcasting_add(product, *bias) if bias else product


def _matmul(values: Mapping[str, Node], node: Any, _: Node) -> Node:
    return _product(*(values[argument.name] for argument in node.args))


def _product(x: Node, y: Node) -> Node:
    """Multiply as `torch.matmul` does: a vector is a row on the left, and a column on the right."""
    if y.type.rank == 1:
        product = _product(x, dialect.expand_dims(y, [1]))
        return dialect.shrink_dims(product, [product.type.rank - 1])
    if x.type.rank == 1:
        product = _product(dialect.expand_dims(x, [0]), y)
        return dialect.shrink_dims(product, [product.type.rank - 2])
    return dialect.broadcasting_batch_matmul(x, y)
