"""The lint gate: known faults of a package, and its interface."""

from collections.abc import Container, Iterator, Mapping, Sized
from dataclasses import replace

from vpack.contracts.graph import Axis, Signature, TensorSpec
from vpack.coreml.lint import lint
from vpack.errors import counted
from vpack.files.text import to_plain
from vpack.gates.saved import SavedPackages
from vpack.graphs.signatures import graph_signature
from vpack.release.report import Check, Gate
from vpack.runtime import Package


def lint_checks(
    packages: Mapping[str, Package], warn_only: Container[str] = ()
) -> tuple[list[Check], list[dict[str, object]]]:
    """A check for each package, and the findings that are not errors. Those named in `warn_only` have no errors."""
    checks, remarks = [], []
    for name, package in packages.items():
        findings = [
            replace(finding, severity="warning") if finding.severity == "error" and name in warn_only else finding
            for finding in lint(package)
        ]
        errors = [f"{finding.rule}: {finding.message}" for finding in findings if finding.severity == "error"]
        checks.append(Check(name, error="; ".join(errors) or None))
        remarks += [{"package": name, **to_plain(finding)} for finding in findings if finding.severity != "error"]
    return checks, remarks


def lint_summary(remarks: Sized) -> str:
    return f"no errors; `vpack inspect` shows {counted(len(remarks), 'remark')}" if remarks else "no findings"


def lint_gate(saved: SavedPackages) -> Gate:
    """Known faults of Core ML programs, and each function's inputs and outputs against what its graph promises."""
    checks, remarks = lint_checks({name: reader.package for name, reader in saved.readers.items()})
    for graph, runner in saved.runners.items():
        for role in runner.functions:
            promised = graph_signature(runner.config, graph, role)
            difference = next(_differences(promised, runner.signature(role), runner.renamed_inputs), None)
            checks.append(Check(f"interface of {role}", graph, error=difference))
    return Gate(
        name="lint",
        summary=lint_summary(remarks),
        packages=saved.hashes,
        checks=tuple(checks),
        figures={"findings": remarks},
    )


def _differences(promised: Signature, declared: Signature, renamed: Mapping[str, str]) -> Iterator[str]:
    def unnamed(tensor: TensorSpec) -> TensorSpec:
        shape = tuple(replace(size, name="") if isinstance(size, Axis) else size for size in tensor.shape)
        return TensorSpec(renamed.get(tensor.name, tensor.name), tensor.dtype, shape)

    inputs = {tensor.name: tensor for tensor in declared.inputs}
    for wanted in map(unnamed, promised.inputs):
        if (found := inputs.get(wanted.name)) != wanted:
            yield f"the input {wanted.name} is {found.describe() if found else 'missing'}, not {wanted.describe()}"
    for name in sorted(inputs.keys() - {tensor.name for tensor in map(unnamed, promised.inputs)}):
        yield f"the input {name} is not one of the graph's"
    outputs = {tensor.name: tensor for tensor in declared.outputs}
    for wanted in promised.outputs:
        if (found := outputs.get(wanted.name)) is None or not _may_be(found, wanted):
            yield f"the output {wanted.name} is {found.describe() if found else 'missing'}, not {wanted.describe()}"


def _may_be(declared: TensorSpec, promised: TensorSpec) -> bool:
    """A package gives an output no ranges, and may leave open even a size that is fixed. Calls check those."""
    sizes = zip(declared.shape, promised.shape, strict=False)
    same_rank = len(declared.shape) == len(promised.shape)
    return declared.dtype == promised.dtype and same_rank and all(isinstance(a, Axis) or a == b for a, b in sizes)
