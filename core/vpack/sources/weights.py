"""Check weights against their config and convert them to FP32, and read a torch checkpoint safely."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from vpack.errors import InputError, shortage
from vpack.io.text import require_file
from vpack.messages import listed
from vpack.parallel import exclusive, worker_count
from vpack.types import Array, ModelConfig, Tokenizer

EMBEDDING, HEAD = "token_embedding.weight", "lm_head.weight"

# A build's peak memory, from benchmarks/scaling.py: this many times the FP32 weights, plus the libraries.
PEAK_PER_WEIGHT_BYTE = 5
PEAK_OF_LIBRARIES = 1_000_000_000
# Each of the gates' threads also keeps about this many copies of a whole context's logits and attention scores.
PEAK_PASSES = 2
_OWN_CONFIG = "use the config it was trained with"
_ZIP, _PICKLE = b"PK", b"\x80"


def require_memory(config: ModelConfig, origin: Path | str, context_length: int = 0) -> None:
    """Refuse a model that this machine cannot build, before any of it is allocated."""
    passes = worker_count() * context_length * (config.vocab_size + config.n_heads * context_length)
    needed = PEAK_OF_LIBRARIES + 4 * (PEAK_PER_WEIGHT_BYTE * config.parameter_count + PEAK_PASSES * passes)
    if needed > (total := machine_memory()):
        remedy = f"lower --context-length from {context_length}" if context_length else "check the sizes"
        raise InputError(
            f"{origin}: a model of {config.parameter_count:,} parameters needs about {needed / 1e9:,.1f} GB of "
            f"memory to build, and this machine has {total / 1e9:,.1f} GB; {remedy}, or use a larger machine"
        )


def machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            limits.append(int(limit))
    return int(min(limits))


def decoder_weights(state: Mapping[str, Any], config: ModelConfig, origin: Path | str) -> dict[str, Array]:
    """Take exactly the config's tensors from a state dict of torch tensors or arrays, as finite FP32 arrays.

    A tied head may be in the state dict; it must then equal the embedding, and is dropped.
    """
    shapes = config.weight_shapes()
    missing = [name for name in shapes if name not in state]
    unexpected = [str(name) for name in state if name not in shapes and name != HEAD]
    twin = next((other for other in unexpected for name in missing[:1] if other.endswith(f".{name}")), None)
    require_names(missing, unexpected, origin, f"rename {twin} to {missing[0]}" if twin else _OWN_CONFIG)
    for name, shape in shapes.items():
        if (actual := tuple(getattr(state[name], "shape", ()))) != shape:
            raise InputError(
                f"{origin}: {name} has the shape {list(actual)}, but the config calls for {list(shape)}; {_OWN_CONFIG}"
            )
    weights = {name: finite_fp32(name, state[name], origin) for name in shapes}
    if (
        HEAD in state
        and HEAD not in shapes
        and not np.array_equal(finite_fp32(HEAD, state[HEAD], origin), weights[EMBEDDING])
    ):
        raise InputError(
            f"{origin}: the head is untied: {HEAD} differs from {EMBEDDING}, though the config ties them; "
            "export the model again with one shared matrix, or in a vpack bundle set tie_embeddings=False"
        )
    return weights


def require_names(missing: Sequence[str], unexpected: Sequence[str], origin: Path | str, remedy: str) -> None:
    faults = [f"has no tensor {listed(missing)}, which the config calls for"] if missing else []
    faults += [f"has the unexpected tensor {listed(unexpected)} with no place in the config"] if unexpected else []
    if faults:
        raise InputError(f"{origin}: {', and '.join(faults)}; {remedy}")


def finite_fp32(name: str, tensor: Any, origin: Path | str) -> Array:
    """Convert a torch tensor or an array to a contiguous, finite FP32 array, with no copy if it is one already."""
    if "float" not in str(kind := getattr(tensor, "dtype", type(tensor).__name__)) or "float8" in str(kind):
        raise InputError(f"{origin}: {name} is {kind}, not FP32, FP16 or BF16; use the unquantized model")
    array = np.ascontiguousarray(
        tensor if isinstance(tensor, np.ndarray) else tensor.detach().cpu().float(), np.float32
    )
    if not (finite := np.isfinite(array)).all():
        index = [int(at) for at in np.unravel_index(finite.argmin(), array.shape)]
        raise InputError(
            f"{origin}: {name} is not finite: it holds {'NaN' if np.isnan(array[tuple(index)]) else 'infinity'} "
            f"at {index}; use a checkpoint from before training diverged"
        )
    return array


def require_vocabulary(
    tokenizer: Tokenizer, config: ModelConfig, origin: Path | str, padded: bool = False, if_smaller: str = ""
) -> None:
    """Refuse a tokenizer of another size. With `padded`, the model may have unused rows after its tokens.

    `if_smaller` ends the remedy for a tokenizer that has too few.
    """
    is_smaller = tokenizer.vocab_size < config.vocab_size
    if tokenizer.vocab_size > config.vocab_size or (is_smaller and not padded):
        raise InputError(
            f"{origin}: the tokenizer has {tokenizer.vocab_size} tokens, but the model has {config.vocab_size}; "
            f"use the tokenizer that the model was trained with{if_smaller if is_smaller else ''}"
        )


def read_torch(path: Path) -> dict[str, Any]:
    """Load the dict in a checkpoint. Only tensors and plain values are loaded, never a pickled object."""
    require_file(path)
    with path.open("rb") as file:
        start = file.read(2)
    if start == _ZIP:
        _check_archive(path)
    elif not start.startswith(_PICKLE):
        cause = "not a PyTorch checkpoint" if start else "empty"
        raise InputError(f"{path}: {cause}; give the file that torch.save wrote, or a bundle's folder")

    import torch  # slow, so after the quick refusals

    try:
        with exclusive(), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        if lack := shortage(error):
            raise lack from error
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(
                f"{path}: holds a pickled {found[1]}, and loading that could run code; "
                "save the checkpoint again with only tensors and plain values"
            ) from None
        raise InputError(f"{path}: truncated, or not a checkpoint of tensors and plain values; copy it again") from None
    if not isinstance(saved, dict):
        raise InputError(f"{path}: holds a {type(saved).__name__}, not a dict; is it the right file?")
    return saved


def _check_archive(path: Path) -> None:
    """Check the CRCs, which torch writes but does not read: a lone checkpoint has no other checksum."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        raise InputError(f"{path}: truncated: the archive's index is missing; copy it again") from None
    with archive:
        for entry in archive.infolist():
            if entry.compress_type != zipfile.ZIP_STORED:
                raise InputError(f"{path}: a compressed archive, not as torch.save writes one; unpack it first")
            try:
                with archive.open(entry) as file:
                    while entry.CRC and file.read(1 << 22):  # torch can be told to leave every CRC at 0
                        pass
            except (zipfile.BadZipFile, EOFError, ValueError, OSError, RuntimeError):
                raise InputError(f"{path}: damaged: {entry.filename} has a wrong checksum; copy it again") from None
