"""Known faults of Core ML packages, as far as a saved package can show them. See docs/reference/runtime.md."""

from typing import get_args

import numpy as np

from vpack.backends.coreml.index import PackageIndex
from vpack.backends.coreml.lint import arithmetic, device, masks, shapes, storage
from vpack.backends.protocol import Finding, Severity, each_once

_RULES = (
    shapes.description_against_program,
    shapes.fixed_reshapes,
    shapes.fixed_outputs,
    shapes.broadcast_selects,
    shapes.mixed_shapes,
    arithmetic.rms_norm,
    arithmetic.fp16_norms,
    masks.extreme_constants,
    masks.weak_masks,
    storage.repeated_weights,
    storage.transposed_tables,
    storage.uneven_compression,
    device.compute_units,
    device.scaled_palettes,
    device.operations,
    device.head_uses,
    device.computed_ranges,
    device.files,
)


def lint(index: PackageIndex) -> tuple[Finding, ...]:
    """Run every rule on a package: errors come first, then warnings, then notes."""
    with np.errstate(all="ignore"):  # the weights may contain NaN or infinity
        findings = each_once(finding for rule in _RULES for finding in rule(index))
    for file in index.package.weight_files.values():
        file.release()
    return tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)))
