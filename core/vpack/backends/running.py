"""What the runtimes share: loading each function once, and checking and counting each call."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from vpack.backends.protocol import Function, SavedPackage, Usage
from vpack.errors import InputError, RunError, suggest
from vpack.types import Array

Saved = TypeVar("Saved", bound=SavedPackage)


class LazyProgram(ABC, Generic[Saved]):
    def __init__(self, package: Saved) -> None:
        self.package, self._functions, self._lock = package, dict[str, Function](), threading.Lock()

    def function(self, name: str | None = None) -> Function:
        package = self.package
        if (name := package.default_function if name is None else name) not in package.signatures:
            raise InputError(f"{package.path}: there is no function {name!r}; {suggest(name, package.signatures)}")
        with self._lock:
            if name not in self._functions:
                self._functions[name] = self._load(name)
            return self._functions[name]

    @abstractmethod
    def _load(self, name: str) -> Function: ...


class BaseFunction(ABC):
    def __init__(self, package: SavedPackage, name: str) -> None:
        self.signature, self._label = package.signatures[name], f"{package.path.name}, function {name!r}"

    def run(self, inputs: Mapping[str, Array], usage: Usage | None = None) -> dict[str, Array]:
        return self.run_many([inputs], usage)[0]

    def run_many(self, calls: Sequence[Mapping[str, Array]], usage: Usage | None = None) -> list[dict[str, Array]]:
        try:
            results, multiply_adds = self._run(calls)
        except RunError as error:
            raise RunError(f"{self._label}: {error}") from error.__cause__
        if usage is not None:
            usage.record(calls, results, multiply_adds)
        return results

    @abstractmethod
    def _run(self, calls: Sequence[Mapping[str, Array]]) -> tuple[list[dict[str, Array]], int | None]:
        """Check and run the calls. Give their outputs, and the multiply-adds if the runtime can count them."""
