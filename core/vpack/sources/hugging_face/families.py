"""The supported families: how each one's settings and tensor names map to vpack's decoder.

Defaults are those of transformers' config classes, because a saved config may leave them out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from vpack.errors import InputError
from vpack.sources.hugging_face.config_fields import ConfigFields
from vpack.types import ModelConfig, Rotary

_ACTIVATIONS: dict[str, Literal["silu", "gelu", "gelu_tanh", "relu"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_SCALINGS: dict[str, Literal["none", "linear", "llama3"]] = {"default": "none", "linear": "linear", "llama3": "llama3"}

# Settings for training, decoding, other heads and other tools: none of them changes an FP32 forward pass.
_IGNORED_KEYS = frozenset(
    """
    attention_dropout attn_pdrop embd_pdrop resid_pdrop initializer_range gradient_checkpointing pretraining_tp
    reorder_and_upcast_attn dtype torch_dtype use_bfloat16 torchscript tf_legacy_loss chunk_size_feed_forward
    bos_token_id eos_token_id pad_token_id sep_token_id unk_token_id decoder_start_token_id tokenizer_class
    use_cache return_dict output_attentions output_hidden_states output_past output_scores is_decoder
    do_sample max_length min_length max_sequence_length num_beams temperature top_k top_p repetition_penalty
    id2label label2id num_labels problem_type finetuning_task task_specific_params n_ctx n_special
    predict_special_tokens summary_activation summary_first_dropout summary_proj_to_labels summary_type
    summary_use_proj name_or_path is_llama_config transformers_version transformers.js_config unsloth_fixed
    unsloth_version
    """.split()  # noqa: SIM905
)
_REFUSED = {
    "quantization_config": "vpack compresses weights itself, so use the unquantized model",
    "quantization": "vpack compresses weights itself, so use the unquantized model",
    "num_experts": "vpack has no mixture of experts",
    "num_local_experts": "vpack has no mixture of experts",
    "auto_map": "it names code of the model's own, which vpack never runs",
}
_GPT2_MODULES = {
    "token_embedding": "wte",
    "position_embedding": "wpe",
    "blocks.{}.attention_norm": "h.{}.ln_1",
    "blocks.{}.attention.qkv": "h.{}.attn.c_attn",
    "blocks.{}.attention.projection": "h.{}.attn.c_proj",
    "blocks.{}.ffn_norm": "h.{}.ln_2",
    "blocks.{}.ffn.up": "h.{}.mlp.c_fc",
    "blocks.{}.ffn.down": "h.{}.mlp.c_proj",
    "final_norm": "ln_f",
    "lm_head": "lm_head",
}
_LLAMA_MODULES = {
    "token_embedding": "embed_tokens",
    "blocks.{}.attention_norm": "layers.{}.input_layernorm",
    "blocks.{}.attention.query": "layers.{}.self_attn.q_proj",
    "blocks.{}.attention.key": "layers.{}.self_attn.k_proj",
    "blocks.{}.attention.value": "layers.{}.self_attn.v_proj",
    "blocks.{}.attention.query_norm": "layers.{}.self_attn.q_norm",
    "blocks.{}.attention.key_norm": "layers.{}.self_attn.k_norm",
    "blocks.{}.attention.projection": "layers.{}.self_attn.o_proj",
    "blocks.{}.ffn_norm": "layers.{}.post_attention_layernorm",
    "blocks.{}.ffn.gate": "layers.{}.mlp.gate_proj",
    "blocks.{}.ffn.up": "layers.{}.mlp.up_proj",
    "blocks.{}.ffn.down": "layers.{}.mlp.down_proj",
    "final_norm": "norm",
    "lm_head": "lm_head",
}


@dataclass(frozen=True)
class FamilyMapping:
    architecture: str
    """transformers' class for the language model."""
    read: Callable[[ConfigFields], ModelConfig]
    prefix: str
    """What tensor names start with, unless the model was saved without its head."""
    modules: Mapping[str, str]
    """The family's name for each of the decoder's modules; `{}` is a layer's number."""
    buffers: tuple[str, ...]
    """Endings of tensors that old versions of transformers saved, though they follow from the config."""
    transposed: bool = False
    """Whether the layers' matrices are stored [in, out]."""


