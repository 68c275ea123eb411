"""The settings of vpack's one decoder, and the tensors that they call for."""

import math
from dataclasses import dataclass
from typing import Literal

from vpack.errors import InputError

POSITIONS = "position_embedding.weight"

# Far above any model that fits a phone; checked before anything is allocated.
SIZE_LIMITS = {
    "vocab_size": 1 << 20,
    "context_length": 1 << 24,
    "d_model": 1 << 15,
    "n_layers": 256,
    "n_heads": 512,
    "n_kv_heads": 512,
    "head_dim": 1024,
    "d_ff": 1 << 17,
}
DECODER_SIZES = ("d_model", "n_layers", "n_heads", "n_kv_heads", "head_dim", "d_ff")


@dataclass(frozen=True, kw_only=True)
class Rotary:
    """Rotary position embedding (RoPE), on the two halves of each head."""

    theta: float = 10000.0
    scaling: Literal["none", "linear", "llama3"] = "none"
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_length: int = 8192
    """The context length before scaling. Only `llama3` scaling computes with this and the two settings above."""
    width: int | None = None
    """How many of a head's first elements are rotated. None is all."""
    divisors: tuple[float, ...] = ()
    """One for each frequency, as LongRoPE's short factors."""
    gain: float = 1.0
    """What the rotated elements are multiplied by."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A pre-norm causal decoder. The defaults give RMSNorm, SwiGLU, learned positions and a tied head.

    An architecture of a plugin's own gives only `vocab_size` and `context_length`.
    """

    vocab_size: int
    context_length: int
    d_model: int = 0
    n_layers: int = 0
    n_heads: int = 0
    n_kv_heads: int = 0
    head_dim: int = 0
    d_ff: int = 0
    norm: Literal["rmsnorm", "layernorm"] = "rmsnorm"
    norm_eps: float = 1e-5
    activation: Literal["silu", "gelu", "gelu_tanh", "relu"] = "silu"
    gated_ffn: bool = True
    fused_qkv: bool = True
    qkv_bias: bool = False
    projection_bias: bool = False
    ffn_bias: bool = False
    qk_norm: bool = False
    tie_embeddings: bool = True
    rotary: Rotary | None = None
    """None means a learned position table."""
    windows: tuple[int | None, ...] = ()
    """For each layer, how many positions a token sees, itself included. None, or no entries, means all."""
    layer_rotaries: tuple[Rotary | None, ...] = ()
    """For each layer, what it has in place of `rotary`. None is no positions at all."""
    parallel_residual: bool = False
    """Whether the feed-forward layer reads the block's input, beside attention and not after it."""
    output_norms: bool = False
    """Whether attention and the feed-forward layer each have a second norm, on their output."""
    embedding_scale: float = 1.0
    attention_scale: float | None = None
    """What the scores are multiplied by. None is 1 / sqrt(head_dim)."""

    def __post_init__(self) -> None:
        for name, limit in SIZE_LIMITS.items():
            if name in DECODER_SIZES and not self.is_decoder:
                return
            value = getattr(self, name)
            _require(type(value) is int, f"{name} is {value!r}; it must be a whole number")
            _require(1 <= value <= limit, f"{name} is {value:,}; it must be from 1 to {limit:,}")
        _require(
            self.n_heads % self.n_kv_heads == 0,
            f"n_heads is {self.n_heads}; it must be a multiple of n_kv_heads, {self.n_kv_heads}",
        )
        _require(0 < self.norm_eps < 1, f"norm_eps is {self.norm_eps}; it must be between 0 and 1")
        for name in ("windows", "layer_rotaries"):
            _require(
                (count := len(getattr(self, name))) in (0, self.n_layers),
                f"{name} has {count} entries; it needs one for each of {self.n_layers} layers",
            )
        _require(all(size is None or size >= 1 for size in self.windows), "a window must be 1 or more")
        _require(self.rotary is not None or not self.layer_rotaries, "layer_rotaries needs rotary to be set too")
        for name, scale in (("embedding_scale", self.embedding_scale), ("attention_scale", self.score_scale)):
            _require(0 < scale < math.inf, f"{name} is {scale}; it must be above 0")
        for rotary in filter(None, (self.rotary, *self.layer_rotaries)):
            self._check_rotary(rotary)

    def _check_rotary(self, rotary: Rotary) -> None:
        name, width = ("head_dim", self.head_dim) if rotary.width is None else ("rotary.width", rotary.width)
        _require(width % 2 == 0, f"{name} is {width}; rotary positions need it even")
        _require(0 < width <= self.head_dim, f"{name} is {width}; it must be from 2 to head_dim, {self.head_dim}")
        for name in ("theta", "factor", "gain"):
            _require((value := getattr(rotary, name)) > 0, f"rotary.{name} is {value}; it must be above 0")
        _require(
            len(rotary.divisors) in (0, width // 2) and all(divisor > 0 for divisor in rotary.divisors),
            f"rotary.divisors must be {width // 2} numbers above 0, one for each frequency",
        )

    @property
    def is_decoder(self) -> bool:
        """Say whether this describes vpack's decoder, and not just the sizes of some other architecture."""
        return any(getattr(self, name) != 0 for name in DECODER_SIZES)

    @property
    def score_scale(self) -> float:
        return float(self.head_dim**-0.5) if self.attention_scale is None else self.attention_scale

    def layer_rotary(self, layer: int) -> Rotary | None:
        return self.layer_rotaries[layer] if self.layer_rotaries else self.rotary

    def window(self, layer: int) -> int | None:
        """Return the layer's sliding window, or None if it has none or the window covers the whole context."""
        size = self.windows[layer] if self.windows else None
        return size if size is not None and size < self.context_length else None

    def cache_shape(self, slots: int, rows: int = 1) -> tuple[int, int, int, int, int]:
        """Return the shape of a key or value cache: [layers, rows, key/value heads, slots, head width]."""
        return (self.n_layers, rows, self.n_kv_heads, slots, self.head_dim)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the name and shape of every tensor that the decoder needs. A tied head has no tensor."""
        shapes: dict[str, tuple[int, ...]] = {}

        def add(name: str, shape: tuple[int, ...], bias: bool = False) -> None:
            shapes[f"{name}.weight"] = shape
            if bias:
                shapes[f"{name}.bias"] = shape[:1]

        width, norm_bias = self.d_model, self.norm == "layernorm"
        queries, keys = self.n_heads * self.head_dim, self.n_kv_heads * self.head_dim
        add("token_embedding", (self.vocab_size, width))
        if not self.rotary:
            add("position_embedding", (self.context_length, width))
        for layer in range(self.n_layers):
            at = f"blocks.{layer}"
            add(f"{at}.attention_norm", (width,), norm_bias)
            fused, apart = {"qkv": queries + 2 * keys}, {"query": queries, "key": keys, "value": keys}
            for part, rows in (fused if self.fused_qkv else apart).items():
                add(f"{at}.attention.{part}", (rows, width), self.qkv_bias)
            for part in ("query_norm", "key_norm") if self.qk_norm else ():
                add(f"{at}.attention.{part}", (self.head_dim,), norm_bias)
            add(f"{at}.attention.projection", (width, queries), self.projection_bias)
            add(f"{at}.ffn_norm", (width,), norm_bias)
            for part in ("gate", "up") if self.gated_ffn else ("up",):
                add(f"{at}.ffn.{part}", (self.d_ff, width), self.ffn_bias)
            add(f"{at}.ffn.down", (width, self.d_ff), self.ffn_bias)
            for part in ("attention_output_norm", "ffn_output_norm") if self.output_norms else ():
                add(f"{at}.{part}", (width,), norm_bias)
        add("final_norm", (width,), norm_bias)
        if not self.tie_embeddings:
            add("lm_head", (self.vocab_size, width))
        return shapes

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.weight_shapes().values())


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
