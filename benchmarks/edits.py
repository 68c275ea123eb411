"""Seeded random edits of a saved program, each as a faulty converter might have made it."""

import random
from collections.abc import Callable, Iterator

import numpy as np

from vpack.backends.coreml.compat import Message

_AXES = ("axis", "axes", "perm")
_COMPARISONS = ("greater", "greater_equal", "less", "less_equal")


class Program:
    """One function of a parsed model. Each edit changes it in place, and says what it did."""

    def __init__(self, model: Message, function: str, norm_eps: float, chance: random.Random) -> None:
        self.body, self.norm_eps, self.chance = model.mlProgram.functions[function], norm_eps, chance
        self.operations = list(self.body.block_specializations[self.body.opset].operations)
        self.inline = {
            operation.outputs[0].name: operation.attributes["val"]
            for operation in self.operations
            if operation.type == "const" and _numbers(operation.attributes["val"])
        }

    def rewire(self) -> str:
        """An argument becomes another variable of the same type, so that the program still looks sound."""
        known, choices = {variable.name: _kind(variable) for variable in self.body.inputs}, []
        for operation in self.operations:
            for parameter, binding in _arguments(operation):
                others = [name for name, kind in known.items() if kind == known[binding.name] and name != binding.name]
                if others and binding.name not in self.inline:
                    choices.append((operation, parameter, binding, others))
            known |= {output.name: _kind(output) for output in operation.outputs}
        operation, parameter, binding, others = self.chance.choice(choices)
        old, binding.name = binding.name, self.chance.choice(others)
        return f"{parameter} of {operation.outputs[0].name}: {old} -> {binding.name}"

    def constant(self) -> str:
        def change(value: float) -> float:
            if isinstance(value, bool):
                return not value
            if isinstance(value, int):
                return value + self.chance.choice([-1, 1, 2, 16])
            return (value or 1.0) * self.chance.choice([-1, 0, 0.5, 0.99, 1.001, 1.1, 2])

        return self._change(
            lambda parameter, values: parameter not in _AXES and not self._is_epsilon(parameter, values), change
        )

    def axis(self) -> str:
        return self._change(
            lambda parameter, _: parameter in _AXES,
            lambda value: self.chance.choice([axis for axis in range(-2, 4) if axis != value]),
        )

    def comparison(self) -> str:
        operation = self.chance.choice([each for each in self.operations if each.type in _COMPARISONS])
        # Mostly off by one, which is the harder to see.
        near = operation.type.removesuffix("_equal") if "_equal" in operation.type else f"{operation.type}_equal"
        old, operation.type = operation.type, self.chance.choice([near, near, near, "less", "less_equal", "equal"])
        return f"{operation.outputs[0].name}: {old} -> {operation.type}"

    def epsilon(self) -> str:
        return self._change(self._is_epsilon, lambda _: self.norm_eps * 10 ** self.chance.uniform(-2, 3))

    def _is_epsilon(self, parameter: str, values: Message) -> bool:
        return parameter == "epsilon" or list(values) == [np.float32(self.norm_eps)]

    def _change(self, fits: Callable[[str, Message], bool], change: Callable[[float], float]) -> str:
        """Change one number for one operation, though others may share the constant."""
        operation, parameter, binding = self.chance.choice(
            [
                (operation, parameter, binding)
                for operation in self.operations
                for parameter, binding in _arguments(operation)
                if binding.name in self.inline and fits(parameter, _numbers(self.inline[binding.name]))
            ]
        )
        binding.value.CopyFrom(self.inline[binding.name])
        values = _numbers(binding.value)
        old, at = list(values), self.chance.randrange(len(values))
        if parameter == "perm":
            values[at], values[at - 1] = values[at - 1], values[at]
        else:
            values[at] = change(values[at])
        return f"{parameter} of {operation.outputs[0].name}: {old} -> {list(values)}"


EDITS: dict[str, Callable[[Program], str]] = {
    "input": Program.rewire,
    "constant": Program.constant,
    "axis": Program.axis,
    "comparison": Program.comparison,
    "epsilon": Program.epsilon,
}


def _arguments(operation: Message) -> Iterator[tuple[str, Message]]:
    for parameter in sorted(operation.inputs):
        yield from ((parameter, binding) for binding in operation.inputs[parameter].arguments if binding.name)


def _kind(variable: Message) -> bytes:
    return variable.type.SerializeToString(deterministic=True)


def _numbers(value: Message) -> Message:
    """The elements of an inline constant, or nothing if it is text or lies in the weight file."""
    field = value.immediateValue.tensor.WhichOneof("value")
    return getattr(value.immediateValue.tensor, field).values if field in ("ints", "floats", "bools") else ()
