"""The decoder. Its parameters have the names of `ModelConfig.weight_shapes`."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from vpack.model.attention import Causal, Recording, Segment, View, attend, attention_mask, rotary_tables, rotate
from vpack.types import Array, ModelConfig, Rotary, Weights

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


@dataclass(frozen=True)
class Pass:
    """What the layers of one forward pass share."""

    view: View
    rows: int
    """The batch size; while tracing a flexible one, the tracer's stand-in for it."""
    masks: dict[int | None, Sequence[Tensor]]
    """For each window size, the mask to add to the scores of each of the view's segments."""
    rotations: dict[Rotary, tuple[Tensor, Tensor]]
    """For each kind of rotary positions, the tokens' cosines and sines."""


def shared_tensor(array: Array) -> Tensor:
    """View an array as a tensor, even one that is read-only."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _empty(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"))


class Table(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = _empty(rows, width)

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight)


class Linear(nn.Module):
    """Like nn.Linear, but with no time spent on initial values that loading would replace."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.weight = _empty(outputs, inputs)
        self.bias = _empty(outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Norm(nn.Module):
    def __init__(self, config: ModelConfig, width: int) -> None:
        super().__init__()
        self.eps, self.width = config.norm_eps, width
        self.weight = _empty(width)
        self.bias = _empty(width) if config.norm == "layernorm" else None

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is not None:
            return functional.layer_norm(x, (self.width,), self.weight, self.bias, self.eps)
        # From primitives: coremltools' lowering of rms_norm inflates epsilon.
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + self.eps) * self.weight


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.config, self.layer = config, layer
        queries, keys = config.n_heads * config.head_dim, config.n_kv_heads * config.head_dim
        if config.fused_qkv:
            self.qkv = Linear(config.d_model, queries + 2 * keys, config.qkv_bias)
        else:
            self.query, self.key, self.value = (
                Linear(config.d_model, outputs, config.qkv_bias) for outputs in (queries, keys, keys)
            )
        if config.qk_norm:
            self.query_norm, self.key_norm = Norm(config, config.head_dim), Norm(config, config.head_dim)
        self.projection = Linear(queries, config.d_model, config.projection_bias)

    def forward(self, x: Tensor, shared: Pass) -> Tensor:
        config = self.config
        query, key, value = self._heads(x, shared.rows)
        if config.qk_norm:
            query, key = self.query_norm(query), self.key_norm(key)
        if rotary := config.layer_rotary(self.layer):
            width = None if rotary.width == config.head_dim else rotary.width
            query, key = (rotate(heads, *shared.rotations[rotary], width) for heads in (query, key))
        query = query * config.score_scale
        segments = shared.view.segments(self.layer, Segment(key, value))
        masks = shared.masks[config.window(self.layer)]
        if (group := config.n_heads // config.n_kv_heads) == 1:
            mixed = attend(query, segments, masks).transpose(1, 2)
        else:
            query = query.reshape(shared.rows, config.n_kv_heads, group, -1, config.head_dim)
            mixed = attend(query, segments, masks).permute(0, 3, 1, 2, 4)
        output: Tensor = self.projection(mixed.reshape(shared.rows, -1, config.n_heads * config.head_dim))
        return output

    def _heads(self, x: Tensor, rows: int) -> Sequence[Tensor]:
        """Project to queries, keys and values, each [B, heads, T, E]."""
        counts = [self.config.n_heads, self.config.n_kv_heads, self.config.n_kv_heads]

        def heads(projection: Linear, count: int) -> Tensor:
            split: Tensor = projection(x).reshape(rows, -1, count, self.config.head_dim)
            return split.transpose(1, 2)

        if self.config.fused_qkv:
            return torch.split(heads(self.qkv, sum(counts)), counts, dim=1)
        return list(map(heads, (self.query, self.key, self.value), counts))


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        self.gate = Linear(config.d_model, config.d_ff, config.ffn_bias) if config.gated_ffn else None
        self.up = Linear(config.d_model, config.d_ff, config.ffn_bias)
        self.down = Linear(config.d_ff, config.d_model, config.ffn_bias)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.activation(self.up(x)) if self.gate is None else self.activation(self.gate(x)) * self.up(x)
        output: Tensor = self.down(inner)
        return output


class Layer(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.attention_norm, self.attention = Norm(config, config.d_model), Attention(config, layer)
        self.ffn_norm, self.ffn = Norm(config, config.d_model), FeedForward(config)
        self.attention_output_norm, self.ffn_output_norm = (
            Norm(config, config.d_model) if config.output_norms else nn.Identity() for _ in range(2)
        )
        self.is_parallel = config.parallel_residual

    def forward(self, x: Tensor, shared: Pass) -> Tensor:
        attended = x + self.attention_output_norm(self.attention(self.attention_norm(x), shared))
        return torch.add(attended, self.ffn_output_norm(self.ffn(self.ffn_norm(x if self.is_parallel else attended))))


class RotaryTables(nn.Module):
    def __init__(self, config: ModelConfig, rotary: Rotary) -> None:
        super().__init__()
        cos, sin = rotary_tables(config, rotary)
        self.cos, self.sin = nn.Buffer(cos, persistent=False), nn.Buffer(sin, persistent=False)

    def forward(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = (functional.embedding(positions, table)[:, None] for table in (self.cos, self.sin))
        return cos, sin


class Decoder(nn.Module):
    """A decoder on the given weights. It shares their memory, and leaves gradients off."""

    def __init__(self, config: ModelConfig, weights: Weights) -> None:
        super().__init__()
        self.config = config
        self.token_embedding = Table(config.vocab_size, config.d_model)
        self.rotaries = list(dict.fromkeys(filter(None, map(config.layer_rotary, range(config.n_layers)))))
        self.rotary_tables = nn.ModuleList(RotaryTables(config, rotary) for rotary in self.rotaries)
        if not config.rotary:
            self.position_embedding = Table(config.context_length, config.d_model)
        self.blocks = nn.ModuleList(Layer(config, layer) for layer in range(config.n_layers))
        self.final_norm = Norm(config, config.d_model)
        if not config.tie_embeddings:
            self.lm_head = Table(config.vocab_size, config.d_model)
        self.load_state_dict({name: shared_tensor(array) for name, array in weights.items()}, assign=True)
        self.requires_grad_(False).eval()

    @property
    def head(self) -> Table:
        return self.token_embedding if self.config.tie_embeddings else self.lm_head

    def states(self, ids: Tensor, positions: Tensor, view: View, rows: int = 1) -> Tensor:
        """Run the blocks on ids [B, T] at positions [B or 1, T]. Give the states [B, T, D] before the final norm."""
        config = self.config
        x: Tensor = self.token_embedding(ids)
        if config.embedding_scale != 1:
            x = x * config.embedding_scale
        rotations = {kind: tables(positions) for kind, tables in zip(self.rotaries, self.rotary_tables, strict=True)}
        if not config.rotary:
            x = x + self.position_embedding(positions)
        grouped = config.n_heads > config.n_kv_heads
        masks: dict[int | None, Sequence[Tensor]] = {
            window: [attention_mask(positions, keys, window, grouped) for keys in view.key_positions]
            for window in dict.fromkeys(map(config.window, range(config.n_layers)))
        }
        shared = Pass(view, rows, masks, rotations)
        for block in self.blocks:
            x = block(x, shared)
        return x

    def logits(self, states: Tensor) -> Tensor:
        return functional.linear(self.final_norm(states), self.head.weight)

    def forward(self, ids: Tensor) -> Tensor:
        """Run the plain forward pass, from ids [B, T] to logits [B, T, V]."""
        positions = torch.arange(ids.shape[1])[None]
        return self.logits(self.states(ids, positions, Causal(positions), ids.shape[0]))

    def sequence_logits(self, ids: Sequence[int]) -> Array:
        """Compute the logits [T, V] of one sequence. This method is a `Forward`."""
        with torch.inference_mode():
            return self.forward(torch.tensor([list(ids)]))[0].numpy()


@torch.inference_mode()
def logits_and_caches(decoder: Decoder, ids: Sequence[int]) -> tuple[Array, Array]:
    """Run the plain forward pass, and give the logits [T, V] with the keys and values [2, L, H, T, E]."""
    positions = torch.arange(len(ids))[None]
    view = Recording(positions)
    logits = decoder.logits(decoder.states(torch.tensor([list(ids)]), positions, view))
    return logits[0].numpy(), torch.stack(view.added())[:, :, 0].numpy()
