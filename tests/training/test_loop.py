"""A step of training, against a plain forward pass over each passage."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional

import vpack
from support import tiny
from vpack.training.batches import FULL_CONTEXT_EVERY
from vpack.training.run import trainer_for


@pytest.fixture
def trainer_on(tiny_source, corpus_of, text):
    def make(device, is_adapting=True):
        options = {"is_adapting": is_adapting, "parameters": None, "steps": 2, "seed": 0}
        return trainer_for(vpack.read_bundle(tiny_source), corpus_of(text), torch.device(device), **options)

    return make


def test_the_parts_of_a_packed_batch_give_the_gradient_of_its_passages(trainer_on, monkeypatch):
    monkeypatch.setattr("vpack.training.loop.mixed_precision", lambda device: nullcontext())
    monkeypatch.setattr("vpack.training.loop.CPU_PART_TOKENS", 600)  # so that the last part is smaller
    trainer = trainer_on("cpu")
    model, (batch, _) = trainer.model, trainer.batches.batch(1, 0)
    ids, targets, positions = (tensor.flatten() for tensor in batch)
    starts = (positions == 0).nonzero()[1:, 0]
    logits = torch.cat([model(passage[None])[0] for passage in ids.tensor_split(starts)])
    expected = torch.autograd.grad(functional.cross_entropy(logits, targets), [*model.parameters()])
    trainer.backward(batch)
    for weight, gradient in zip(model.parameters(), expected, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=1e-6, rtol=1e-4)


def test_a_long_row_reads_as_running_text(trainer_on):
    batch, _ = trainer_on("cpu").batches.batch(FULL_CONTEXT_EVERY, 0)
    texts = [tiny.tokenizer().decode(row) for row in batch.targets.tolist()]
    assert batch.positions.tolist() == [[*range(tiny.CONFIG.context_length)]] * len(texts)
    assert any(". " in text for text in texts)
    assert not any(after.isalpha() for text in texts for after in (part[:1] for part in text.split(".")[1:]))


def test_a_step_keeps_every_tensor_on_the_device(trainer_on):
    """torch's `meta` device computes nothing, but refuses a tensor that was left on the CPU, as a GPU does."""
    trainer = trainer_on("meta", is_adapting=False)
    trainer.backward(trainer.batches.batch(1, 0)[0])
    assert {weight.grad.device.type for weight in trainer.model.parameters()} == {"meta"}
