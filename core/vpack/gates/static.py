"""The gates that run nothing: the source, the lint with the interface, and the size."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from vpack.contracts.bundle import Bundle
from vpack.contracts.graph import Axis, Signature, TensorSpec
from vpack.coreml.lint import lint
from vpack.files.text import to_plain
from vpack.gates.saved import Saved
from vpack.graphs.signatures import graph_signature
from vpack.release.report import Check, Gate
from vpack.runtime import Package


def source_gate(bundle: Bundle) -> Gate:
    """What must hold of a bundle whoever loaded it. A reader refuses bad checksums and untied heads itself."""
    config, tokenizer = bundle.config, bundle.tokenizer
    broken = [name for name, weight in bundle.weights.items() if not np.isfinite(weight).all()]
    ids = {**to_plain(tokenizer.special), **{f"forbidden id {token}": token for token in bundle.rules.forbidden_ids}}
    outside = [name for name, token in ids.items() if token is not None and not 0 <= token < config.vocab_size]
    too_large = f"the tokenizer has {tokenizer.vocab_size} tokens, but the model has {config.vocab_size}"
    checks = (
        Check("finite weights", error=f"{broken[0]} holds NaN or infinity" if broken else None),
        Check("tokenizer size", error=too_large if tokenizer.vocab_size > config.vocab_size else None),
        Check("special ids", error=f"{outside[0]} is outside the vocabulary" if outside else None),
    )
    parameters = sum(weight.size for weight in bundle.weights.values())
    return Gate(
        name="source",
        summary=f"{len(bundle.files)} files hashed, {parameters:,} finite weights",
        checks=checks,
        figures={
            "sha256": bundle.sha256,
            "parameters": parameters,
            "files": [{"name": path.name, **to_plain(record)} for path, record in bundle.files.items()],
        },
    )


def lint_checks(packages: Mapping[str, Package]) -> tuple[list[Check], list[dict[str, object]]]:
    """A check for each package, and the findings that are not errors."""
    checks, remarks = [], []
    for name, package in packages.items():
        findings = lint(package)
        errors = [f"{finding.rule}: {finding.message}" for finding in findings if finding.severity == "error"]
        checks.append(Check(name, error="; ".join(errors) or None))
        remarks += [{"package": name, **to_plain(finding)} for finding in findings if finding.severity != "error"]
    return checks, remarks


def lint_gate(saved: Saved) -> Gate:
    """Known faults of Core ML programs, and each function's inputs against what its graph promises."""
    checks, remarks = lint_checks({name: reader.package for name, reader in saved.readers.items()})
    for graph, runner in saved.runners.items():
        for role in runner.functions:
            promised = graph_signature(runner.config, graph, role)
            difference = next(_differences(promised, runner.signature(role), runner.renamed_inputs), None)
            checks.append(Check(f"interface of {role}", graph, error=difference))
    return Gate(
        name="lint",
        summary=f"{len(saved.readers)} packages, {len(remarks)} remarks",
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
    for name in {tensor.name for tensor in promised.outputs} - {tensor.name for tensor in declared.outputs}:
        yield f"the output {name} is missing"


def size_gate(sizes: Mapping[str, int], hashes: Mapping[str, str], budget: int) -> Gate:
    """Each shipped package against the budget."""
    remedy = "choose a smaller recipe, or `auto`"
    checks = tuple(
        Check(name, error=f"{size:,} bytes is over the budget of {budget:,}; {remedy}" if size > budget else None)
        for name, size in sizes.items()
    )
    largest = max(sizes.values())
    return Gate(
        name="size",
        summary=f"{largest / 1e6:.2f} MB of {budget / 1e6:.2f} MB",
        packages={name: hashes[name] for name in sizes},
        checks=checks,
        figures={"bytes": largest, "max_size": budget},
    )
