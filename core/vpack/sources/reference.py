"""A reference folder: logits frozen where the model was trained, in reference.json and logits.npz."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from vpack.errors import InputError
from vpack.io.fields import Fields
from vpack.io.hashes import FileRecord, hash_file
from vpack.io.text import read_json, require_file
from vpack.types import Array, ModelConfig, Reference, ReferenceCase

INDEX, ARRAYS = "reference.json", "logits.npz"
MAX_BYTES = 4_000_000_000
_REMEDY = "give --reference the folder that was made for this model"


def read_reference(
    folder: Path,
    config: ModelConfig,
    *,
    format_name: str | None = None,
    bound_to: Mapping[str, Any] | None = None,
    cases: Sequence[str] = (),
    stepped: Sequence[str] = (),
) -> tuple[Reference, dict[Path, FileRecord]]:
    """Read the reference in a folder, and return it with the record of its two files.

    reference.json must have the format `format_name`, the values in `bound_to` and at least `cases`. Those in
    `stepped` must also have logits that were decoded one token at a time.
    """
    if not folder.is_dir():
        cause = "not a folder" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {cause}; give --reference the folder that holds {INDEX} and {ARRAYS}")
    index = Fields(read_json(folder / INDEX), folder / INDEX, _REMEDY)
    if format_name is not None:
        index.expect("format", format_name, "this language's is")
    for key, value in (bound_to or {}).items():
        if value is None:
            raise InputError(f"{folder / INDEX}: is bound by {key}, which this model does not record; leave it out")
        index.expect(key, value, "the model's is")
    sizes = _case_sizes(index, config)
    if missing := [name for name in (*cases, *stepped) if name not in sizes]:
        raise index.error(f"the case {missing[0]!r} is missing")

    require_file(path := folder / ARRAYS)
    try:
        with zipfile.ZipFile(path) as archive:
            reference = _read_cases(archive, path, sizes, stepped, config.vocab_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError, OSError) as error:
        raise InputError(f"{path}: truncated or damaged ({error}); copy it again") from None
    return reference, {folder / name: hash_file(folder / name) for name in (INDEX, ARRAYS)}


def _case_sizes(index: Fields, config: ModelConfig) -> dict[str, tuple[int, int]]:
    sizes = {}
    for name, entry in index.get("cases", dict).items():
        case = Fields(entry if isinstance(entry, dict) else {}, f"{index.origin}, case {name!r}", _REMEDY)
        length, valid = sizes[name] = case.get("length", int), case.get("valid_prefix", int)
        if not 1 <= length <= config.context_length:
            raise case.error(f"length is {length}, but the model takes 1 to {config.context_length} tokens")
        if not 1 <= valid <= length:
            raise case.error(f"valid_prefix is {valid}, but must be from 1 to the length, {length}")
    if not sizes:
        raise index.error("it has no cases")
    if (total := 4 * config.vocab_size * sum(length for length, _ in sizes.values())) > MAX_BYTES:
        raise InputError(
            f"{index.origin}: {total:,} bytes of logits is over the limit of {MAX_BYTES:,}; use fewer cases"
        )
    return sizes


def _read_cases(
    archive: zipfile.ZipFile, path: Path, sizes: Mapping[str, tuple[int, int]], stepped: Sequence[str], vocab_size: int
) -> Reference:
    def read_case(name: str, logits_name: str) -> ReferenceCase:
        length, valid = sizes[name]
        ids = _read_array(archive, path, f"{name}_input_ids", (1, length), ("int32", "int64"))[0]
        if len(outside := ids[(ids < 0) | (ids >= vocab_size)]):
            raise InputError(
                f"{path}: {name}_input_ids holds {outside[0]}, but the model's ids end at {vocab_size - 1}; {_REMEDY}"
            )
        logits = _read_array(archive, path, logits_name, (1, length, vocab_size), ("float32",))[0]
        if not np.isfinite(logits[:valid]).all():
            raise InputError(f"{path}: {logits_name} is not finite; make the reference again")
        return ReferenceCase(tuple(ids.tolist()), valid, logits)

    steps = [name for name in sizes if name in stepped or f"{name}_kv_step_logits.npy" in archive.NameToInfo]
    return Reference(
        {name: read_case(name, f"{name}_logits") for name in sizes},
        {name: read_case(name, f"{name}_kv_step_logits") for name in steps},
    )


def _read_array(archive: zipfile.ZipFile, path: Path, name: str, shape: tuple[int, ...], kinds: Sequence[str]) -> Array:
    """Read one array. Its header is checked first, as NumPy allocates whatever a header asks for."""
    if f"{name}.npy" not in archive.NameToInfo:
        raise InputError(f"{path}: has no array {name}; {_REMEDY}")
    with archive.open(f"{name}.npy") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        actual, _, kind = read_header(file)
        if actual != shape:
            raise InputError(f"{path}: {name} has the shape {list(actual)}, not {list(shape)}; {_REMEDY}")
        if kind.name not in kinds:
            raise InputError(f"{path}: {name} is {kind.name}, not {kinds[0]}; make the reference again")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
