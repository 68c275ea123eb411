"""Each family's tensor names and layouts, and the mapping of a state dict to the decoder's weights."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vpack.errors import InputError
from vpack.sources.weights import EMBEDDING, HEAD, finite_fp32, require_names
from vpack.types import Array, ModelConfig

# What torch.compile, FSDP, activation checkpointing and PEFT put in the middle of a name.
_WRAPPERS = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\.")
# Old versions of transformers saved these, though they follow from the config.
_BUFFERS = (".attn.bias", ".attention.bias", ".masked_bias", "rotary_emb.inv_freq")


@dataclass(frozen=True)
class TensorNames:
    modules: Mapping[str, str]
    """The family's name for each of the decoder's modules; `{}` is a layer's number.

    Modules with one name are stacked in one tensor, in the decoder's order.
    """
    transposed: bool = False
    """Whether the layers' matrices are stored [in, out]."""
    qkv_by_head: bool = False
    """Whether the fused matrix holds each head's query, key and value together."""
    norm_offset: float = 0.0
    """What is added to a stored norm's weight."""

    @property
    def fuses_qkv(self) -> bool:
        return "blocks.{}.attention.qkv" in self.modules

    def of(self, name: str) -> str:
        """Give the family's name for one of the decoder's tensors."""
        module, kind = name.rsplit(".", 1)
        pattern = re.sub("[0-9]+", "{}", module)
        return f"{self.modules.get(pattern, pattern).format(*re.findall('[0-9]+', module))}.{kind}"


def _names(layers: str, outer: Mapping[str, str], inner: Mapping[str, str]) -> dict[str, str]:
    return {"lm_head": "lm_head", **outer} | {f"blocks.{{}}.{own}": f"{layers}.{{}}.{inner[own]}" for own in inner}


_LLAMA_OUTER = {"token_embedding": "embed_tokens", "final_norm": "norm"}
_LLAMA_INNER = {
    "attention_norm": "input_layernorm",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.query_norm": "self_attn.q_norm",
    "attention.key_norm": "self_attn.k_norm",
    "attention.projection": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn.gate": "mlp.gate_proj",
    "ffn.up": "mlp.up_proj",
    "ffn.down": "mlp.down_proj",
}
_GEMMA_INNER = _LLAMA_INNER | {
    "attention_output_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "ffn_output_norm": "post_feedforward_layernorm",
}
_PHI_INNER = _LLAMA_INNER | {
    "attention.qkv": "self_attn.qkv_proj",
    "ffn.gate": "mlp.gate_up_proj",
    "ffn.up": "mlp.gate_up_proj",
}
_GPT2_OUTER = {"token_embedding": "wte", "position_embedding": "wpe", "final_norm": "ln_f"}
_GPT2_INNER = {
    "attention_norm": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.projection": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn.up": "mlp.c_fc",
    "ffn.down": "mlp.c_proj",
}
_NEOX_OUTER = {"token_embedding": "embed_in", "final_norm": "final_layer_norm", "lm_head": "embed_out"}
_NEOX_INNER = {
    "attention_norm": "input_layernorm",
    "attention.qkv": "attention.query_key_value",
    "attention.projection": "attention.dense",
    "ffn_norm": "post_attention_layernorm",
    "ffn.up": "mlp.dense_h_to_4h",
    "ffn.down": "mlp.dense_4h_to_h",
}

GPT2 = TensorNames(_names("h", _GPT2_OUTER, _GPT2_INNER), transposed=True)
NEOX = TensorNames(_names("layers", _NEOX_OUTER, _NEOX_INNER), qkv_by_head=True)
LLAMA = TensorNames(_names("layers", _LLAMA_OUTER, _LLAMA_INNER))
GEMMA = TensorNames(_names("layers", _LLAMA_OUTER, _GEMMA_INNER), norm_offset=1.0)
PHI = TensorNames(_names("layers", _LLAMA_OUTER, _PHI_INNER))