def read_config(values: Mapping[str, Any], origin: str) -> tuple[FamilyMapping, ModelConfig]:
    """Return the family and the decoder config for a config.json. What vpack cannot compute exactly is refused."""
    settings = ConfigFields(values, origin)
    try:
        for key, reason in _REFUSED.items():
            if values.get(key):
                settings.refuse(key, reason)
        family = settings.choice("model_type", FAMILIES)
        classes = [str(name).lower() for name in settings.get("architectures", list, [])]
        if classes and family.architecture.lower() not in classes:
            settings.refuse("architectures", f"vpack packages the language model, {family.architecture}")
        for key in ("add_cross_attention", "is_encoder_decoder", "tie_encoder_decoder"):
            settings.fixed(key, False)
        settings.fixed("is_causal", True)
        settings.fixed("pruned_heads", {})
        config = family.read(settings)
        settings.refuse_unread(_IGNORED_KEYS)
    except InputError as error:  # errors from `ModelConfig` name no file
        raise InputError(str(error) if str(error).startswith(origin) else f"{origin}: {error}") from None
    return family, config


def _gpt2(settings: ConfigFields) -> ModelConfig:
    settings.fixed("scale_attn_weights", True)
    settings.fixed("scale_attn_by_inverse_layer_idx", False)
    width, heads = settings.size("n_embd", 768), settings.size("n_head", 12)
    return ModelConfig(
        vocab_size=settings.size("vocab_size", 50257),
        context_length=settings.size("n_positions", 1024),
        d_model=width,
        n_layers=settings.size("n_layer", 12),
        n_heads=heads,
        n_kv_heads=heads,
        head_dim=width // heads,
        d_ff=settings.size("n_inner", 4 * width),
        norm="layernorm",
        norm_eps=settings.get("layer_norm_epsilon", float, 1e-5),
        activation=settings.choice("activation_function", _ACTIVATIONS, "gelu_new"),
        gated_ffn=False,
        qkv_bias=True,
        projection_bias=True,
        ffn_bias=True,
        tie_embeddings=settings.get("tie_word_embeddings", bool, True),
    )


