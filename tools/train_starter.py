"""Train a language's starter model, tokenizer included, from a text file with one sentence a line.

    python tools/train_starter.py zh sentences.txt plugins/zh_v1/vpack_zh_v1/starter --force

It runs on one core. Three things make the minutes count: rows are packed with sentences that cannot see each
other, so nothing is padding; most steps use a sampled softmax, as the full head costs twice the rest of the
model; and the blocks' matrices are trained with Muon.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import vpack
from vpack.io.folders import check_destination
from vpack.model.attention import HIDDEN, Causal
from vpack.tokenizer.sentence_piece import train_pieces
from vpack_ja_v2 import v2 as ja
from vpack_zh_v1 import v1 as zh

MAX_BYTES = 5_000_000
BATCH_TOKENS, ROW_TOKENS = 2048, 64
RUN_ON_EVERY = 16
"""One step in this many sees sentences run together to the full context, which trains the late positions."""
FULL_SOFTMAX_SHARE = 0.04
NOISE_SHARE = 0.03
"""The share of the vocabulary, drawn evenly, that joins a batch's own targets in the sampled softmax."""


@dataclass(frozen=True)
class Plan:
    model_line: ModuleType
    width: int
    layers: int
    inner: int
    steps: int
    tokenizer: dict[str, Any] = field(default_factory=dict)


PLANS = {
    "ja": Plan(ja, width=96, layers=3, inner=256, steps=2800, tokenizer={"max_sentence_length": 8192}),
    "zh": Plan(
        zh,
        width=128,
        layers=3,
        inner=288,
        steps=2200,
        tokenizer={
            "max_sentence_length": 16384,
            "split_digits": False,
            "control_symbols": list(zh.CONTROL_SYMBOLS),
            "user_defined_symbols": list(zh.USER_SYMBOLS),
        },
    ),
}


@dataclass(frozen=True)
class Batch:
    """All [rows, tokens]. Tokens with the same `texts` number see each other."""

    ids: Tensor
    targets: Tensor
    positions: Tensor
    texts: Tensor


def train_tokenizer(lines: Sequence[str], plan: Plan, vocab_size: int) -> bytes:
    options = {"model_type": "unigram", "vocab_size": vocab_size, "character_coverage": 0.9995, **plan.tokenizer}
    return train_pieces(lines, plan.model_line.SPECIAL_IDS, **options)


def shuffled_forever(sentences: Sequence[list[int]], random: np.random.Generator) -> Iterator[list[int]]:
    while True:
        yield from (sentences[index] for index in random.permutation(len(sentences)))


