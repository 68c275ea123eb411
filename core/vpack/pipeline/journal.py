"""What a build has done so far: its stages with their times, and its gates. The report is made from it."""

import platform
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from vpack.contracts.progress import Progress, Step
from vpack.errors import CheckError
from vpack.pipeline.inputs import Inputs
from vpack.release.manifest import TensorRecord
from vpack.release.report import Check, Gate, Report


class GateFailedError(CheckError):
    """Carries the report, which `build` keeps beside the output."""

    def __init__(self, gate: Gate, so_far: Report) -> None:
        first, *others = gate.failures or [Check("any", error="the gate made no check")]
        more = f" ({len(others)} more of its checks failed)" if others else ""
        super().__init__(f"the {gate.name} gate failed in {first}{more}")
        self.so_far = so_far


class Journal:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._starts: list[tuple[str, float]] = []
        self._heading: dict[str, Any] = {}
        self._waiting: list[str] = []
        self.gates: list[Gate] = []
        self.notes: list[str] = []
        self.not_run: dict[str, str] = {}
        self.sizes: Mapping[str, int] = {}
        self.tensors: tuple[TensorRecord, ...] = ()
        self.compression: Mapping[str, Any] = {}

    def progress(self, step: Step) -> None:
        if not self._starts or self._starts[-1][0] != step.stage:
            self._starts.append((step.stage, time.perf_counter()))
        self._progress(step)

    def stage(self, name: str) -> None:
        self.progress(Step(name))

    def begin(self, language: str, inputs: Inputs, runtime: str, gates: Mapping[str, str | None]) -> None:
        """`gates` gives every gate, with the reason where it will not run."""
        self._heading = {
            "language": language,
            "model_version": inputs.model_version,
            "recipe": inputs.recipe.name,
            "starter": inputs.bundle.provenance.starter,
            "runtime": runtime,
        }
        self.notes = list(inputs.notes)
        self.not_run = {name: reason for name, reason in gates.items() if reason}
        self._waiting = [name for name, reason in gates.items() if not reason]

    def require(self, *gates: Gate) -> None:
        """Record gates that ran, and stop the build at the first that failed."""
        self.gates += gates
        for gate in gates:
            if not gate.passed:
                raise GateFailedError(gate, self.report())

    def report(self) -> Report:
        timings: dict[str, float] = {}
        ends = [start for _, start in self._starts[1:]] + [time.perf_counter()]
        for (stage, start), end in zip(self._starts, ends, strict=True):
            timings[stage] = round(timings.get(stage, 0) + end - start, 3)
        ran = {gate.name for gate in self.gates}
        return Report(
            **self._heading,
            notes=tuple(self.notes),
            gates=tuple(self.gates),
            not_run={name: "an earlier gate failed" for name in self._waiting if name not in ran} | self.not_run,
            sizes=self.sizes,
            tensors=self.tensors,
            compression=self.compression,
            timings=timings,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            host={"system": platform.system(), "machine": platform.machine(), "python": platform.python_version()},
        )
