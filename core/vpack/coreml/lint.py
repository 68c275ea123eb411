"""Known faults of Core ML packages, as far as a saved package can show them. docs/runtime.md lists the rules."""

from typing import get_args

import numpy as np

from vpack.coreml.rules import arithmetic, device, shapes, storage
from vpack.coreml.rules.device import DEVICE_OPERATIONS
from vpack.coreml.rules.finding import Finding, Severity
from vpack.coreml.survey import Survey, survey
from vpack.runtime.package import Package

__all__ = ["DEVICE_OPERATIONS", "Finding", "lint", "lint_survey"]

_RULES = (
    shapes.description_against_program,
    shapes.fixed_reshapes,
    shapes.fixed_outputs,
    shapes.broadcast_selects,
    shapes.mixed_shapes,
    arithmetic.rms_norm,
    arithmetic.extreme_constants,
    arithmetic.weak_masks,
    storage.repeated_weights,
    storage.transposed_tables,
    storage.uneven_compression,
    device.compute_units,
    device.scaled_palettes,
    device.operations,
    device.files,
)


def lint(package: Package) -> tuple[Finding, ...]:
    """What the rules find in a package: errors first, then warnings, then notes."""
    return lint_survey(survey(package))


def lint_survey(surveyed: Survey) -> tuple[Finding, ...]:
    """`lint`, for a package that is already surveyed."""
    with np.errstate(all="ignore"):  # the weights under scrutiny may hold anything
        findings = dict.fromkeys(finding for rule in _RULES for finding in rule(surveyed))
    for file in surveyed.package.weight_files.values():
        file.release()
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))
