"""A GPT as people write one for themselves: GPT-2's tensor names, nn.Linear, dropout, and `(logits, loss)`."""

import torch
from torch import nn
from torch.nn import functional

import vpack

WIDTH, LAYERS, LENGTH, VOCABULARY = 64, 2, 48, 320


class Block(nn.Module):
    def __init__(self, heads, activation, bias):
        super().__init__()
        self.heads, self.activation, self.dropout = heads, activation, nn.Dropout(0.3)
        self.ln_1, self.ln_2 = (nn.LayerNorm(WIDTH, bias=bias) for _ in range(2))
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(WIDTH, 3 * WIDTH, bias=bias), "c_proj": nn.Linear(WIDTH, WIDTH, bias=bias)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(WIDTH, 4 * WIDTH, bias=bias), "c_proj": nn.Linear(4 * WIDTH, WIDTH, bias=bias)}
        )

    def forward(self, x):
        rows, tokens, width = x.size()
        parts = self.attn.c_attn(self.ln_1(x)).split(WIDTH, dim=2)
        heads = (part.view(rows, tokens, self.heads, width // self.heads).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.dropout(self.attn.c_proj(mixed.transpose(1, 2).contiguous().view(rows, tokens, width)))
        return x + self.mlp.c_proj(self.activation(self.mlp.c_fc(self.ln_2(x))))


class NanoGpt(nn.Module):
    def __init__(self, heads=2, activation=functional.gelu, bias=True, last_only=False):
        super().__init__()
        self.last_only = last_only
        parts = {
            "wte": nn.Embedding(VOCABULARY, WIDTH),
            "wpe": nn.Embedding(LENGTH, WIDTH),
            "h": nn.ModuleList(Block(heads, activation, bias) for _ in range(LAYERS)),
            "ln_f": nn.LayerNorm(WIDTH, bias=bias),
        }
        self.transformer, self.lm_head = nn.ModuleDict(parts), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.lm_head.weight = self.transformer.wte.weight
        generator = torch.Generator().manual_seed(0)
        for name, parameter in self.named_parameters():
            is_gain = parameter.dim() == 1 and name.endswith(".weight")
            parameter.data = torch.randn(parameter.shape, generator=generator) * 0.1 + is_gain

    def forward(self, ids):
        x = self.transformer.wte(ids) + self.transformer.wpe(torch.arange(0, ids.size(1), dtype=torch.long))
        for block in self.transformer.h:
            x = block(x)
        x = self.transformer.ln_f(x)
        return self.lm_head(x[:, [-1]] if self.last_only else x), None


def config(bias=True, heads=2, **changes):
    sizes = {"vocab_size": VOCABULARY, "context_length": LENGTH, "d_model": WIDTH, "n_layers": LAYERS}
    sizes |= {"n_heads": heads, "n_kv_heads": heads, "head_dim": WIDTH // heads, "d_ff": 4 * WIDTH}
    biases = dict.fromkeys(("qkv_bias", "projection_bias", "ffn_bias"), bias)
    return vpack.ModelConfig(
        **sizes | biases | {"norm": "layernorm", "activation": "gelu", "gated_ffn": False} | changes
    )
