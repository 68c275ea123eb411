"""Check a call's inputs against a function's signature, in the same words on every runtime."""

from collections.abc import Mapping, Sequence

import numpy as np

from vpack.errors import RunError, suggest
from vpack.types import Array, Axis, Signature, TensorSpec


def checked_inputs(
    signature: Signature, inputs: Mapping[str, Array], enumerated: Mapping[str, Sequence[tuple[int, ...]]] | None = None
) -> dict[str, Array]:
    """Return the inputs in the signature's order, as contiguous read-only views, or raise `RunError`.

    `enumerated` has the only shapes allowed for the inputs that list theirs.
    """
    names = [spec.name for spec in signature.inputs]
    for name in inputs:
        if name not in names:
            raise RunError(f"there is no input {name!r}; {suggest(str(name), names)}")
    listed = enumerated or {}
    return {spec.name: _checked(spec, inputs.get(spec.name), listed.get(spec.name, ())) for spec in signature.inputs}


def _checked(spec: TensorSpec, value: Array | None, listed: Sequence[tuple[int, ...]]) -> Array:
    name = spec.name
    if value is None:
        raise RunError(f"the input {name!r} is missing; pass {spec.describe()}")
    if not isinstance(value, np.ndarray):
        raise RunError(f"{name!r} must be a NumPy array, not {type(value).__name__}")
    if value.dtype != spec.dtype:
        raise RunError(f"{name!r} must be {spec.dtype}, not {value.dtype}")
    if len(value.shape) != len(spec.shape) or not all(map(_fits, value.shape, spec.shape)):
        raise RunError(f"{name!r} must be {spec.describe()}, not {list(value.shape)}")
    if listed and value.shape not in listed:
        shapes = " or ".join(str(list(shape)) for shape in listed)
        raise RunError(f"{name!r} must have the shape {shapes}, not {list(value.shape)}")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        index = np.argwhere(~np.isfinite(value))[0].tolist()
        raise RunError(
            f"{name!r} holds {value[tuple(index)]} at {index}; every value must be finite, in unused slots too"
        )
    view = np.asarray(value, order="C").view()
    view.flags.writeable = False
    return view


def _fits(size: int, declared: int | Axis) -> bool:
    if isinstance(declared, int):
        return size == declared
    return declared.low <= size and (declared.high is None or size <= declared.high)
