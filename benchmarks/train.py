"""Training's tokens a second and peak memory, beside a plain PyTorch loop on a model of the same shape.

python benchmarks/train.py TEXT [--parameters 2M 8M] [--steps 25] [--device cpu] [--copies N]

The plain loop is the usual one: the tokens in memory, torch's own attention and AdamW, the whole softmax, and all
cores on each operation. Both sides use BF16 where the hardware has it, and each is a process of its own. Speed is that
of the steps alone, and memory is the peak resident size of the whole run.

--copies names the text that many times, and runs vpack alone, to show that its memory does not grow with the text.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.nn import functional

import vpack
from vpack.training.devices import mixed_precision

PLAIN_TOKENS = 2048
"""It adds up the gradients of this many at a time, or a large model's step would take many GB."""


class Block(nn.Module):
    def __init__(self, config: vpack.ModelConfig) -> None:
        super().__init__()
        width, self.heads = config.d_model, config.n_heads
        self.first, self.second = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 2 * config.d_ff, False), nn.Linear(config.d_ff, width, False)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        gate, up = self.up(self.second(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)


def plain(text: Path, done: vpack.Trained, steps: int) -> float:
    bundle = vpack.read_bundle(done.output)
    config, tokenizer, length = bundle.config, bundle.tokenizer, bundle.config.context_length
    del bundle
    data = torch.tensor([token for line in text.read_text("utf-8").splitlines() for token in tokenizer.encode(line)])
    tokens, places = nn.Embedding(config.vocab_size, config.d_model), nn.Embedding(length, config.d_model)
    blocks = nn.Sequential(*(Block(config) for _ in range(config.n_layers)), nn.RMSNorm(config.d_model))
    model = nn.ModuleList([tokens, places, blocks]).to(done.device)
    for table in (tokens, places):
        nn.init.normal_(table.weight, std=0.02)
    optimizer, started = torch.optim.AdamW(model.parameters(), 1e-3), time.perf_counter()
    for _ in range(steps):
        for _ in range(done.tokens_per_step // PLAIN_TOKENS):
            starts = torch.randint(len(data) - length, (PLAIN_TOKENS // length, 1))
            rows = data[starts + torch.arange(length + 1)].to(done.device)
            with mixed_precision(torch.device(done.device)):
                logits = blocks(tokens(rows[:, :-1]) + places.weight) @ tokens.weight.T
                loss = functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for a GPU
    return steps * done.tokens_per_step / (time.perf_counter() - started)


def with_peak(function, *arguments, **options):
    result = function(*arguments, **options)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def apart(function, *arguments, **options):
    """Give a function's result, and the peak MiB of the new process that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak, function, *arguments, **options).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--parameters", nargs="+", default=["2M", "8M"])
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--copies", type=int, default=1)
    given = parser.parse_args()
    print(f"{given.text.stat().st_size * given.copies / 1e6:,.0f} MB of text, on {given.device}")
    for size in given.parameters:
        with TemporaryDirectory() as folder:
            options = {"parameters": size, "steps": given.steps, "device": given.device}
            done, peak = apart(vpack.train, "en", [given.text] * given.copies, Path(folder, "model"), **options)
            print(f"{size:>4} vpack {done.tokens_per_second:>8,.0f} tokens/s {peak:>6,.0f} MiB; {done.seconds} s")
            if given.copies == 1:
                speed, other = apart(plain, given.text, done, given.steps)
                print(f"{size:>4} plain {speed:>8,.0f} tokens/s {other:>6,.0f} MiB; ", end="")
                print(f"vpack has {done.tokens_per_second / speed:.2f} of its speed, {peak / other:.2f} of its memory")


if __name__ == "__main__":
    main()
