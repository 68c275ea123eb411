"""An ML Program's functions as plain objects, checked so that each name is defined before it is used."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vpack.backends.coreml.compat import Message
from vpack.backends.coreml.values import BlobAddress, Constant, ValueType, from_immediate, read_type
from vpack.backends.coreml.weight_file import WeightFile
from vpack.errors import PackageError

MAX_OPERATIONS = 500_000
_FIRST_IOS = {"CoreML5": 15, "CoreML6": 16, "CoreML7": 17, "CoreML8": 18, "CoreML9": 26}

Argument: TypeAlias = str | Constant
"""The name of a variable, or a value given in place."""


class Operation(NamedTuple):
    """One operation. The value of a `const` is its input `val`."""

    type: str
    inputs: Mapping[str, tuple[Argument, ...]]
    outputs: Mapping[str, ValueType]
    blocks: tuple["Block", ...]

    @property
    def name(self) -> str:
        """The name of its first result."""
        return next(iter(self.outputs), "")

    @property
    def is_constant(self) -> bool:
        """Whether it is a `const`, or decodes a compressed weight when the model loads."""
        return self.type == "const" or self.type.startswith("constexpr_")


@dataclass(frozen=True)
class Block:
    """The body of a function, a branch or a loop. `types` has each variable that the block itself defines."""

    inputs: tuple[str, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, ValueType]
    opset: str

    def walk(self) -> Iterator[Operation]:
        """Yield every operation, including those of nested blocks."""
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


class Reader:
    """Reads the messages of one package. Most types and small constants recur, and are read once."""

    def __init__(self, weight_file: Callable[[str], WeightFile]) -> None:
        self._weight_file = weight_file
        self._types: dict[bytes, ValueType] = {}
        self._constants: dict[bytes, Constant] = {}
        self._operations = 0

    def function(self, message: Message) -> Block:
        if message.opset not in message.block_specializations:
            raise PackageError(f"a function has no body for its operation set {message.opset!r}")
        return self._block(message.block_specializations[message.opset], message.inputs, message.opset, set())

    def constant(self, message: Message) -> Constant:
        serialized = message.SerializeToString()
        if serialized not in self._constants:
            declared = self._type(message.type)
            if message.HasField("blobFileValue"):
                address = BlobAddress(message.blobFileValue.fileName, message.blobFileValue.offset)
                stored = self._weight_file(address.file).blob(address.offset, declared)
                self._constants[serialized] = Constant(declared, stored, address)
            else:
                stored = from_immediate(message.immediateValue, declared)
                self._constants[serialized] = Constant(declared, stored, serialized)
        return self._constants[serialized]

    def _type(self, message: Message) -> ValueType:
        serialized = message.SerializeToString()
        if serialized not in self._types:
            self._types[serialized] = read_type(message)
        return self._types[serialized]

    def _block(self, message: Message, inputs: Message, opset: str, scope: set[str]) -> Block:
        types = self._variables(inputs, {})
        names = tuple(types)
        added = [name for name in names if name not in scope]
        scope.update(added)
        operations = []
        for item in message.operations:
            operation = self._operation(item, types, opset, scope)
            operations.append(operation)
            types.update(operation.outputs)
            added += [name for name in operation.outputs if name not in scope]
            scope.update(operation.outputs)
        for name in message.outputs:
            if name not in scope:
                raise PackageError(f"the output {name!r} is never computed")
        scope.difference_update(added)
        return Block(names, tuple(operations), tuple(message.outputs), types, opset)

    def _variables(self, messages: Message, defined: Mapping[str, ValueType]) -> dict[str, ValueType]:
        variables: dict[str, ValueType] = {}
        for variable in messages:
            name = variable.name
            if name in defined or name in variables:
                raise PackageError(f"{name!r} is defined twice")
            variables[name] = self._type(variable.type)
        return variables

    def _operation(self, message: Message, defined: Mapping[str, ValueType], opset: str, scope: set[str]) -> Operation:
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise PackageError(f"there are more than {MAX_OPERATIONS:,} operations")
        kind, given, outputs = message.type, message.inputs, self._variables(message.outputs, defined)
        inputs = {
            parameter: tuple([self._argument(binding, scope) for binding in given[parameter].arguments])
            for parameter in sorted(given)
        }
        blocks = [self._block(block, block.inputs, opset, scope) for block in message.blocks]
        operation = Operation(kind, inputs, outputs, tuple(blocks))
        if operation.is_constant:
            # A `const`, and a `constexpr_` from before iOS 18, stores its values as attributes.
            attributes = message.attributes
            for parameter in sorted(attributes):
                if parameter != "name":
                    inputs[parameter] = (self.constant(attributes[parameter]),)
        if kind == "const":
            _check_const(operation)
        return operation

    def _argument(self, binding: Message, scope: set[str]) -> Argument:
        if binding.HasField("value"):
            return self.constant(binding.value)
        name: str = binding.name
        if name not in scope:
            raise PackageError(f"{name!r} is used before any operation defines it")
        return name


def opset_target(opset: str) -> str:
    """Name the OS that introduced an operation set, such as "iOS 18"."""
    return f"iOS {_FIRST_IOS[opset]}" if opset in _FIRST_IOS else f"the operation set {opset!r}"


def _check_const(operation: Operation) -> None:
    value = operation.inputs.get("val", ())
    if len(operation.outputs) != 1 or len(value) != 1 or not isinstance(value[0], Constant):
        raise PackageError(f"the constant {operation.name!r} does not have one value and one name")
    declared, actual = operation.outputs[operation.name], value[0].type
    if declared is not actual and declared != actual:
        raise PackageError(f"the constant {operation.name!r} is declared {declared}, but holds {actual}")
