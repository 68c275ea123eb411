"""Run a saved .aimodel with Apple's Core AI runtime, on this machine's CPU."""

import asyncio
import atexit
import time
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from coreai.runtime import SpecializationOptions

from vpack.backends.coreai import mlir
from vpack.backends.coreai.compat import AIModelAsset, Node, call, dialect, editing, ir, save_module, without_native_log
from vpack.backends.coreai.package import AIPackage, decoding_steps
from vpack.backends.inputs import checked_inputs
from vpack.backends.running import BaseFunction, LazyProgram
from vpack.errors import PackageError, RunError, shortage
from vpack.types import Array

Result = TypeVar("Result")


class AIRuntimeProgram(LazyProgram[AIPackage]):
    """A package, compiled by Core AI when its first function is asked for."""

    runtime = "coreai"

    def __init__(self, package: AIPackage) -> None:
        super().__init__(package)
        self._model: Any = None

    def _load(self, name: str) -> "AIRuntimeFunction":
        try:
            self._model = self._model or _run_async(_compile(self.package.asset))
            return AIRuntimeFunction(self.package, name, _load(self._model, name))
        except Exception as error:  # the native compiler raises several kinds
            failure = PackageError(f"{self.package.path}: Core AI cannot load {name!r}: {error}")
            raise shortage(error) or failure from error

    def weight(self, name: str) -> Array | None:
        """Have the runtime decode a weight, in a package of only the saved operations that give it."""
        with TemporaryDirectory(prefix="vpack-weight-") as folder:
            with self.package.lock, editing(self.package.module.context):
                if (tensor := self.package.tensors.get(name)) is None:
                    return None
                asset = save_module(_decoding_module(tensor.value), Path(folder, "weight.aimodel"), {})
            return _run_async(call(_load(_run_async(_compile(asset)), "main"), {}))["weight"]


class AIRuntimeFunction(BaseFunction):
    """One function, behind the checks of its inputs that the format lacks."""

    def __init__(self, package: AIPackage, name: str, loaded: Any) -> None:
        super().__init__(package, name)
        self._loaded = loaded

    def _run(self, calls: Sequence[Mapping[str, Array]]) -> tuple[list[dict[str, Array]], None]:
        try:
            return [_run_async(call(self._loaded, checked_inputs(self.signature, inputs))) for inputs in calls], None
        except RuntimeError as error:
            raise shortage(error) or RunError(f"Core AI failed: {error}") from error


def _run_async(work: Coroutine[Any, Any, Result]) -> Result:
    """Run it on a thread of its own, since the caller's may already have an event loop, as in a notebook."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


@atexit.register
def _let_native_threads_finish() -> None:
    """Wait until no other thread is running, for five seconds at most: on a busy machine, one is too few.

    Core AI's thread enters Python again after it has given a result, and nothing signals when it is done. If Python
    has begun to exit by then, it ends that thread, and on Linux Swift then aborts the process.
    """
    deadline, tasks = time.monotonic() + 5, Path("/proc/self/task")
    while tasks.is_dir() and time.monotonic() < deadline:
        with suppress(OSError):  # a thread ended meanwhile
            if sum("\nState:\tR" in (task / "status").read_text() for task in tasks.iterdir()) == 1:
                return
        time.sleep(0.005)


async def _compile(asset: AIModelAsset) -> Any:
    # Only a Mac's own Core AI has anything but the CPU.
    async with asset.executable(
        SpecializationOptions.cpu_only() if SpecializationOptions.is_supported() else None
    ) as model:
        return model


def _load(model: Any, name: str) -> Any:
    with without_native_log():
        return model.load_function(name)


def _decoding_module(value: Node) -> Node:
    module, copies = ir.Module.create(), dict[Node, Node]()
    with ir.InsertionPoint(module.body):
        graph = dialect.GraphOp(name="main", input_types=[], result_types=[], input_names=[])
    for step in decoding_steps(value):
        copy = step.clone(ir.InsertionPoint(mlir.body(graph)))
        for place, operand in enumerate(step.operands):
            copy.operands[place] = copies[operand]
        copies[step.results[0]] = copy.results[0]
    graph.set_outputs_spec_from_dict({"weight": copies[value]})
    return module
