"""A converted function without its weights, and what its program does with each of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vpack.runtime.schema import Message, Model_pb2

WEIGHT_PREFIX = "weight:"


@dataclass(frozen=True)
class Converted:
    """A model of one function, `main`, in which each blob's file name says where its data comes from.

    That is `weight:NAME` for one of the bundle's tensors, or else a key of `constants`. So one conversion
    serves every recipe, and the FP32 package that the gates run is the same program as the one that ships.
    """

    spec: bytes
    constants: Mapping[str, bytes]

    def parse(self) -> Message:
        return Model_pb2.Model.FromString(self.spec)


def main_block(model: Message) -> Message:
    function = model.mlProgram.functions["main"]
    return function.block_specializations[function.opset]


def blob_of(operation: Message) -> Message | None:
    """The value of a constant that is stored outside the program."""
    if operation.type == "const" and operation.attributes["val"].HasField("blobFileValue"):
        return operation.attributes["val"]
    return None


def weight_of(operation: Message) -> str | None:
    """The name of the bundle's tensor that an operation holds."""
    source: str = value.blobFileValue.fileName if (value := blob_of(operation)) else ""
    return source.removeprefix(WEIGHT_PREFIX) if source.startswith(WEIGHT_PREFIX) else None


def variable_name(weight: str) -> str:
    """What a weight is called in a program."""
    return re.sub(r"\W|^(?=\d)", "_", weight, flags=re.ASCII)


def arguments(operation: Message) -> Iterator[tuple[str, Message]]:
    """Each binding of a variable to one of the operation's parameters."""
    for parameter, bound in operation.inputs.items():
        yield from ((parameter, binding) for binding in bound.arguments if binding.name)


def rename_variables(model: Message, names: Mapping[str, str]) -> None:
    for operation in main_block(model).operations:
        for holder in (*operation.outputs, *(binding for _, binding in arguments(operation))):
            holder.name = names.get(holder.name, holder.name)
    for declared in (*model.mlProgram.functions["main"].inputs, *model.description.input):
        declared.name = names.get(declared.name, declared.name)


def weight_uses(functions: Iterable[Converted]) -> dict[str, set[str]]:
    """For each weight that the programs hold, the parameters it is passed as, such as `linear.weight`."""
    uses = defaultdict(set)
    for function in functions:
        operations = main_block(function.parse()).operations
        weights = {operation.outputs[0].name: name for operation in operations if (name := weight_of(operation))}
        for operation in operations:
            for parameter, binding in arguments(operation):
                if binding.name in weights:
                    uses[weights[binding.name]].add(f"{operation.type}.{parameter}")
    return dict(uses)