class WeightMapper:
    """Maps tensors under a family's names to the decoder's weights. Errors use the family's names."""

    def __init__(self, names: TensorNames, config: ModelConfig) -> None:
        self.names, self._config = names, config
        self._shapes = config.weight_shapes()
        self._shapes.setdefault(HEAD, self._shapes[EMBEDDING])  # a tied matrix may be stored under either name
        self._parts: dict[str, list[str]] = {}
        for name in self._shapes:
            self._parts.setdefault(names.of(name), []).append(name)

    def known_name(self, stored: str) -> str | None:
        """Find the family's name in a stored one, which may start with those of any modules around the model."""
        words = _WRAPPERS.sub("", stored).split(".")
        for start, word in enumerate(words):
            if (name := ".".join(words[start:])) in self._parts or name == HEAD:
                return self.names.of(HEAD) if name == HEAD else name
            if word.isdigit():
                break
        return None

    def map(self, tensors: Iterable[tuple[str, Any]], origin: str, remedy: str) -> dict[str, Array]:
        """Take exactly the decoder's tensors, converting one at a time to FP32."""
        weights: dict[str, Array] = {}
        unexpected = []
        for stored, tensor in tensors:
            if (known := self.known_name(stored)) is None:
                unexpected += [] if stored.endswith(_BUFFERS) else [stored]
            elif self._parts[known][0] in weights:
                raise InputError(f"{origin}: holds {stored} a second time, under another name; keep one of the two")
            else:
                weights |= self._convert(stored, tensor, self._parts[known], origin, remedy)
        if self._config.tie_embeddings and HEAD in weights:
            head = weights.pop(HEAD)
            if not np.array_equal(weights.setdefault(EMBEDDING, head), head):
                raise InputError(
                    f"{origin}: {self.names.of(HEAD)} differs from the embedding, though tie_word_embeddings is true; "
                    "set it to false (in a ModelConfig, tie_embeddings) if the head was trained apart"
                )
        wanted = self._config.weight_shapes()
        missing = list(dict.fromkeys(self.names.of(name) for name in wanted if name not in weights))
        require_names(missing, unexpected, origin, remedy)
        return {name: weights[name] for name in wanted}

    def _convert(
        self, stored: str, tensor: Any, parts: list[str], origin: str, remedy: str
    ) -> Iterator[tuple[str, Array]]:
        name, config = parts[0], self._config
        shape = [len(parts) * self._shapes[name][0], *self._shapes[name][1:]]
        flipped = self.names.transposed and name.startswith("blocks.")
        if (found := list(getattr(tensor, "shape", ()))) != (expected := shape[::-1] if flipped else shape):
            raise InputError(f"{origin}: {stored} has the shape {found}, but the config calls for {expected}; {remedy}")
        array = finite_fp32(stored, tensor, origin)
        array = array.T if flipped else array
        if self.names.qkv_by_head and ".qkv." in name:
            array = array.reshape(config.n_heads, 3, config.head_dim, -1).swapaxes(0, 1).reshape(shape)
        if self.names.norm_offset and name.endswith("norm.weight"):
            array = array + np.float32(self.names.norm_offset)
        # Always copy: an FP32 tensor is a view of the memory-mapped file, which may change.
        return zip(parts, (np.array(part, order="C") for part in np.split(array, len(parts))), strict=True)


def map_state_dict(state: Mapping[str, Any], names: TensorNames, config: ModelConfig) -> dict[str, Array]:
    """Map the state dict of an author's own module, which may store a family's tensors as nanoGPT does."""
    if config.fused_qkv != names.fuses_qkv:
        raise InputError(f"write_bundle: these names need a config with fused_qkv={names.fuses_qkv}; set that")
    known = dict(zip(map(WeightMapper(names, config).known_name, state), state.values(), strict=True))
    shapes = config.weight_shapes()
    # Only the fused matrix is never square, so it tells nn.Linear from transformers' Conv1D.
    if names.transposed and (fused := known.get(names.of(qkv := "blocks.0.attention.qkv.weight"))) is not None:
        names = replace(names, transposed=tuple(getattr(fused, "shape", ())) != shapes[qkv])
    biases = {names.of(name): np.zeros(shapes[name], np.float32) for name in shapes if name.endswith("norm.bias")}
    absent = biases if biases.keys().isdisjoint(known) else {}  # a LayerNorm may have no bias
    remedy = "check `names` and the config"
    return WeightMapper(names, config).map([*state.items(), *absent.items()], "the state dict", remedy)
