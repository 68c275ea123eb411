"""The lint gate: known faults of a package, and its interface."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vpack.backends.protocol import Finding
from vpack.errors import PackageError
from vpack.gates.release import package_hashes
from vpack.gates.results import SavedFp32, SavedToShip
from vpack.graphs import graph_signature
from vpack.io.text import to_plain
from vpack.messages import counted
from vpack.release.folder import Release
from vpack.release.manifest import backend_of
from vpack.release.report import Check, Gate
from vpack.types import Axis, Signature, TensorSpec


def lint_gate(result: SavedFp32 | SavedToShip) -> Gate:
    """Look for known faults, and compare each function's inputs and outputs with its graph's signature."""
    saved, is_foreign, interfaces = result.packages, result.model.traced_by_plugin, []
    for graph, runner in saved.runners.items():
        for role in runner.functions:
            # Only a plugin may leave the optional outputs out.
            promised = runner.promised(role) if is_foreign else graph_signature(runner.config, graph, role)
            difference = next(_differences(promised, runner.signature(role), runner.renamed_inputs), None)
            interfaces.append(Check(f"interface of {role}", graph, error=difference))
    findings = {name: saved.backend.lint(program) for name, program in saved.programs.items()}
    for name in findings.keys() - saved.sizes.keys():  # only the gates run it, and `vpack inspect` never sees it
        findings[name] = tuple(finding for finding in findings[name] if finding.severity == "error")
    return _gate(findings, saved.hashes, interfaces)


def early_lint(fp32: SavedFp32) -> list[Gate]:
    """Lint the FP32 packages before they are run. A pass goes on record only if these are the ones to ship."""
    gate = lint_gate(fp32)
    return [gate] if fp32.plan.recipe.is_lossless or not gate.passed else []


def release_lint_gate(release: Release) -> Gate:
    """Lint a release. If a package passed the lint when it was built, errors from newer rules become warnings."""
    backend, hashes, findings = backend_of(release.manifest), package_hashes(release), {}
    linted = {item for gate in release.manifest.gates if gate.name == "lint" for item in gate.packages.items()}
    try:
        for path in sorted({release.root / entry.path for entry in release.manifest.graphs.values()}):
            passed_before = (path.name, hashes[path.name]) in linted
            findings[path.name] = [
                replace(finding, severity="warning") if finding.severity == "error" and passed_before else finding
                for finding in backend.lint(backend.open(path, backend.runtimes()[0]))
            ]
    except PackageError as error:
        return _gate({}, hashes, [Check("reading the packages", error=str(error))])
    return _gate(findings, hashes, [])


def _gate(findings: Mapping[str, Sequence[Finding]], hashes: Mapping[str, str], others: Sequence[Check]) -> Gate:
    checks, remarks = [], []
    for name, found in findings.items():
        errors = [f"{finding.rule}: {finding.message}" for finding in found if finding.severity == "error"]
        checks.append(Check(name, error="; ".join(errors) or None))
        remarks += [{"package": name, **to_plain(finding)} for finding in found if finding.severity != "error"]
    checks += others
    summary = f"no errors; `vpack inspect` shows {counted(len(remarks), 'remark')}" if remarks else "no findings"
    if failed := sum(bool(check.error) for check in checks):
        summary = f"{failed} of {counted(len(checks), 'check')} failed"
    return Gate(name="lint", summary=summary, packages=hashes, checks=tuple(checks), figures={"findings": remarks})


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
        if (found := outputs.get(wanted.name)) is None or not _is_compatible(found, wanted):
            yield f"the output {wanted.name} is {found.describe() if found else 'missing'}, not {wanted.describe()}"


def _is_compatible(declared: TensorSpec, promised: TensorSpec) -> bool:
    """A package declares no ranges for outputs, and may leave even a fixed size open. `GraphRunner` checks those."""
    sizes = zip(declared.shape, promised.shape, strict=False)
    same_rank = len(declared.shape) == len(promised.shape)
    return declared.dtype == promised.dtype and same_rank and all(isinstance(a, Axis) or a == b for a, b in sizes)
