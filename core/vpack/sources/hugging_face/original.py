"""A model as transformers runs it, for the gates to compare with."""

import ctypes
import gc
import json
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vpack.errors import InputError, shortage
from vpack.extras import quiet_transformers
from vpack.io.stamps import Stamps, require_unchanged
from vpack.sources.hugging_face.hub import CONFIG
from vpack.sources.hugging_face.lora import Adapter
from vpack.sources.hugging_face.tensor_names import WeightMapper
from vpack.sources.hugging_face.tensors import read_tensors
from vpack.sources.weights import HEAD
from vpack.types import Array, Forward

# transformers refuses some values of these, and none is part of a forward pass.
_DROPPED_KEY_SUFFIXES = ("_token_id", "_implementation", "auto_map", "id2label", "label2id", "num_labels", "dtype")


@dataclass(frozen=True)
class SavedCheckpoint:
    settings: Mapping[str, Any]
    """The content of config.json."""
    paths: Sequence[Path]
    mapper: WeightMapper
    adapter: Adapter | None
    stamps: Stamps

    def load(self, fp64: bool = False) -> Forward:
        """Load the model. Its memory is freed when the caller drops the function."""
        import torch

        try:
            with quiet_transformers():
                model = self._model(fp64)
        except Exception as error:  # its validators raise classes with no common base
            require_unchanged(self.stamps)
            if lack := shortage(error):
                raise lack from error
            cause = " ".join(str(error).split())
            raise InputError(
                f"{self.paths[0].parent}: transformers cannot load the model to check vpack against: {cause}"
            ) from error
        require_unchanged(self.stamps)  # newer weights would wrongly fail a gate

        def forward(ids: Sequence[int]) -> Array:
            with torch.inference_mode(), quiet_transformers():
                logits: Array = model(torch.tensor([list(ids)]), use_cache=False, return_dict=True).logits[0].numpy()
            return logits

        # Loading leaves tracebacks in reference cycles. Their frames would keep the model alive for as long as a build
        # has the garbage collector paused.
        gc.collect(0)
        weakref.finalize(forward, _free, model)
        return forward

    def _model(self, fp64: bool) -> Any:
        """transformers gets the tensors without their wrappers' names, and otherwise as they were saved."""
        import torch
        from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

        values = {key: value for key, value in self.settings.items() if not key.endswith(_DROPPED_KEY_SUFFIXES)}
        with TemporaryDirectory(prefix="vpack-config-") as scratch:  # only from a file does it choose the class
            Path(scratch, CONFIG).write_text(json.dumps(values | {"pad_token_id": None}))
            config = AutoConfig.from_pretrained(scratch, local_files_only=True, trust_remote_code=False)
        kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        head, prefix = self.mapper.names.of(HEAD), f"{kind.base_model_prefix}."
        named = ((self.mapper.known_name(stored), tensor) for stored, tensor in read_tensors(self.paths))
        model, loading = kind.from_pretrained(
            None,
            config=config,
            state_dict={name if name == head else prefix + name: tensor for name, tensor in named if name},
            dtype=torch.float64 if fp64 else torch.float32,
            attn_implementation="sdpa" if fp64 else "eager",  # the eager softmax is always FP32
            output_loading_info=True,
        )
        if loading["missing_keys"]:
            raise ValueError(f"it finds no tensor {min(loading['missing_keys'])}")
        # The adapter runs unmerged, as in training, so that the gates catch a mistake in vpack's merge.
        if adapter := self.adapter:
            for name, factors in adapter.factors.items():
                down, up = (torch.tensor(factor, dtype=model.dtype) for factor in factors)
                layer = model.get_submodule(prefix + name.removesuffix(".weight"))
                layer.register_forward_hook(partial(_add_adapter, down, up, adapter.scale))
        return model


def _add_adapter(down: Any, up: Any, scale: float, layer: Any, inputs: tuple[Any], output: Any) -> Any:
    return output + inputs[0] @ down.T @ up.T * scale


def _free(model: Any) -> None:
    for parameter in model.parameters():
        parameter.data = parameter.new_empty(0)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc would keep the pages, where other threads cannot use them