def _llama_like(settings: ConfigFields, length: int, kv_heads: int | None, head_dim: int | None = None) -> ModelConfig:
    """Read the settings that Llama, Mistral and Qwen share. The arguments are the family's defaults."""
    settings.fixed("rope_interleaved", False)
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    length = settings.size("max_position_embeddings", length)
    kv_heads = settings.nullable("num_key_value_heads", kv_heads)
    return ModelConfig(
        vocab_size=settings.size("vocab_size"),
        context_length=length,
        d_model=width,
        n_layers=settings.size("num_hidden_layers"),
        n_heads=heads,
        n_kv_heads=heads if kv_heads is None else kv_heads,
        head_dim=settings.size("head_dim", head_dim or width // heads),
        d_ff=settings.size("intermediate_size"),
        norm_eps=settings.get("rms_norm_eps", float, 1e-6),
        activation=settings.choice("hidden_act", _ACTIVATIONS, "silu"),
        fused_qkv=False,
        tie_embeddings=settings.get("tie_word_embeddings", bool, False),
        rotary=_rotary(settings, length),
    )


def _rotary(settings: ConfigFields, length: int) -> Rotary:
    """transformers 4 wrote `rope_theta` and `rope_scaling`; transformers 5 writes both as `rope_parameters`."""
    settings.fixed("partial_rotary_factor", 1.0)
    rotary = Rotary(theta=settings.get("rope_theta", float, 10000.0))
    old, new = settings.section("rope_scaling"), settings.section("rope_parameters")
    if (rope := old or new) is None:
        return rotary
    rope.fixed("partial_rotary_factor", 1.0)
    scaling = rope.choice("type", _SCALINGS, "default")
    if rope.optional("rope_type", str):
        scaling = rope.choice("rope_type", _SCALINGS)
    rotary = replace(rotary, theta=rope.get("rope_theta", float, rotary.theta), scaling=scaling)
    if scaling != "none":
        rotary = replace(rotary, factor=rope.get("factor", float))
    if scaling == "llama3":
        low, high = rope.get("low_freq_factor", float), rope.get("high_freq_factor", float)
        if high <= low:
            rope.refuse("high_freq_factor", f"it must be above low_freq_factor, {low}")
        original = rope.size("original_max_position_embeddings", length)
        rotary = replace(rotary, low_freq_factor=low, high_freq_factor=high, original_length=original)
    rope.refuse_unread()
    return rotary


def _llama(settings: ConfigFields) -> ModelConfig:
    bias = settings.get("attention_bias", bool, False)
    config = _llama_like(settings, length=2048, kv_heads=None)
    return replace(config, qkv_bias=bias, projection_bias=bias, ffn_bias=settings.get("mlp_bias", bool, False))


def _mistral(settings: ConfigFields) -> ModelConfig:
    for key in ("attention_bias", "mlp_bias"):
        settings.fixed(key, False)
    config = _llama_like(settings, length=131072, kv_heads=8)
    window = settings.nullable("sliding_window", 4096)
    return replace(config, windows=_windows(settings, config, window, first=0))


def _qwen(settings: ConfigFields, head_dim: int | None) -> ModelConfig:
    settings.fixed("use_mrope", False)
    config = _llama_like(settings, length=32768, kv_heads=32, head_dim=head_dim)
    window, first = settings.nullable("sliding_window", 4096), settings.get("max_window_layers", int, 28)
    if not settings.get("use_sliding_window", bool, False):
        window = None
    return replace(config, windows=_windows(settings, config, window, first))


def _qwen2(settings: ConfigFields) -> ModelConfig:
    settings.fixed("attention_bias", True)
    return replace(_qwen(settings, head_dim=None), qkv_bias=True)


def _qwen3(settings: ConfigFields) -> ModelConfig:
    bias = settings.get("attention_bias", bool, False)
    return replace(_qwen(settings, head_dim=128), qk_norm=True, qkv_bias=bias, projection_bias=bias)


def _windows(settings: ConfigFields, config: ModelConfig, window: int | None, first: int) -> tuple[int | None, ...]:
    if (kinds := settings.optional("layer_types", list)) is None:
        return (
            tuple(window if layer >= first else None for layer in range(config.n_layers)) if window is not None else ()
        )
    if len(kinds) != config.n_layers:
        settings.refuse("layer_types", f"it has {len(kinds)} entries for {config.n_layers} layers")
    for kind in kinds:
        if kind not in ("full_attention", "sliding_attention"):
            settings.refuse("layer_types", f"vpack supports full_attention and sliding_attention, not {kind!r}")
    if window is None and "sliding_attention" in kinds:
        settings.refuse("layer_types", "it has sliding layers, but the config turns the sliding window off")
    return tuple(window if kind == "sliding_attention" else None for kind in kinds) if window is not None else ()


_LLAMA = FamilyMapping("LlamaForCausalLM", _llama, "model.", _LLAMA_MODULES, ("rotary_emb.inv_freq",))

FAMILIES = {
    "gpt2": FamilyMapping(
        "GPT2LMHeadModel", _gpt2, "transformer.", _GPT2_MODULES, (".attn.bias", ".attn.masked_bias"), True
    ),
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, architecture="MistralForCausalLM", read=_mistral),
    "qwen2": replace(_LLAMA, architecture="Qwen2ForCausalLM", read=_qwen2),
    "qwen3": replace(_LLAMA, architecture="Qwen3ForCausalLM", read=_qwen3),
}
