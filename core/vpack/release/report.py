"""report.json: what a build checked, with every figure. Only the reports contain times and facts about the host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from vpack.backends.protocol import PackageMemory
from vpack.errors import InputError
from vpack.io.records import parse_record, require_format
from vpack.io.text import json_bytes, read_json, to_plain
from vpack.release.footprint import Footprint
from vpack.release.manifest import NATIVE_GATE, GateRecord, TensorRecord
from vpack.release.page import render_report

FORMAT, VERSION = "vpack_report", 2
REPORT = "report.json"
_AnyGate = TypeVar("_AnyGate", "Gate", GateRecord)


@dataclass(frozen=True)
class Check:
    """One case of a gate. `error` says what went wrong, if anything did."""

    case: str
    graph: str | None = None
    against: str | None = None
    error: str | None = None
    figures: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        graph = f" on {self.graph}" if self.graph else ""
        against = f", against {self.against}" if self.against else ""
        return f"case '{self.case}'{graph}{against}: {self.error or 'passed'}"


@dataclass(frozen=True, kw_only=True)
class Gate:
    """A gate that ran. It passed if it made one or more checks, and none has an error."""

    name: str
    summary: str
    """Its main figures, on one line."""
    runtime: str | None = None
    """What ran the packages; None where the gate runs nothing."""
    packages: Mapping[str, str] = field(default_factory=dict)
    """The hash of each package that it checked, by file name."""
    checks: tuple[Check, ...]
    figures: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, which report.json flattens into the gate's own object."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.error]

    @property
    def passed(self) -> bool:
        return bool(self.checks) and not self.failures

    @property
    def record(self) -> GateRecord:
        return GateRecord(self.name, self.runtime, self.packages)

    def to_json(self) -> dict[str, Any]:
        plain = to_plain(self)
        checks, figures = plain.pop("checks"), plain.pop("figures")
        return {"name": self.name, "passed": self.passed, **plain, **figures, "checks": checks}


@dataclass(frozen=True)
class CompletionSample:
    text: str
    suggestions: tuple[str, ...]


@dataclass(frozen=True)
class CorrectionSample:
    context: str
    typed: str
    meant: str
    correction: str | None


@dataclass(frozen=True)
class ConversionSample:
    context: str
    reading: str
    meant: str
    suggestions: tuple[str, ...]


@dataclass(frozen=True)
class Samples:
    completions: tuple[CompletionSample, ...]
    corrections: tuple[CorrectionSample, ...]
    conversions: tuple[ConversionSample, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    language: str
    model_version: str
    recipe: str
    starter: bool
    runtime: str
    notes: tuple[str, ...]
    gates: tuple[Gate, ...]
    not_run: Mapping[str, str]
    """The checks that did not run, each with the reason."""
    sizes: Mapping[str, int]
    """Bytes of each file, with a package or a tokenizer's folder counted as one."""
    tensors: tuple[TensorRecord, ...]
    compression: Mapping[str, Any]
    """For calibrated recipes the `calibration`, and for `auto` the `curve` of size against estimated KL."""
    timings: Mapping[str, float]
    """Seconds in each stage."""
    created: str
    host: Mapping[str, str]
    memory: Mapping[str, PackageMemory] = field(default_factory=dict)
    """The estimates for each package, by file name. Empty if the build stopped before it had compressed them."""
    footprint: Footprint | None = None
    """What the Swift library would take by default. None in that case too, and in format version 1."""
    samples: Samples | None = None
    """What the release suggests. None if a gate failed, and in format version 1."""

    @property
    def passed(self) -> bool:
        return bool(self.gates) and all(gate.passed for gate in self.gates)

    def to_json(self) -> dict[str, Any]:
        head = {"format": FORMAT, "format_version": VERSION, "passed": self.passed}
        return head | to_plain(self) | {"gates": [gate.to_json() for gate in self.gates]}  # type: ignore[no-any-return]

    def write(self, folder: Path) -> None:
        (folder / REPORT).write_bytes(json_bytes(self.to_json()))
        (folder / "report.html").write_text(render_report(self.to_json()), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Report:
        document = read_json(folder / REPORT)
        require_format(document, FORMAT, VERSION, folder / REPORT)
        own = {entry.name for entry in fields(Gate)}
        gates = document.get("gates")
        if not isinstance(gates, list) or not all(isinstance(gate, dict) for gate in gates):
            raise InputError(f"{folder / REPORT}: gates is not a list of objects; copy the file again, or rebuild")
        for gate in gates:
            gate.pop("passed", None)
            gate["figures"] = {key: gate.pop(key) for key in list(gate) if key not in own}
        with suppress(AttributeError):  # anything but an object of objects is refused below
            for package in document.get("memory", {}).values():
                package.pop("counted", None)  # version 1 counted mapped weights, as iOS does not
        kept = {entry.name: document[entry.name] for entry in fields(cls) if entry.name in document}
        return parse_record(cls, kept, folder / REPORT)


def portable_gates(gates: Iterable[_AnyGate]) -> tuple[_AnyGate, ...]:
    """Keep the gates that every machine runs."""
    return tuple(gate for gate in gates if gate.name != NATIVE_GATE)