def pack(texts: Iterator[list[int]], length: int, special: vpack.SpecialIds) -> Batch:
    """Fill rows of this length with texts; the last text of a row is cut where the row ends."""
    rows = []
    for _ in range(BATCH_TOKENS // length):
        row: list[tuple[int | None, ...]] = []
        while len(row) < length:
            text = next(texts)
            row += zip([special.bos, *text], [*text, special.eos], itertools.count(), itertools.repeat(len(row)))
        rows.append(row[:length])
    return Batch(*torch.from_numpy(np.array(rows)).unbind(-1))


def run_together(sentences: Iterator[list[int]], length: int) -> Iterator[list[int]]:
    while True:
        yield list(itertools.islice(itertools.chain.from_iterable(sentences), length))


def batch_loss(model: vpack.Decoder, batch: Batch, inclusion: Tensor | None) -> Tensor:
    """Cross-entropy over the whole vocabulary or, given each token's chance of being in it, over a sample."""
    view = Causal(batch.positions)
    same_text = batch.texts[:, :, None] == batch.texts[:, None]
    view.key_positions = [torch.where(same_text, batch.positions[:, None], HIDDEN)]
    states = model.states(batch.ids, batch.positions, view, len(batch.ids)).flatten(0, 1)
    targets = batch.targets.flatten()
    if inclusion is None:
        return functional.cross_entropy(model.logits(states), targets)
    drawn = (torch.rand(len(inclusion)) < NOISE_SHARE).nonzero()[:, 0]
    sample, places = torch.cat([targets, drawn]).unique(return_inverse=True)
    places = places[: len(targets), None]
    # A sampled token stands for 1 / its chance of them; a row's own target is always there, so only for itself.
    weights = -inclusion[sample].log()
    logits = functional.linear(model.final_norm(states), model.head(sample), weights)
    return functional.cross_entropy(logits.scatter_add_(1, places, -weights[places]), places[:, 0])


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalized by Newton-Schulz steps. torch's own does those in BF16, which is slow on most CPUs."""

    def __init__(self, matrices: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            tall = matrix.shape[0] > matrix.shape[1]
            update = (update.T if tall else update) / (update.norm() + 1e-12)
            for _ in range(5):
                gram = update @ update.T
                update = torch.addmm(
                    update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            update = update.T * (matrix.shape[0] / matrix.shape[1]) ** 0.5 if tall else update
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def initial_weights(config: vpack.ModelConfig, random: np.random.Generator) -> dict[str, vpack.Array]:
    def initial(name: str, shape: tuple[int, ...]) -> vpack.Array:
        if len(shape) == 1:
            return np.ones(shape)
        if name.endswith(("projection.weight", "down.weight")):
            return np.zeros(shape)  # each block starts as the identity
        return random.normal(0, 0.03 if "embedding" in name else 0.6 / shape[1] ** 0.5, shape)

    return {name: initial(name, shape).astype(np.float32) for name, shape in config.weight_shapes().items()}


def train(
    config: vpack.ModelConfig, sentences: Sequence[list[int]], special: vpack.SpecialIds, steps: int, seed: int
) -> vpack.Decoder:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    model = vpack.Decoder(config, initial_weights(config, random)).requires_grad_(True)
    counts = torch.bincount(
        torch.tensor([token for ids in sentences for token in (*ids, special.eos)]), minlength=config.vocab_size
    )
    inclusion = 1 - (1 - NOISE_SHARE) * torch.exp(-BATCH_TOKENS * counts / counts.sum())

    tables = [model.token_embedding.weight, model.position_embedding.weight]
    matrices = [weight for weight in model.blocks.parameters() if weight.dim() == 2]
    gains = [weight for weight in model.parameters() if weight.dim() == 1]
    groups = [{"params": tables, "weight_decay": 0.1}, {"params": gains, "weight_decay": 0.0}]
    optimizers = [torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99), fused=True), Muon(matrices, 0.012, 0.1)]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1, (1 - step / steps) / 0.8))
        for optimizer in optimizers
    ]

    apart = shuffled_forever(sentences, random)
    together = run_together(apart, config.context_length)
    losses, started = [], time.process_time()
    for step in range(1, steps + 1):
        run_on = step % RUN_ON_EVERY == 0
        batch = pack(together, config.context_length, special) if run_on else pack(apart, ROW_TOKENS, special)
        loss = batch_loss(model, batch, inclusion if step <= steps * (1 - FULL_SOFTMAX_SHARE) else None)
        model.zero_grad()
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        losses.append(loss.item())
        if step % 50 == 0 or step == steps:
            seconds = time.process_time() - started
            print(f"step {step}/{steps}: loss {np.mean(losses[-50:]):.3f}, {seconds:.0f} s of CPU", flush=True)
    return model


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("language", choices=sorted(PLANS))
    parser.add_argument("text", type=Path, help="UTF-8 text, one sentence a line")
    parser.add_argument("output", type=Path, help="the bundle folder to write")
    parser.add_argument("--steps", type=int, help=f"of {BATCH_TOKENS} tokens each")
    parser.add_argument("--vocab-size", type=int, help="for a text too small for the language's own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--licence", help="of the weights, for the bundle's provenance")
    parser.add_argument("--credit", action="append", default=[], help="a source of the text; may be repeated")
    parser.add_argument("--force", action="store_true", help="replace an existing bundle")
    options = parser.parse_args(arguments)
    try:
        make_starter(options)
    except vpack.VpackError as error:
        parser.exit(error.exit_status, f"error: {error}\n")


def make_starter(options: argparse.Namespace) -> None:
    plan = PLANS[options.language]
    model_line, steps = plan.model_line, options.steps or plan.steps
    check_destination(options.output, options.force, [options.text])
    lines = [line for line in vpack.read_text(options.text).split("\n") if line.strip()]
    config = vpack.ModelConfig(
        vocab_size=options.vocab_size or model_line.SIZES["vocab_size"],
        context_length=model_line.SIZES["context_length"],
        d_model=plan.width,
        n_layers=plan.layers,
        n_heads=plan.width // 32,
        n_kv_heads=plan.width // 32,
        head_dim=32,
        d_ff=plan.inner,
    )
    with tempfile.TemporaryDirectory() as scratch:
        try:
            (Path(scratch) / "tokenizer.model").write_bytes(train_tokenizer(lines, plan, config.vocab_size))
        except RuntimeError as error:
            cause = str(error).rpartition("] ")[2]
            raise vpack.InputError(f"{options.text}: no tokenizer of {config.vocab_size} tokens: {cause}") from None
        tokenizer = vpack.load_tokenizer(Path(scratch))

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model = train(config, [tokenizer.encode(line) for line in lines], tokenizer.special, steps, options.seed)
    torch.set_flush_denormal(False)
    provenance = vpack.Provenance(
        architecture=model_line.ARCHITECTURE,
        version=f"starter-{model_line.LANGUAGE}-step{steps}",
        sha256="",
        language=model_line.LANGUAGE,
        starter=True,
        licence=options.licence,
        details={
            "checkpoint_step": steps,
            "seed": options.seed,
            "text_lines": len(lines),
            "text_sha256": vpack.hash_file(options.text).sha256,
            "credits": options.credit,
        },
    )
    weights = {name: weight.half() for name, weight in model.state_dict().items()}
    vpack.write_bundle(
        options.output, weights, config, tokenizer, provenance=provenance, rules=model_line.RULES, force=options.force
    )
    size = sum(path.stat().st_size for path in options.output.iterdir())
    print(f"{options.output}: {config.parameter_count:,} parameters, {size:,} bytes (limit {MAX_BYTES:,})")


if __name__ == "__main__":
    main()
