"""The supported families: how each one's settings map to vpack's decoder.

Defaults are those of transformers' config classes, because a saved config may leave them out.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from vpack.errors import InputError
from vpack.sources.hugging_face.config_fields import ConfigFields
from vpack.sources.hugging_face.rotary import LONG_ROPE, read_rotary, rope_section
from vpack.sources.hugging_face.tensor_names import GEMMA, GPT2, LLAMA, NEOX, PHI, TensorNames
from vpack.types import ModelConfig, Rotary

_ACTIVATIONS: dict[str, Literal["silu", "gelu", "gelu_tanh", "relu"]] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_python_tanh": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}

# transformers ignores a setting that the family does not have, and so does vpack. But one that speaks of the
# arithmetic means that the model was trained with other code, which the gates cannot compare with.
_ARITHMETIC_KEYS = re.compile(
    r"softcap|scal(e|ing|ar)|multiplier|rope|rotary|alibi|window|norm|bias|expert|moe|att(n|ention)|activation|_act$"
    r"|residual|position|qkv|head_dim|heads|layer_types"
)
_TRAINING_OR_OUTPUT_KEYS = re.compile(
    r"drop|flash|implementation|upcast|checkpoint|loss|grad|lr_|init|optim|data|text|image|^(output|summary|train)"
)
_REFUSED = {
    "quantization_config": "vpack compresses weights itself, so use the unquantized model",
    "quantization": "vpack compresses weights itself, so use the unquantized model",
    "num_experts": "vpack has no mixture of experts",
    "num_local_experts": "vpack has no mixture of experts",
    "text_config": "vpack packages text models, so save the language model of this one alone",
}


@dataclass(frozen=True)
class FamilyMapping:
    architecture: str
    """transformers' class for the language model."""
    read: Callable[[ConfigFields], ModelConfig]
    names: TensorNames = LLAMA


def read_config(values: Mapping[str, Any], origin: str) -> tuple[FamilyMapping, ModelConfig]:
    """Return the family and the decoder config for a config.json. What vpack cannot compute exactly is refused."""
    settings = ConfigFields(values, origin)
    try:
        for key, reason in _REFUSED.items():
            if values.get(key):
                settings.refuse(key, reason)
        family = settings.choice("model_type", FAMILIES)
        classes = [str(name).lower() for name in settings.get("architectures", list, [])]
        bare = re.sub("LMHeadModel|ForCausalLM", "Model", family.architecture)  # saved without its tied head
        if classes and {family.architecture.lower(), bare.lower()}.isdisjoint(classes):
            settings.refuse("architectures", f"vpack packages the language model, {family.architecture}")
        # Phi-3 came with a copy of the code that transformers now has.
        own_code = (name for key, name in settings.get("auto_map", dict, {}).items() if key != "AutoTokenizer")
        if any(not re.search(r"\b(configuration|modeling)_phi3\.", str(name)) for name in own_code):
            settings.refuse(
                "auto_map",
                "it names code of the model's own, which vpack never runs; if that computes what transformers' own "
                "does, remove the setting from a local copy",
            )
        for key in ("add_cross_attention", "is_encoder_decoder", "tie_encoder_decoder"):
            settings.fixed(key, False)
        settings.fixed("is_causal", True)
        settings.fixed("pruned_heads", {})
        config = family.read(settings)
        settings.refuse_unread(_is_harmless)
    except InputError as error:  # errors from `ModelConfig` name no file
        raise InputError(str(error) if str(error).startswith(origin) else f"{origin}: {error}") from None
    return family, config


def _is_harmless(key: str, value: Any) -> bool:
    return value is False or not _ARITHMETIC_KEYS.search(key) or bool(_TRAINING_OR_OUTPUT_KEYS.search(key))


