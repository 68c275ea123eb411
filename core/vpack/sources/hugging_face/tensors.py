"""A checkpoint's safetensors files, as the decoder's FP32 weights."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from vpack.errors import InputError
from vpack.io.hashes import is_safe_path
from vpack.io.text import read_json, require_file
from vpack.sources.hugging_face.families import FamilyMapping
from vpack.sources.hugging_face.hub import Checkpoint
from vpack.sources.weights import EMBEDDING, HEAD, finite_fp32
from vpack.types import Array, ModelConfig

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_REMEDY = "use the config.json that came with the weights"


def weight_files(checkpoint: Checkpoint) -> list[str]:
    """Name the files that define the weights, and check that all exist before a large one is downloaded."""
    if WEIGHTS in checkpoint.names:
        return [WEIGHTS]
    if INDEX not in checkpoint.names:
        raise InputError(f"{checkpoint.origin}: {_why_no_weights(checkpoint.names)}")
    places = read_json(checkpoint.fetch(INDEX)).get("weight_map")
    if not isinstance(places, dict) or not places or not all(isinstance(name, str) for name in places.values()):
        raise InputError(f"{checkpoint.label(INDEX)}: has no weight_map of file names; copy it again")
    shards = sorted(set(places.values()))
    for name in shards:
        if not is_safe_path(name) or not name.endswith(".safetensors"):
            raise InputError(f"{checkpoint.label(INDEX)}: {name!r} is not a safetensors file of this model")
        if name not in checkpoint.names:
            raise InputError(
                f"{checkpoint.origin}: the shard {name} is missing, though {INDEX} lists it; "
                "download or copy the whole model again"
            )
    return [INDEX, *shards]


def _why_no_weights(names: frozenset[str]) -> str:
    if shards := sorted(name for name in names if re.fullmatch(r"model-\d+-of-\d+\.safetensors", name)):
        return f"has the shard {shards[0]} but no {INDEX}; download or copy the whole model again"
    if pickles := sorted(name for name in names if name.endswith(_PICKLES) and name != "training_args.bin"):
        return (
            f"has its weights only as a pickle ({pickles[0]}), which can run code when loaded; "
            "if you trust it, load it with transformers and save it with save_pretrained, which writes safetensors"
        )
    return f"has no {WEIGHTS} and no {INDEX}; download or copy the whole model again"


def read_weights(paths: Iterable[Path], family: FamilyMapping, config: ModelConfig, origin: str) -> dict[str, Array]:
    """Read exactly the decoder's tensors, converting one at a time to FP32. Errors use the checkpoint's names."""
    shapes = config.weight_shapes()
    allowed = shapes | {HEAD: shapes[EMBEDDING]}
    own_names = {_family_name(name, family): name for name in allowed}
    weights: dict[str, Array] = {}
    for path in paths:
        for stored, tensor in _tensors(path):
            if stored.endswith(family.buffers):
                continue
            if (name := own_names.get(stored.removeprefix(family.prefix))) is None:
                raise InputError(f"{path}: has a tensor {stored} with no place in {family.architecture}; {_REMEDY}")
            if name in weights:
                raise InputError(f"{path}: holds {stored} a second time; save the model again into an empty folder")
            flipped = family.transposed and name.startswith("blocks.") and len(allowed[name]) == 2
            expected = list(reversed(allowed[name]) if flipped else allowed[name])
            if list(tensor.shape) != expected:
                raise InputError(
                    f"{path}: {stored} has the shape {list(tensor.shape)}, but the config calls for {expected}; "
                    + _REMEDY
                )
            array = finite_fp32(stored, tensor, path)
            # Always copy: an FP32 tensor is a view of the memory-mapped file, which may change.
            weights[name] = np.array(array.T if flipped else array, order="C")
    # A tied matrix may be stored under either name, or both.
    if config.tie_embeddings and HEAD in weights:
        head = weights.pop(HEAD)
        if not np.array_equal(weights.setdefault(EMBEDDING, head), head):
            raise InputError(
                f"{origin}: {HEAD} differs from the embedding, though tie_word_embeddings is true; "
                "set it to false in config.json if the head was trained apart"
            )
    for name in shapes:
        if name not in weights:
            raise InputError(
                f"{origin}: has no tensor {_family_name(name, family)}, which the config calls for; {_REMEDY}"
            )
    return {name: weights[name] for name in shapes}


def _family_name(name: str, family: FamilyMapping) -> str:
    module, kind = name.rsplit(".", 1)
    return f"{family.modules[re.sub('[0-9]+', '{}', module)].format(*re.findall('[0-9]+', module))}.{kind}"


def _tensors(path: Path) -> Iterator[tuple[str, Any]]:
    require_file(path)
    try:
        # torch's tensors, because NumPy has no BF16.
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield name, file.get_tensor(name)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: truncated, or not a safetensors file ({error}); download or copy it again") from None
