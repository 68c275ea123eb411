"""A checkpoint's weight files, safetensors or pickles, and the tensors in them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from vpack.errors import InputError
from vpack.io.hashes import is_safe_path
from vpack.io.text import read_json, require_file
from vpack.sources.hugging_face.hub import Checkpoint
from vpack.sources.weights import read_torch

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""In transformers' order of preference."""
_INDEX = ".index.json"
_COPY_AGAIN = "download or copy the whole model again"


def weight_files(checkpoint: Checkpoint) -> list[str]:
    """Name the files that define the weights, and check that all exist before a large one is downloaded."""
    for name in WEIGHT_FILES:
        if name in checkpoint.names:
            return [name]
        if name + _INDEX in checkpoint.names:
            return [name + _INDEX, *_shards(checkpoint, name + _INDEX, Path(name).suffix)]
    raise InputError(f"{checkpoint.origin}: {_why_no_weights(checkpoint.names)}")


def _shards(checkpoint: Checkpoint, index: str, suffix: str) -> list[str]:
    places = read_json(checkpoint.fetch(index)).get("weight_map")
    if not isinstance(places, dict) or not places or not all(isinstance(name, str) for name in places.values()):
        raise InputError(f"{checkpoint.label(index)}: has no weight_map of file names; copy it again")
    shards = sorted(set(places.values()))
    for name in shards:
        if not is_safe_path(name) or not name.endswith(suffix):
            raise InputError(f"{checkpoint.label(index)}: {name!r} is not a {suffix[1:]} file of this model")
        if name not in checkpoint.names:
            raise InputError(
                f"{checkpoint.origin}: the shard {name} is missing, though {index} lists it; {_COPY_AGAIN}"
            )
    return shards


def _why_no_weights(names: frozenset[str]) -> str:
    for name in sorted(names):
        if (whole := re.sub(r"-\d+-of-\d+", "", name)) in WEIGHT_FILES:
            return f"has the shard {name} but no {whole}{_INDEX}; {_COPY_AGAIN}"
    for name in sorted(names):
        if name.endswith((".safetensors", ".bin", ".pt", ".pth", ".ckpt")) and not name.startswith(
            ("adapter", "train")
        ):
            usual = WEIGHT_FILES[not name.endswith(".safetensors")]
            return f"has no {' or '.join(WEIGHT_FILES)}; if {name} holds the weights, rename it to {usual}"
    return f"has no {' or '.join(WEIGHT_FILES)}; {_COPY_AGAIN}"


def read_tensors(paths: Iterable[Path]) -> Iterator[tuple[str, Any]]:
    """Yield torch tensors by name, as NumPy has no BF16. An index among the paths is skipped."""
    for path in paths:
        if path.suffix == ".safetensors":
            yield from _safetensors(path)
        elif not path.name.endswith(_INDEX):
            saved = read_torch(path)
            # Training loops keep the state dict beside the optimizer's.
            inner = (saved[key] for key in ("state_dict", "model") if isinstance(saved.get(key), dict))
            yield from ((str(name), tensor) for name, tensor in next(inner, saved).items())


def _safetensors(path: Path) -> Iterator[tuple[str, Any]]:
    require_file(path)
    try:
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: truncated, or not a safetensors file ({error}); download or copy it again") from None