def _gpt2(settings: ConfigFields) -> ModelConfig:
    settings.fixed("scale_attn_weights", True)
    settings.fixed("scale_attn_by_inverse_layer_idx", False)
    # transformers reads the other families' names here too.
    width = settings.size("hidden_size", settings.size("n_embd", 768))
    heads = settings.size("num_attention_heads", settings.size("n_head", 12))
    return ModelConfig(
        vocab_size=settings.size("vocab_size", 50257),
        context_length=settings.size("max_position_embeddings", settings.size("n_positions", 1024)),
        d_model=width,
        n_layers=settings.size("num_hidden_layers", settings.size("n_layer", 12)),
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


def _gpt_neox(settings: ConfigFields) -> ModelConfig:
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    length, bias = settings.size("max_position_embeddings", 2048), settings.get("attention_bias", bool, True)
    theta, share = settings.get("rotary_emb_base", float, 10000.0), settings.get("rotary_pct", float, 0.25)
    for copy in ("rope_theta", "partial_rotary_factor"):  # transformers 4 saved these too, and reads neither
        settings.optional(copy, float)
    return ModelConfig(
        vocab_size=settings.size("vocab_size"),
        context_length=length,
        d_model=width,
        n_layers=settings.size("num_hidden_layers"),
        n_heads=heads,
        n_kv_heads=heads,
        head_dim=width // heads,
        d_ff=settings.size("intermediate_size"),
        norm="layernorm",
        norm_eps=settings.get("layer_norm_eps", float, 1e-5),
        activation=settings.choice("hidden_act", _ACTIVATIONS, "gelu"),
        gated_ffn=False,
        qkv_bias=bias,
        projection_bias=bias,
        ffn_bias=True,
        tie_embeddings=settings.get("tie_word_embeddings", bool, False),
        rotary=read_rotary(rope_section(settings), theta, length, head_dim=width // heads, share=share),
        parallel_residual=settings.get("use_parallel_residual", bool, True),
    )


def _llama_sizes(
    settings: ConfigFields,
    length: int,
    kv_heads: int | None,
    head_dim: int | None = None,
    eps: float = 1e-6,
    tied: bool = False,
) -> ModelConfig:
    """Read all that the descendants of Llama share, but for the positions. The arguments are the family's defaults."""
    settings.fixed("rope_interleaved", False)
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    kv_heads = settings.nullable("num_key_value_heads", kv_heads)
    return ModelConfig(
        vocab_size=settings.size("vocab_size"),
        context_length=settings.size("max_position_embeddings", length),
        d_model=width,
        n_layers=settings.size("num_hidden_layers"),
        n_heads=heads,
        n_kv_heads=heads if kv_heads is None else kv_heads,
        head_dim=settings.size("head_dim", head_dim or width // heads),
        d_ff=settings.size("intermediate_size"),
        norm_eps=settings.get("rms_norm_eps", float, eps),
        activation=settings.choice("hidden_act", _ACTIVATIONS, "silu"),
        fused_qkv=False,
        tie_embeddings=settings.get("tie_word_embeddings", bool, tied),
    )


def _llama_like(settings: ConfigFields, theta: float = 10000.0, **defaults: Any) -> ModelConfig:
    settings.fixed("partial_rotary_factor", 1.0)
    config, theta = _llama_sizes(settings, **defaults), settings.get("rope_theta", float, theta)
    return replace(config, rotary=read_rotary(rope_section(settings), theta, config.context_length))


def _with_biases(settings: ConfigFields, config: ModelConfig) -> ModelConfig:
    bias = settings.get("attention_bias", bool, False)
    return replace(config, qkv_bias=bias, projection_bias=bias, ffn_bias=settings.get("mlp_bias", bool, False))


def _llama(settings: ConfigFields) -> ModelConfig:
    return _with_biases(settings, _llama_like(settings, length=2048, kv_heads=None))


def _mistral(settings: ConfigFields) -> ModelConfig:
    for key in ("attention_bias", "mlp_bias"):
        settings.fixed(key, False)
    config = _llama_like(settings, length=131072, kv_heads=8)
    window = settings.nullable("sliding_window", 4096)
    return replace(config, windows=_windows(settings, config, window, lambda layer: True))


def _qwen(settings: ConfigFields, head_dim: int | None) -> ModelConfig:
    settings.fixed("use_mrope", False)
    config = _llama_like(settings, length=32768, kv_heads=32, head_dim=head_dim)
    window, first = settings.nullable("sliding_window", 4096), settings.get("max_window_layers", int, 28)
    if not settings.get("use_sliding_window", bool, False):
        window = None
    return replace(config, windows=_windows(settings, config, window, lambda layer: layer >= first))


def _qwen2(settings: ConfigFields) -> ModelConfig:
    settings.fixed("attention_bias", True)
    return replace(_qwen(settings, head_dim=None), qkv_bias=True)


def _qwen3(settings: ConfigFields) -> ModelConfig:
    bias = settings.get("attention_bias", bool, False)
    return replace(_qwen(settings, head_dim=128), qk_norm=True, qkv_bias=bias, projection_bias=bias)


def _smollm3(settings: ConfigFields) -> ModelConfig:
    config = _with_biases(settings, _llama_like(settings, theta=2e6, length=32768, kv_heads=4, tied=True))
    layers, interval = range(config.n_layers), settings.size("no_rope_layer_interval", 4)
    # Despite the name, a 1 in `no_rope_layers` means that the layer has RoPE.
    has_rope = settings.get("no_rope_layers", list, [(layer + 1) % interval for layer in layers])
    if len(has_rope) < config.n_layers:
        settings.refuse("no_rope_layers", f"it has {len(has_rope)} entries for {config.n_layers} layers")
    settings.optional("max_window_layers", int)  # left over from Qwen, and not read
    window = settings.nullable("sliding_window", None)
    window = window if settings.get("use_sliding_window", bool, False) else None
    return replace(
        config,
        windows=_windows(settings, config, window, lambda layer: not has_rope[layer]),
        layer_rotaries=tuple(config.rotary if has_rope[layer] else None for layer in layers),
    )


def _phi3(settings: ConfigFields) -> ModelConfig:
    settings.fixed("full_attn_mod", 1)
    config = _llama_sizes(settings, length=4096, kv_heads=None, eps=1e-5)
    rotary = read_rotary(
        rope_section(settings),
        settings.get("rope_theta", float, 10000.0),
        config.context_length,
        head_dim=config.head_dim,
        share=settings.get("partial_rotary_factor", float, 1.0),
        scalings=("default", *LONG_ROPE),
        original_length=settings.size("original_max_position_embeddings", 4096),
    )
    window = settings.nullable("sliding_window", None)
    return replace(
        config,
        context_length=min(config.context_length, rotary.original_length) if rotary.divisors else config.context_length,
        fused_qkv=True,
        rotary=rotary,
        windows=() if window is None else (window,) * config.n_layers,
    )


def _gemma3(settings: ConfigFields) -> ModelConfig:
    settings.fixed("use_bidirectional_attention", False)
    config = _llama_sizes(settings, length=131072, kv_heads=4, head_dim=256, tied=True)
    window, period = settings.nullable("sliding_window", 4096), settings.size("sliding_window_pattern", 6)
    windows = _windows(settings, config, window, lambda layer: (layer + 1) % period != 0)
    full, sliding = _gemma3_rotaries(settings, config.context_length)
    bias = settings.get("attention_bias", bool, False)
    return replace(
        config,
        activation=settings.choice("hidden_activation", _ACTIVATIONS, "gelu_pytorch_tanh"),
        qkv_bias=bias,
        projection_bias=bias,
        qk_norm=True,
        rotary=full,
        windows=windows,
        layer_rotaries=tuple(full if size is None else sliding for size in windows),
        output_norms=True,
        embedding_scale=config.d_model**0.5,
        attention_scale=settings.size("query_pre_attn_scalar", 256) ** -0.5,
    )


def _gemma3_rotaries(settings: ConfigFields, length: int) -> tuple[Rotary, Rotary]:
    """Read the positions of the full layers, and of the sliding ones."""
    both = settings.section("rope_parameters") or ConfigFields({}, settings.origin)
    old, full, sliding = settings.section("rope_scaling"), *map(both.section, ("full_attention", "sliding_attention"))
    both.refuse_unread()
    return (
        read_rotary(old or full, settings.get("rope_theta", float, 1e6), length),
        read_rotary(sliding, settings.get("rope_local_base_freq", float, 10000.0), length),
    )


def _windows(
    settings: ConfigFields, config: ModelConfig, window: int | None, slides: Callable[[int], bool]
) -> tuple[int | None, ...]:
    """Give each layer's window. `slides` says which layers have one, unless the config lists them."""
    if (kinds := settings.optional("layer_types", list)) is None:
        return () if window is None else tuple(window if slides(layer) else None for layer in range(config.n_layers))
    if len(kinds) != config.n_layers:
        settings.refuse("layer_types", f"it has {len(kinds)} entries for {config.n_layers} layers")
    for kind in kinds:
        if kind not in ("full_attention", "sliding_attention"):
            settings.refuse("layer_types", f"vpack supports full_attention and sliding_attention, not {kind!r}")
    if window is None and "sliding_attention" in kinds:
        settings.refuse("layer_types", "it has sliding layers, but the config turns the sliding window off")
    return tuple(window if kind == "sliding_attention" else None for kind in kinds) if window is not None else ()


FAMILIES = {
    "gemma3_text": FamilyMapping("Gemma3ForCausalLM", _gemma3, GEMMA),
    "gpt2": FamilyMapping("GPT2LMHeadModel", _gpt2, GPT2),
    "gpt_neox": FamilyMapping("GPTNeoXForCausalLM", _gpt_neox, NEOX),
    "llama": FamilyMapping("LlamaForCausalLM", _llama),
    "mistral": FamilyMapping("MistralForCausalLM", _mistral),
    "phi3": FamilyMapping("Phi3ForCausalLM", _phi3, PHI),
    "qwen2": FamilyMapping("Qwen2ForCausalLM", _qwen2),
    "qwen3": FamilyMapping("Qwen3ForCausalLM", _qwen3),
    "smollm3": FamilyMapping("SmolLM3ForCausalLM", _smollm3),
}
