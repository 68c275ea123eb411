"""The outputs of an author's own code, frozen in a bundle so that every build is held to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from vpack.errors import InputError
from vpack.graphs.checks.calls import ordinary_tokens
from vpack.graphs.checks.tolerance import ATOL, RTOL
from vpack.model.tokens import log_softmax
from vpack.types import Array, FrozenOutputs, ModelConfig, Tokenizer

FROZEN = "original.safetensors"
# A sample is enough: each position depends on all before it, and each log-probability on the whole vocabulary.
_MAX_LENGTH, _POSITIONS, _TOKENS = 2048, 64, 1024
_WHO = "write_bundle, in `original`"


def freeze(original: Callable[[Any], Any], config: ModelConfig, tokenizer: Tokenizer) -> FrozenOutputs:
    """Run a torch module, or a function from ids to logits, on seeded tokens that fill the context."""
    length = min(config.context_length, _MAX_LENGTH)
    ids = np.random.default_rng(0).choice(ordinary_tokens(tokenizer) or (0,), length)
    ids[0] = ids[0] if tokenizer.special.bos is None else tokenizer.special.bos
    # Closer together at the start, since a build may cut the context.
    positions = np.unique(np.geomspace(1, length, _POSITIONS).round().astype(np.int64)) - 1
    tokens = np.unique(np.linspace(0, config.vocab_size - 1, _TOKENS).round().astype(np.int64))
    with _running(original) as run:
        logits = run(ids)
        if not np.allclose(logits[-1], run(ids)[-1], rtol=RTOL, atol=ATOL, equal_nan=True):
            raise InputError(f"{_WHO}: it gives other logits each time, as dropout does; call its .eval() first")
        if len(logits) == length:
            logits = logits[positions]
        else:  # nanoGPT gives logits for the last position only
            logits = np.stack([run(ids[: position + 1])[-1] for position in positions])
    if logits.shape[1] != config.vocab_size:
        raise InputError(
            f"{_WHO}: it gives {logits.shape[1]} logits, but vocab_size is {config.vocab_size}; match them"
        )
    if not np.isfinite(logits).all():
        raise InputError(f"{_WHO}: its logits are not finite; give the model without masking or sampling")
    return FrozenOutputs(ids, positions, tokens, np.ascontiguousarray(log_softmax(logits)[:, tokens]))


@contextmanager
def _running(original: Callable[[Any], Any]) -> Iterator[Callable[[Array], Array]]:
    """Yield a function from ids to logits [T, V]. A module runs without dropout, and is then put back as it was."""
    import torch

    from vpack.sources.module import call

    owner = getattr(original, "__self__", original)
    modules = list(owner.modules()) if isinstance(owner, torch.nn.Module) else []
    device = next((parameter.device for module in modules for parameter in module.parameters()), "cpu")
    modes = {module: module.training for module in modules}

    def run(ids: Array) -> Array:
        try:
            return call(original, torch.tensor(ids[None], device=device), _WHO)
        except InputError:
            if not isinstance(original, torch.nn.Module):
                with suppress(InputError):  # a `vpack.Forward` takes a list
                    return call(original, ids.tolist(), _WHO)
            raise

    try:
        for module in modules:
            module.training = False
        yield run
    finally:
        for module, mode in modes.items():
            module.training = mode


def read_frozen(path: Path, config: ModelConfig) -> FrozenOutputs:
    try:
        frozen = FrozenOutputs(**load_file(path))
        fits = (
            frozen.log_probabilities.shape == (len(frozen.positions), len(frozen.tokens))
            and 0 == frozen.positions.min() <= frozen.positions.max() < len(frozen.ids)
            and all(0 <= ids.min() <= ids.max() < config.vocab_size for ids in (frozen.ids, frozen.tokens))
        )
    except (SafetensorError, OSError, TypeError, ValueError):
        fits = False
    if not fits:
        raise InputError(f"{path}: does not hold this model's frozen outputs; write the bundle again")
    return frozen
