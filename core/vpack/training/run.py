"""Set up a run of training: its batches, steps, optimizers and loss, for a model and a text."""

import torch

from vpack.inference.encoder import TextEncoder
from vpack.model.decoder import Decoder
from vpack.training.batches import Batches
from vpack.training.corpus import Corpus
from vpack.training.loop import CPU_PART_TOKENS, Trainer
from vpack.training.losses import SampledLoss
from vpack.training.optimizers import for_adapting, from_scratch
from vpack.training.sizes import batch_tokens, default_steps
from vpack.types import Bundle

_SHORT_ROW = 64
"""Attention is much of a narrow model's work, and most passages are shorter than this."""
_COUNTED_BYTES = 2_000_000
"""The text from which the tokens' frequencies and their number are estimated."""


def trainer_for(
    start: Bundle,
    corpus: Corpus,
    device: torch.device,
    *,
    is_adapting: bool,
    parameters: int | None,
    steps: int | None,
    seed: int,
) -> Trainer:
    """Frame each passage as a build will read it: after the start token, and before a line break or else EOS."""
    encoder = TextEncoder(start.tokenizer, start.rules, start.config.context_length)
    end = start.tokenizer.encode("a\n")[-1:] if encoder.knows_line_breaks else encoder.end_ids[:1]
    row = encoder.context_length if is_adapting else _SHORT_ROW
    batches = Batches(
        corpus, start.tokenizer, encoder.start, end, batch_tokens(parameters), row, encoder.context_length
    )
    sample = corpus.sample(_COUNTED_BYTES)
    sequences = [*map(batches.sequence, sample)]
    tokens = sum(len(ids) - 1 for ids in sequences) * (corpus.count - len(corpus.held_out)) // len(sample)
    steps = steps or default_steps(tokens, parameters, is_adapting)

    model = Decoder(start.config, {name: weight.copy() for name, weight in start.weights.items()}).to(device)
    if is_adapting:
        return Trainer(model, for_adapting(model), batches, steps, None)
    sampled = SampledLoss(sequences, start.config.vocab_size, CPU_PART_TOKENS, seed) if device.type == "cpu" else None
    return Trainer(model, from_scratch(model, steps), batches, steps, sampled)
