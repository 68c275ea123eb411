"""A LoRA adapter that PEFT saved beside its base model, and merging it into the weights."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vpack.errors import InputError
from vpack.io.fields import Fields
from vpack.io.text import read_json
from vpack.sources.hugging_face.hub import ADAPTER_CONFIG, Checkpoint
from vpack.sources.hugging_face.tensor_names import WeightMapper
from vpack.sources.hugging_face.tensors import read_tensors
from vpack.sources.weights import finite_fp32
from vpack.types import Array

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_FACTOR = re.compile(r"(?P<module>.*\.\d+\..*)\.lora_(?P<side>[AB])(\.default)?\.weight")
# With any of these, the adapter is more than a scaled product of two matrices.
_VARIANTS = re.compile(
    "use_(?!rslora)|(rank|alpha)_pattern|lora_bias|alora_|arrow_|layer_replication|target_parameters"
)
_REMEDY = (
    "merge it with peft (merge_and_unload, then save_pretrained into a new folder), or move the adapter's files away "
    "to build the base model"
)


@dataclass(frozen=True)
class Adapter:
    paths: tuple[Path, Path]
    scale: float
    factors: Mapping[str, tuple[Array, Array]]
    """For the family's name of each matrix, A [rank, in] and B [out, rank]."""

    @classmethod
    def read(cls, checkpoint: Checkpoint, mapper: WeightMapper) -> Adapter | None:
        """Read the checkpoint's adapter, if it has one. One that is not plain LoRA is refused."""
        weights = next((name for name in _WEIGHTS if name in checkpoint.names), None)
        if weights is None and ADAPTER_CONFIG not in checkpoint.names:
            return None
        if weights is None or ADAPTER_CONFIG not in checkpoint.names:
            raise InputError(
                f"{checkpoint.origin}: has an adapter without its {ADAPTER_CONFIG if weights else _WEIGHTS[0]}; "
                f"copy that here, or move {weights or ADAPTER_CONFIG} away to build the base model"
            )
        paths = checkpoint.fetch(ADAPTER_CONFIG), checkpoint.fetch(weights)
        settings = Fields(read_json(paths[0]), paths[0], _REMEDY)
        rank, scale = _rank_and_scale(settings)
        sides: dict[str, dict[str, Array]] = {}
        for stored, tensor in read_tensors(paths[1:]):
            match = _FACTOR.fullmatch(stored)
            if not match or not (name := mapper.known_name(f"{match['module']}.weight")):
                raise InputError(f"{paths[1]}: {stored} is not a LoRA factor of one of the model's layers; {_REMEDY}")
            sides.setdefault(name, {})[match["side"]] = finite_fp32(stored, tensor, paths[1])
        for name, pair in sides.items():
            if len(pair) != 2 or (pair["A"].shape[:-1], pair["B"].shape[1:]) != ((rank,), (rank,)):
                raise InputError(f"{paths[1]}: {name} does not have two factors of rank {rank}; {_REMEDY}")
        if not sides:
            raise InputError(f"{paths[1]}: the adapter holds no tensor; save it again, or move its files away")
        return cls(paths, scale, {name: (pair["A"], pair["B"]) for name, pair in sides.items()})

    @property
    def note(self) -> str:
        return (
            f"The LoRA adapter in {self.paths[1].name} was merged into {len(self.factors)} matrices. If the weights "
            "beside it hold it already, move the adapter's files away and build again."
        )

    def merged(self, tensors: Iterable[tuple[str, Any]], mapper: WeightMapper) -> Iterator[tuple[str, Any]]:
        for stored, tensor in tensors:
            if pair := self.factors.get(mapper.known_name(stored) or ""):
                change = (self.scale * (pair[1].astype(float) @ pair[0].astype(float))).astype("float32")
                change = change.T if mapper.names.transposed else change
                if change.shape != tuple(tensor.shape):
                    raise InputError(
                        f"{self.paths[1]}: changes a matrix of the shape {list(change.shape)}, but {stored} has "
                        f"{list(tensor.shape)}; put the adapter beside the base model that it was trained on"
                    )
                tensor = finite_fp32(stored, tensor, self.paths[1].parent) + change
            yield stored, tensor


def _rank_and_scale(settings: Fields) -> tuple[int, float]:
    values = settings.values
    unusual = [key for key in values if _VARIANTS.match(key) and values[key]]
    unusual += ["peft_type"] * (str(values.get("peft_type")).upper() != "LORA")
    # The other initializations also change the base model's weights.
    unusual += ["init_lora_weights"] * (values.get("init_lora_weights") not in (None, True, False, "gaussian", "eva"))
    if unusual:
        raise settings.error(f"{unusual[0]} is {values.get(unusual[0])!r}, but vpack merges only a plain LoRA adapter")
    if (rank := settings.get("r", int)) < 1:
        raise settings.error(f"r is {rank}, but must be 1 or more")
    return rank, settings.get("lora_alpha", float) / (rank**0.5 if values.get("use_rslora") else rank)
